"""Staying within a memory budget: data that does not fit is spilled to scratch files."""
