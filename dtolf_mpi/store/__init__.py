"""The partitioned store: its manifest and its blocks. See docs/store.md."""
