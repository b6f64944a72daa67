"""What a symbol table tells of the files that a library was compiled from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Provenance:
    sources: Mapping[str, int] = field(default_factory=dict)  # how many files have each name
    initialisers: frozenset[tuple[str, int]] = frozenset()  # each file's, by name and size

    def __or__(self, other: Provenance) -> Provenance:
        sources = Counter(self.sources) | Counter(other.sources)
        return Provenance(dict(sources), self.initialisers | other.initialisers)
