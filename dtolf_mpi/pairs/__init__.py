"""Closest pairs, connected groups, matches and duplicates: the clients of the join."""
