"""Plumbing that knows nothing of wheels or libraries: errors, limits, files and programs."""
