"""What a wheel's Python files say of its libraries and their symbols."""

from __future__ import annotations

import re
from collections.abc import Container
from dataclasses import dataclass
from fnmatch import fnmatchcase

from tfrepair.model.binary import NO_NAMES, Names

UNKNOWN_LIBRARY = ANY_FOLDER = "*"


@dataclass(frozen=True)
class Mentions:
    words: Names = NO_NAMES  # of Python files, and of the files that cffi or ctypes may be given
    searched: Names = NO_NAMES  # libraries that it opens by a bare name, and not by a path
    # The file names in calls that pass RTLD_GLOBAL, or UNKNOWN_LIBRARY for a call that shows none.
    preloaded: Names = NO_NAMES
    opened_variables: Names = NO_NAMES  # those that it opens as they are
    assigned: frozenset[tuple[str, str]] = frozenset()  # each variable, and a library's bare name
    patterns: Names = NO_NAMES  # for file names, as given to glob
    copied: Names = NO_NAMES  # the libraries that it copies, or makes a link to
    # Globs for the bare names that it puts together and opens, or UNKNOWN_LIBRARY for a call that
    # shows neither a name nor a path.
    assembled: Names = NO_NAMES
    loose: Names = NO_NAMES  # bare names of libraries that are not seen to become part of a path
    listed: Names = NO_NAMES  # the last name of each folder whose libraries it opens and uses
    pieces: Names = NO_NAMES  # of the strings that other packages' libraries put together

    def opens_bare(self, name: str) -> bool:
        """Return whether it opens this library by its name alone, perhaps through a variable."""
        holders = (variable for variable, value in self.assigned if value == name)
        is_written = name in self.searched or not self.opened_variables.isdisjoint(holders)
        may_reach = name in self.loose and UNKNOWN_LIBRARY in self.assembled
        globs = self.assembled - {UNKNOWN_LIBRARY}
        return is_written or may_reach or any(can_fill(glob, name, self.words) for glob in globs)

    @staticmethod
    def of_all(parts: list[Mentions]) -> Mentions:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return Mentions(*(frozenset().union(*column) for column in columns))


def can_fill(glob: str, name: str, known: Container[str]) -> bool:
    """`lib*.so` means only those whose missing words, other than numbers, are known."""
    gaps = "(.*?)".join(map(re.escape, re.split(r"\*+", glob)))
    match = fnmatchcase(name, glob) and re.fullmatch(gaps, name)
    words = re.findall(r"\w+", " ".join(match.groups())) if match else ()
    return bool(match) and all(w in known or w.isdigit() or w == "so" for w in words)
