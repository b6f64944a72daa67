"""What a library's tables tell of how it was compiled."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Provenance:
    FORMAT = 1  # of `to_json`

    sources: Mapping[str, int] = field(default_factory=dict)  # how many files have each name
    initialisers: frozenset[tuple[str, int]] = frozenset()  # each file's, by name and size
    dynamic_threads: bool = False  # it has thread-local variables at no fixed offset

    def __or__(self, other: Provenance) -> Provenance:
        sources = Counter(self.sources) | Counter(other.sources)
        dynamic_threads = self.dynamic_threads or other.dynamic_threads
        return Provenance(dict(sources), self.initialisers | other.initialisers, dynamic_threads)

    def to_json(self) -> list[Any]:
        return [self.sources, sorted(self.initialisers), self.dynamic_threads]

    @staticmethod
    def from_json(stored: list[Any]) -> Provenance:
        sources, initialisers, threads = stored
        return Provenance(sources, frozenset(map(tuple, initialisers)), threads)
