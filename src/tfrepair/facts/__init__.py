"""What tfrepair knows of other software by name, and reads nowhere from a file."""
