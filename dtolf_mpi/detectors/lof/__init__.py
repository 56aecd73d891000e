"""The Local Outlier Factor. `scores` is the way in, and `pipeline` has the five steps."""
