"""Closest pairs: searches that find close locations, and a collector that lists their rows."""
