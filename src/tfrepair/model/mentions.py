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

    @staticmethod
    def of_all(parts: list[Mentions]) -> Mentions:
        return Mentions(
            NO_NAMES.union(*(part.words for part in parts)),
            NO_NAMES.union(*(part.searched for part in parts)),
            NO_NAMES.union(*(part.preloaded for part in parts)),
        )
