"""`--recall`: hashing sorts rows into groups of candidates, and exact search runs in each."""
