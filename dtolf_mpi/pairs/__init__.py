"""Closest pairs and their groups: the client of `search.join`, and of the join on signatures."""
