"""Running a program, and recording what the loader did and how it ended."""
