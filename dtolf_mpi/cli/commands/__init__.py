"""What each command of `dtolf` does. Every function is collective."""
