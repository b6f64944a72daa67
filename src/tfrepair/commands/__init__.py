"""The order of work of each command, and the worker processes that do it."""
