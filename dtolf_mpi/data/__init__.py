"""From inputs to datasets: columns, ids, missing values, metrics, and writing results."""
