"""Names that are still bytes in a string table."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

KEY_BITS = 24  # a 2 MB sieve, which half a million exports fill to 3%
_WORD = 8
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio: Fibonacci hashing

Bytes = NDArray[np.uint8]
Offsets = NDArray[Any]


def quick_keys(text: Bytes, starts: Offsets, ends: Offsets) -> NDArray[np.intp]:
    """Return a key of `KEY_BITS` for each name, from its length and four of its words.

    Names shorter than a word share one key.
    """
    long = np.flatnonzero(ends - starts >= _WORD)
    keys = np.zeros(len(starts), np.intp)
    if len(long):
        words: NDArray[np.uint64] = np.ndarray(len(text) - _WORD + 1, "<u8", text, strides=(1,))
        first, slack = starts[long], ends[long] - starts[long] - _WORD
        mixed = slack.astype(np.uint64)
        for quarter in range(1, 5):
            word = words[first + slack * quarter // 4]
            mixed = (mixed ^ mixed >> np.uint64(32) ^ word) * _MULTIPLIER
        keys[long] = mixed >> np.uint64(64 - KEY_BITS)
    return keys


@dataclass(frozen=True)
class PackedNames(Collection[str]):
    text: bytes  # each name is followed by a zero byte, and may be the end of another
    starts: Offsets
    ends: Offsets

    @staticmethod
    def of(names: Collection[str]) -> PackedNames:
        if isinstance(names, PackedNames):
            return names
        text = "\0".join(["", *names, ""]).encode("latin-1", "replace")
        edges = np.flatnonzero(np.frombuffer(text, np.uint8) == 0)
        return PackedNames(text, edges[:-1] + 1, edges[1:])

    def raw(self) -> Iterator[bytes]:
        """Yield each name as bytes, in order."""
        return map(self.text.__getitem__, map(slice, self.starts.tolist(), self.ends.tolist()))

    def strings(self) -> list[str]:
        """Return each name, in order."""
        spans = map(slice, self.starts.tolist(), self.ends.tolist())
        return list(map(self.text.decode("latin-1").__getitem__, spans))

    def keys(self) -> NDArray[np.intp]:
        """Return the `quick_keys` of the names, in order."""
        return quick_keys(np.frombuffer(self.text, np.uint8), self.starts, self.ends)

    @cached_property
    def _keys(self) -> NDArray[np.intp]:
        return self.keys()

    def containing(self, part: str) -> dict[int, str]:
        """The names that have this in them, by row."""
        ends, wanted = [0], part.encode()
        while (found := self.text.find(wanted, ends[-1])) >= 0:
            ends.append(self.text.index(b"\0", found))
        return {r: name for r, name in self._rows(np.isin(self.ends, ends[1:])) if part in name}

    def among(self, names: Collection[str]) -> dict[int, str]:
        """The names that are also these, by row."""
        likely = np.isin(self._keys, PackedNames.of(names).keys())
        return {row: name for row, name in self._rows(likely) if name in names}

    def _rows(self, mask: NDArray[np.bool_]) -> Iterator[tuple[int, str]]:
        picked = PackedNames(self.text, self.starts[mask], self.ends[mask])
        return zip(np.flatnonzero(mask).tolist(), picked, strict=True)

    def __getitem__(self, row: int) -> str:
        return self.text[self.starts.item(row) : self.ends.item(row)].decode("latin-1")

    def __iter__(self) -> Iterator[str]:
        return (name.decode("latin-1") for name in self.raw())

    def __len__(self) -> int:
        return len(self.starts)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self.among([name]))
