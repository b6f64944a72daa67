"""Why a library cannot load, and what made one run of a program fail."""
