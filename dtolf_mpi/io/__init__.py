"""Readers and writers of files. `reader.py` has the interface, and `formats.py` the list."""
