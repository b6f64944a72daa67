"""`doctor`: an installed environment, read from its files."""
