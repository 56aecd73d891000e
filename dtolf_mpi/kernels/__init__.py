"""numba over flat arrays. Python allocates, compiled code fills; nothing here knows MPI or files."""
