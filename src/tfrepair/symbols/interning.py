"""One string for each name, however many libraries have it.

Sibling libraries repeat most of their names. Held once, they take less memory, and the analysis's
set operations compare pointers instead of long strings. A name that was seen before is known by a
hash that the worker made, with the same odds of a false match as in the target's index.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

T = TypeVar("T")
Strings = NDArray[np.object_]


class HashedNames(NamedTuple):
    text: bytes  # with a zero byte between them
    hashes: NDArray[np.uint64]

    @staticmethod
    def of(names: Sequence[bytes]) -> HashedNames:
        hashes = np.fromiter(map(xxh3_64_intdigest, names), np.uint64, len(names))
        return HashedNames(b"\0".join(names), hashes)

    def strings(self, rows: NDArray[np.intp] | None = None) -> Strings:
        text, count = self.text, len(self.hashes)
        # For most of the names, one split is quicker than a slice for each.
        if rows is None or len(rows) * 2 > count:
            strings = np.fromiter(text.decode("latin-1").split("\0"), object, count)
            return strings if rows is None else strings[rows]
        zeros = np.flatnonzero(np.frombuffer(text, np.uint8) == 0)
        edges = np.concatenate([[-1], zeros, [len(text)]])
        spans = zip((edges[rows] + 1).tolist(), edges[rows + 1].tolist(), strict=True)
        return np.fromiter((text[a:b].decode("latin-1") for a, b in spans), object, len(rows))


class Interner:
    """For one thread."""

    def __init__(self) -> None:
        self._hashes = np.zeros(0, np.uint64)  # sorted
        self._rows = np.zeros(0, np.intp)  # of each in `_strings`
        self._strings: Strings = np.empty(0, object)
        self._count = 0
        self._values: dict[Any, Any] = {}

    def one(self, value: T) -> T:
        """Return the first equal value that was passed here."""
        first: T = self._values.setdefault(value, value)
        return first

    def strings(self, names: HashedNames) -> Strings:
        order = np.argsort(names.hashes)  # in order, the search stays in the processor's cache
        hashes = names.hashes[order]
        places = np.searchsorted(self._hashes, hashes)
        is_new = places == np.searchsorted(self._hashes, hashes, "right")
        is_new[1:] &= hashes[1:] != hashes[:-1]
        if len(new := np.flatnonzero(is_new)):
            rows = self._append(names.strings(order[new]))
            self._hashes = np.insert(self._hashes, places[new], hashes[new])
            self._rows = np.insert(self._rows, places[new], rows)
            places = np.searchsorted(self._hashes, hashes)
        rows = np.empty_like(order)
        rows[order] = self._rows[places]
        return self._strings[rows]

    def _append(self, strings: Strings) -> NDArray[np.intp]:
        start, self._count = self._count, self._count + len(strings)
        if self._count > len(self._strings):
            self._strings = np.concatenate([self._strings, np.empty(self._count, object)])
        self._strings[start : self._count] = strings
        return np.arange(start, self._count)
