"""Finding the hosts that a package extends, and indexing what each exports."""
