"""What symbol names say: their mangling, their component, and their handling in bulk."""
