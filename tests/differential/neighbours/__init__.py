"""Generated wheels of several libraries, and pairs of them. See docs/differential.md."""
