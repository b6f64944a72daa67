"""From bindings to findings."""
