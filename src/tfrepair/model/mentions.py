"""What a wheel's Python files say of its libraries and their symbols."""

from __future__ import annotations

from dataclasses import dataclass

from tfrepair.model.binary import NO_NAMES, Names

UNKNOWN_LIBRARY = "*"


@dataclass(frozen=True)
class Mentions:
    words: Names = NO_NAMES  # of Python files, and of the files that cffi or ctypes may be given
    searched: Names = NO_NAMES  # libraries that it opens by a bare name, and not by a path
    # The file names in calls that pass RTLD_GLOBAL, or UNKNOWN_LIBRARY for a call that shows none.
    preloaded: Names = NO_NAMES
    opened_variables: Names = NO_NAMES  # those that it opens as they are
    assigned: frozenset[tuple[str, str]] = frozenset()  # each variable, and a library's bare name
    patterns: Names = NO_NAMES  # for file names, as given to glob
    copied: Names = NO_NAMES  # the libraries that it gives to shutil's functions for copying

    def opens_bare(self, name: str) -> bool:
        """Return whether it opens this library by its name alone, perhaps through a variable."""
        holders = (variable for variable, value in self.assigned if value == name)
        return name in self.searched or not self.opened_variables.isdisjoint(holders)

    @staticmethod
    def of_all(parts: list[Mentions]) -> Mentions:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return Mentions(*(frozenset().union(*column) for column in columns))
