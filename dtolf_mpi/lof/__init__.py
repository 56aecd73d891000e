"""Local Outlier Factor: one module for each step of the pipeline, which `job` runs in order."""
