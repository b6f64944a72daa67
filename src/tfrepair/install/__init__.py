"""Writing into an environment, and undoing that."""
