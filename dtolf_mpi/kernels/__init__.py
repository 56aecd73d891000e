"""numba over flat arrays. Python allocates, compiled code fills; none of it knows MPI or files."""
