"""Which entries one registry cannot hold together.

An entry is a .proto file, a flag as an option, a full name, or "extension N of NAME". protobuf also
rejects a full name within another: see `AddSymbol` in its descriptor_database.cc.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator


class Entries:
    def __init__(self, entries: Iterable[str]) -> None:
        self._all = set(entries)
        self._within: dict[str, list[str]] = defaultdict(list)
        for entry in sorted(self._all):
            for outer in _scopes(entry):
                self._within[outer].append(entry)

    def meeting(self, entry: str) -> list[str]:
        """Return those that are this one, that hold it, or that lie within it."""
        outer = filter(self._all.__contains__, (entry, *_scopes(entry)))
        return [*outer, *self._within.get(entry, ())]


def _scopes(entry: str) -> Iterator[str]:
    if not (entry.endswith(".proto") or entry.startswith("--") or " " in entry):
        while entry := entry.rpartition(".")[0]:
            yield entry
