"""Step 1: choosing boxes, assigning them to ranks, and moving rows to them."""
