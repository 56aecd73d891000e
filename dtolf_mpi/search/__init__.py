"""Exact neighbour search across ranks: `graph`, `query` and `join`, on either engine."""
