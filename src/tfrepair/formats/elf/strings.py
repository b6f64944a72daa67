"""An ELF string table."""

from functools import cache, cached_property
from io import BytesIO
from itertools import pairwise
from typing import AnyStr

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest

from tfrepair.formats import Data, Table
from tfrepair.formats.elf.file import ElfFile, damaged
from tfrepair.formats.listing import Mask
from tfrepair.model.linkage import hash_bytes
from tfrepair.support import limits
from tfrepair.support.patterns import regex
from tfrepair.symbols.packed import Offsets, PackedNames

_CHUNK = 1 << 18
_BATCH = 1 << 9  # strings, which then stay in the processor's cache
_STRING = regex(rb"[^\0]*")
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
        return np.concatenate([(self.raw[i : i + _CHUNK] == 0).nonzero()[0] + i for i in starts])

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

    def hashes(self, starts: Table) -> NDArray[np.uint64]:
        """Return `hash_bytes` of these names."""
        order = starts.argsort()  # in order, the search stays in the processor's cache
        firsts, ends = starts[order].astype(np.intp), self._terminators
        numbers = self._locate(firsts)
        # Reading lines is the quickest way that Python has to cut bytes apart.
        edges = pairwise([0, *(ends[_BATCH::_BATCH] + 1).tolist(), len(self.raw)])
        pieces = (BytesIO(self.raw[a:b].tobytes().replace(b"\0", b"\n")) for a, b in edges)
        digests = b"".join(b"".join(map(xxh3_64_digest, piece)) for piece in pieces)
        lines = np.frombuffer(digests, "<u8")
        found = np.empty(len(starts), np.uint64)
        found[order] = lines[numbers]
        # A name may be stored as the end of another, and may itself hold a line break.
        is_no_line = (self.raw[firsts - 1] != 0) | (len(lines) != len(ends))
        found[order[is_no_line]] = hash_bytes(map(self._at, starts[order[is_no_line]].tolist()))
        return found

    def prefixed(self, starts: Table, prefixes: tuple[bytes, ...]) -> list[int]:
        """Return the positions in `starts` of the names that have one of these prefixes."""
        words = np.ndarray(max(len(self.raw) - 7, 0), "<u8", self.raw.data, strides=(1,))
        likely = starts >= len(words)
        if len(words):
            masks, heads = _heads(prefixes)
            likely |= (words[np.minimum(starts, len(words) - 1)] & masks == heads).any(axis=0)
        rows, text, most = likely.nonzero()[0], self.raw.data, max(map(len, prefixes))
        named = zip(rows.tolist(), starts[rows].tolist(), strict=True)
        return [row for row, at in named if bytes(text[at : at + most]).startswith(prefixes)]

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
        return self._at(start).decode(errors="surrogateescape")

    def _at(self, start: int) -> bytes:
        if start >= len(self.raw):
            raise damaged("a name lies outside its string table")
        found = _STRING.match(self.raw.data, start)
        return found[0] if found else b""


@cache
def _heads(prefixes: tuple[bytes, ...]) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """Return two columns: a mask for the first word of each prefix, and that word."""
    heads = sorted({prefix[:8] for prefix in prefixes})
    masks = [[(1 << 8 * len(head)) - 1] for head in heads]
    words = [[int.from_bytes(head, "little")] for head in heads]
    return np.array(masks, np.uint64), np.array(words, np.uint64)


def names_at(data: Data, starts: Offsets, offset: int) -> list[str]:
    """Return a few names of a table that has been checked. It lies at `offset` in `data`."""
    firsts = (starts.astype(np.intp) + offset).tolist()
    return [data[first : data.find(b"\0", first)].decode("latin-1") for first in firsts]
