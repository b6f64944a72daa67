"""A wheel, an installed package or loose files, behind one type."""
