"""From inputs and options to results. The commands and the functions share it."""
