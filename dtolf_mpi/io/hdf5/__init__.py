"""HDF5 and NetCDF4: finding the table in a file, and reading it."""
