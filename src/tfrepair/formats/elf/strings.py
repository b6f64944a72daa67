"""An ELF string table."""

from functools import cached_property
from typing import AnyStr

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from tfrepair.formats import Data, Table
from tfrepair.formats.elf.file import ElfFile, damaged
from tfrepair.formats.listing import Mask
from tfrepair.support import limits
from tfrepair.symbols.packed import Offsets, PackedNames

_CHUNK = 1 << 22
_BATCH = 1 << 12  # names, whose objects then reuse the same memory
_SPARSE = 4  # under this part of a table, cutting names out beats splitting all of it


class Strings:
    def __init__(self, elf: ElfFile, offset: int, size: int) -> None:
        self.raw = elf.table(np.dtype("u1"), offset, size, "a string table")
        if not size or self.raw[-1]:
            raise damaged("a string table is not terminated")

    @staticmethod
    def of(text: bytes) -> "Strings":
        """A table that lies in no file. `text` ends with a zero byte."""
        strings = Strings.__new__(Strings)
        strings.raw = np.frombuffer(text, np.uint8)
        return strings

    @cached_property
    def _terminators(self) -> NDArray[np.intp]:
        starts = range(0, len(self.raw), _CHUNK)
        return np.concatenate([np.flatnonzero(self.raw[i : i + _CHUNK] == 0) + i for i in starts])

    def _locate(self, starts: Offsets) -> Offsets:
        """For each name, the number of the zero byte that ends it."""
        if len(starts) and int(starts.max()) >= len(self.raw):
            raise damaged("a name lies outside its string table")
        numbers = np.searchsorted(self._terminators, starts)
        allowed = limits.NAME_BYTES_PER_TABLE_BYTE * max(len(self.raw), 1 << 20)
        if int((self._terminators[numbers] - starts).sum()) > allowed:
            raise damaged("its names overlap far more than a linker's do")
        return numbers

    def ends(self, starts: Table) -> Offsets:
        return self._terminators[self._locate(starts.astype(np.intp))]

    def packed(self, starts: Table) -> PackedNames:
        return PackedNames(self.raw.tobytes(), starts.astype(np.intp), self.ends(starts))

    def some(self, starts: Table) -> list[bytes]:
        """These names, not decoded."""
        if len(starts) * _SPARSE > len(self._terminators):
            return self._pick(self.raw.tobytes().split(b"\0"), starts)
        text, ends = self.raw.data, self.ends(starts).tolist()
        return [bytes(text[start:end]) for start, end in zip(starts.tolist(), ends, strict=True)]

    def hashes(self, starts: Table, data: Data, offset: int) -> NDArray[np.uint64]:
        """Return the xxh3 of each of these names. The table lies at `offset` in `data`."""
        order = np.argsort(starts)  # in order, the search stays in the processor's cache
        first, last = starts[order].astype(np.intp) + offset, self.ends(starts[order]) + offset
        found = np.empty(len(starts), np.uint64)
        for batch in (slice(n, n + _BATCH) for n in range(0, len(starts), _BATCH)):
            spans = zip(first[batch].tolist(), last[batch].tolist(), strict=True)
            hashes = [xxh3_64_intdigest(data[start:end]) for start, end in spans]
            found[order[batch]] = np.fromiter(hashes, np.uint64, len(hashes))
        return found

    def prefixed(self, starts: Table, prefixes: tuple[bytes, ...]) -> dict[int, bytes]:
        """Return the names that have one of these prefixes, by their position in `starts`."""
        text = self.raw.data
        words = np.ndarray(max(len(text) - 7, 0), "<u8", text, strides=(1,))
        likely = starts >= len(words)
        heads = words[np.minimum(starts, len(words) - 1)] if len(words) else starts
        for head in {prefix[:8] for prefix in prefixes}:
            likely |= heads & np.uint64((1 << 8 * len(head)) - 1) == np.uint64(
                int.from_bytes(head, "little")
            )
        rows = np.flatnonzero(likely)
        named = zip(rows.tolist(), self.some(starts[rows]) if len(rows) else (), strict=True)
        return {row: name for row, name in named if name.startswith(prefixes)}

    def decoded(self, starts: Table) -> list[str]:
        return self._pick(str(self.raw.data, "latin-1").split("\0"), starts)

    def _pick(self, strings: list[AnyStr], starts: Table) -> list[AnyStr]:
        """From all the table's strings. Linkers store a name as the end of another if they can."""
        starts = starts.astype(np.intp)
        numbers = self._locate(starts)
        names = list(map(strings.__getitem__, numbers.tolist()))
        skipped = starts - np.concatenate([[0], self._terminators + 1])[numbers]
        for row in np.flatnonzero(skipped).tolist():
            names[row] = names[row][skipped[row] :]
        return names

    def starting(self, starts: Offsets, prefix: str) -> Mask:
        rows = np.arange(len(starts))
        for step, letter in enumerate(prefix.encode()):
            rows = rows[self.raw.take(starts[rows] + step, mode="clip") == letter]
        mask = np.zeros(len(starts), bool)
        mask[rows] = True
        return mask

    def overwrite(self, start: int, text: bytes) -> None:
        self.raw[start : start + len(text)] = np.frombuffer(text, np.uint8)
        vars(self).pop("_terminators", None)

    def path(self, start: int) -> str:
        """A file name, as a zip member's name would be decoded."""
        if start >= len(self.raw):
            raise damaged("a name lies outside its string table")
        end = self._terminators.item(self._terminators.searchsorted(start))
        return self.raw[start:end].tobytes().decode(errors="surrogateescape")


def names_at(data: Data, starts: Offsets, offset: int) -> list[str]:
    """Return a few names of a table that has been checked. It lies at `offset` in `data`."""
    firsts = (starts.astype(np.intp) + offset).tolist()
    return [data[first : data.find(b"\0", first)].decode("latin-1") for first in firsts]
