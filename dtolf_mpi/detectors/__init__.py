"""Rankings of outliers. Each is a client of `search`."""
