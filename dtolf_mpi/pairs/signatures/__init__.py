"""Closest pairs of packed signatures, by the join paper's division into bands."""
