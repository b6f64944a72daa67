"""Generated ops, repaired and compared with a correct link. See docs/differential.md."""
