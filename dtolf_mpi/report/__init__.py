"""The HTML report: one page that needs no network. Knows no MPI and no algorithm."""
