"""Which libraries can have a symbol captured at all, found for a whole environment at once."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from tfrepair.diagnose.collisions.evidence import Pairs, family_of
from tfrepair.formats.elf.linkage import EXPORT, Rows, Table
from tfrepair.loader.installation import Library

_SIEVE_BITS = 20  # it fits in the processor's cache
_ROW_BITS = 32  # a value is a library's number, and then a row of it
_ROW_MASK = (1 << _ROW_BITS) - 1


def contested_exports(libraries: Sequence[Library]) -> dict[Library, Rows]:
    """Return the exports of each whose names are exported more than once, and a few others."""
    exports = {library: library.linkage.rows(EXPORT) for library in libraries}
    keys = {x: x.linkage.hashes[rows].astype(np.uint32) for x, rows in exports.items()}
    ordered = np.concatenate([np.zeros(0, np.uint32), *keys.values()])
    ordered.sort()
    sieve = np.zeros(1 << _SIEVE_BITS, bool)
    shift = np.uint32(32 - _SIEVE_BITS)
    sieve[ordered[1:][ordered[1:] == ordered[:-1]] >> shift] = True
    return {x: rows[sieve.take(keys[x] >> shift)] for x, rows in exports.items()}


class Offer:
    """The `contested` exports of some libraries, in the order in which the loader finds them."""

    def __init__(self, libraries: Sequence[Library], contested: dict[Library, Rows]) -> None:
        self._libraries, self._contested = libraries, contested
        own = [(library.linkage, contested[library]) for library in libraries]
        self._table = Table(
            np.concatenate([linkage.hashes[rows] for linkage, rows in own]),
            np.concatenate([linkage.versions[rows] for linkage, rows in own]),
            np.concatenate([rows + (n << _ROW_BITS) for n, (_, rows) in enumerate(own)]),
        )

    def answers(self, library: Library) -> Iterator[Pairs]:
        """Yield the library's exports that it answers for, by the library that does."""
        linkage, rows = library.linkage, self._contested[library]
        found, values = self._table.find(linkage.hashes[rows], linkage.versions[rows])
        for captor, chosen in self._by_captor(values):
            yield Pairs(library, captor, rows[found[chosen]], values[chosen] & _ROW_MASK)

    def rivals(self, libraries: Sequence[Library]) -> list[Library]:
        """Return those for which it may answer a name that is in some family.

        Most have only the language's runtime in common with it, and need no closer look.
        """
        if not libraries:
            return []
        asked = [library.linkage.hashes[self._contested[library]] for library in libraries]
        found, values = self._table.find(np.concatenate(asked))
        owners = np.cumsum([len(own) for own in asked]).searchsorted(found, "right")
        names: dict[int, str] = {}
        for captor, chosen in self._by_captor(values):
            own = values[chosen]
            names.update(zip(own.tolist(), captor.linkage.names(own & _ROW_MASK), strict=True))
        family, numbers = cache(family_of), set()
        for owner, value in zip(owners.tolist(), values.tolist(), strict=True):
            if owner not in numbers and family(names[value]) is not None:
                numbers.add(owner)
        return [libraries[number] for number in sorted(numbers)]

    def _by_captor(self, values: Rows) -> Iterator[tuple[Library, Rows]]:
        numbers = values >> _ROW_BITS
        for number in sorted(set(numbers.tolist())):
            yield self._libraries[number], np.flatnonzero(numbers == number)
