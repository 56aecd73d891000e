"""Arguments, messages and exit status. The only place that aborts."""
