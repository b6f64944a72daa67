"""What a library's tables tell of how it was compiled."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from xxhash import xxh3_64_hexdigest


@dataclass(frozen=True)
class Provenance:
    FORMAT = 4  # of `to_json`

    sources: Mapping[str, int] = field(default_factory=dict)  # how many files have each name
    initialisers: frozenset[tuple[str, int]] = frozenset()  # each file's, by name and size
    statics: str = ""  # the `static_keys` of its static variables
    dynamic_threads: bool = False  # it has thread-local variables at no fixed offset

    def __or__(self, other: Provenance) -> Provenance:
        return Provenance(
            dict(Counter(self.sources) | Counter(other.sources)),
            self.initialisers | other.initialisers,
            self.statics + other.statics,
            self.dynamic_threads or other.dynamic_threads,
        )

    def has_static(self, source: str, name: str) -> bool:
        """Whether this source file has this static variable. An empty name means any."""
        return static_keys([(source, name)]) in self.statics

    def to_json(self) -> list[Any]:
        return [self.sources, sorted(self.initialisers), self.statics, self.dynamic_threads]

    @staticmethod
    def from_json(stored: list[Any]) -> Provenance:
        sources, initialisers, statics, threads = stored
        return Provenance(sources, frozenset(map(tuple, initialisers)), statics, threads)


def static_keys(statics: Iterable[tuple[str, str]]) -> str:
    """A short text for each source file and variable. One string is quick to send to a worker.

    A compiler numbers the statics of C functions, and the pieces of one that it has split.
    """
    keys = (f"{source}:{name.partition('.')[0]}".encode("latin-1") for source, name in statics)
    return "".join(sorted({f" {xxh3_64_hexdigest(key)[:12]}" for key in keys}))
