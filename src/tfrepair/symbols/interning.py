"""One string for each name, however many libraries have it.

Sibling libraries repeat most of their names. Held once, they take less memory, and the analysis's
set operations compare pointers instead of long strings. A name that was seen before is known by a
hash that the worker made, with the same odds of a false match as in the target's index.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

_SLOTS = 1 << 19  # about the exports of a TensorFlow; a clash costs only a second string

T = TypeVar("T")
Strings = NDArray[np.object_]


@dataclass(frozen=True)
class HashedNames:
    text: bytes  # with a zero byte between them
    hashes: NDArray[np.uint64]

    @staticmethod
    def of(names: Sequence[bytes]) -> HashedNames:
        hashes = np.fromiter(map(xxh3_64_intdigest, names), np.uint64, len(names))
        return HashedNames(b"\0".join(names), hashes)

    def strings(self, rows: NDArray[np.intp] | None = None) -> Strings:
        text, count = self.text.decode("latin-1"), len(self.hashes)
        # For most of the names, one split is quicker than a slice for each.
        if rows is None or len(rows) * 2 > count:
            strings = np.fromiter(text.split("\0"), object, count)
            return strings if rows is None else strings[rows]
        edges = np.flatnonzero(np.frombuffer(b"\0%s\0" % self.text, np.uint8) == 0)
        spans = map(slice, edges[rows].tolist(), (edges[rows + 1] - 1).tolist())
        return np.fromiter(map(text.__getitem__, spans), object, len(rows))


class Interner:
    """Each hash has one slot, and the latest name keeps it. For one thread."""

    def __init__(self) -> None:
        self._hashes = np.zeros(_SLOTS, np.uint64)
        self._rows = np.zeros(_SLOTS, np.uint32)  # into `_strings`; 0 for an empty slot
        self._strings: Strings = np.empty(1, object)
        self._count = 1
        self._values: dict[Any, Any] = {}

    def one(self, value: T) -> T:
        """Return the first equal value that was passed here."""
        first: T = self._values.setdefault(value, value)
        return first

    def strings(self, names: HashedNames) -> Strings:
        slots = (names.hashes & np.uint64(_SLOTS - 1)).astype(np.intp)
        rows = self._rows[slots]
        new = np.flatnonzero((self._hashes[slots] != names.hashes) | (rows == 0))
        if len(new):
            rows[new] = self._append(names.strings(new))
            # Of several new names for one slot, both columns must get the same one.
            taken, first = np.unique(slots[new], return_index=True)
            self._hashes[taken], self._rows[taken] = names.hashes[new[first]], rows[new[first]]
        return self._strings[rows]

    def _append(self, strings: Strings) -> NDArray[np.intp]:
        start, self._count = self._count, self._count + len(strings)
        if self._count > len(self._strings):
            self._strings = np.concatenate([self._strings, np.empty(self._count, object)])
        self._strings[start : self._count] = strings
        return np.arange(start, self._count)
