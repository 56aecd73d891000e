"""The box engine, for few columns: k-d trees in boxes, and only points near faces travel."""
