"""Running auditwheel, delocate or delvewheel before the repair, and `strip` after it."""
