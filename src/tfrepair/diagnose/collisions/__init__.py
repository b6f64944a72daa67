"""Collisions between installed packages, found from what the loader reads of their libraries."""
