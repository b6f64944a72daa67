"""Finding a TensorFlow to repair against, and indexing what it exports."""
