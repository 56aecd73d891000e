"""Looking at the data around a result, to explain it or to draw it."""
