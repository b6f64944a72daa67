"""The symbols that stand in the place of a missing one, and how each differs from it."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from tfrepair.facts.tensorflow import NAMESPACES
from tfrepair.support.patterns import regex
from tfrepair.symbols.names import abseil_releases, demangle
from tfrepair.symbols.string_abi import abi_mismatch

_NESTED = regex(r"<[^<>]*>|\[abi:\w+\]")
_INLINE_NAMESPACE = regex(r"lts_[\d_]+|__cxx11|__1")
SAME = -1


class Near(NamedTuple):
    distance: int  # SAME if it is the very symbol, given demangled
    symbol: str
    readable: str
    difference: str


def _path(readable: str) -> list[str]:
    """`["absl", "Mutex", "Lock"]`: no return type, parameters, template arguments or release."""
    while (shorter := _NESTED.sub("", readable)) != readable:
        readable = shorter
    words = readable.partition("(")[0].split() or [""]
    qualified = next((word for word in reversed(words) if "::" in word), words[-1])
    return [
        part for part in qualified.lstrip("*&").split("::") if not _INLINE_NAMESPACE.fullmatch(part)
    ] or [""]


class Wanted:
    """Works on demangled text, so it is the same for every compiler's mangling."""

    def __init__(self, name: str) -> None:
        self.name, self.readable = name, demangle(name)
        self.path = _path(self.readable)
        # A near match shares the innermost name, or the class: both appear plainly when mangled.
        self._words = [
            word for part in self.path[1:][-2:] or self.path for word in re.findall(r"\w+", part)
        ]

    def among(self, names: Collection[str]) -> Iterator[Near]:
        for name in {name for word in self._words for name in names if word in name} - {self.name}:
            readable = demangle(name)
            if readable == self.name:  # it was given demangled, which tells no ABI
                yield Near(SAME, name, readable, "")
            elif found := self._difference(name, readable):
                yield Near(found[0], name, readable, found[1])

    def _difference(self, name: str, readable: str) -> tuple[int, str] | None:
        ours, theirs = self.path, _path(readable)
        if theirs == ours:
            releases = abseil_releases([self.name]), abseil_releases([name])
            if all(releases) and releases[0] != releases[1]:
                return 0, f"abseil {releases[1][0]}, where {releases[0][0]} is needed"
            if abi := abi_mismatch(self.name, name):
                return 0, f"C++ ABI {abi.offered}, where {abi.needed} is needed"
            return 1, "another signature"
        if NAMESPACES.issuperset((ours[0], theirs[0])) and theirs[1:] == ours[1:]:
            return 2, f"in namespace {theirs[0]}, not {ours[0]}"
        if len(ours) > 2 and theirs[:-1] == ours[:-1]:
            return 3, f"{'::'.join(ours[:-1])} is there, but without this member"
        if len(ours) == 1 == len(theirs):
            return 3, "a similar name"
        return None
