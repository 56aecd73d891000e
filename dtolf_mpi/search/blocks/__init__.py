"""The block engine, for data that boxes do not separate: each pair of blocks is compared."""
