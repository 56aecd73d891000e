"""The block engine, for data that boxes do not separate: blocks of locations meet pairwise."""
