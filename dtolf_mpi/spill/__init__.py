"""Staying within a memory budget: what does not fit waits in scratch files."""
