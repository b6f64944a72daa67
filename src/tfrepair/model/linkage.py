"""What the loader reads of a library, as columns of hashes: quick enough for an environment."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest, xxh32_intdigest

Rows = NDArray[np.intp]  # indices into a library's dynamic symbols
Hashes = NDArray[np.uint64]
Versions = NDArray[np.uint32]
Chosen = NDArray[np.bool_]
NameReader = Callable[[Rows], list[str]]

EXPORT, IMPORT = 1, 2
WEAK = 4  # covers STB_GNU_UNIQUE too
UNIQUE = 8
REFERENCED = 16  # a relocation names it
LOOKED_UP = 32  # and the loader searches for it, so another library's definition may answer
STATE = 64  # a variable that stays writable
OLD_VERSION = 128  # only a reference that asks for its version finds it
SEARCHED = REFERENCED | LOOKED_UP

NO_ROWS: Rows = np.zeros(0, np.intp)
_SIEVE_BITS = 23


def hash_bytes(names: Iterable[bytes]) -> Hashes:
    """Return the 64 bits by which each name is known. A string table is hashed line by line."""
    return np.frombuffer(b"".join([xxh3_64_digest(name + b"\n") for name in names]), "<u8")


def hash_names(names: Collection[str]) -> Hashes:
    """Return `hash_bytes` of names that hold one character for each byte."""
    lines = "\n\0".join((*names, "")).encode("latin-1", "replace").split(b"\0")[:-1]
    return np.frombuffer(b"".join(map(xxh3_64_digest, lines)), "<u8")


def _sieve(hashes: Hashes) -> tuple[Chosen, np.uint64]:
    """Return which endings these hashes have, and the mask for an ending."""
    bits = len(hashes).bit_length()
    mask = np.uint64((1 << min(max(bits + 3, min(bits + 5, 16)), _SIEVE_BITS)) - 1)
    sieve = np.zeros(int(mask) + 1, bool)
    sieve[(hashes & mask).view(np.int64)] = True
    return sieve, mask


def among(hashes: Hashes, wanted: Hashes) -> Chosen:
    """Return which of these hashes are `wanted`. Several times as quick as `np.isin`."""
    sieve, mask = _sieve(wanted)
    chosen: Chosen = sieve.take((hashes & mask).view(np.int64))
    if len(rows := chosen.nonzero()[0]):
        ordered, likely = np.sort(wanted), hashes[rows]
        chosen[rows] = ordered.take(ordered.searchsorted(likely), mode="clip") == likely
    return chosen


def hash_version(name: str | None) -> int:
    """Return the number that stands for a symbol's version, or for the library that it names."""
    return xxh32_intdigest(name.encode(errors="replace")) | 1 if name else 0


_hash_set = lru_cache(maxsize=8)(hash_names)  # sibling libraries are asked about the same names


@dataclass(frozen=True, eq=False)
class NamesIn:
    """A `NameReader` for names that are in memory."""

    strings: NDArray[np.object_]

    def __call__(self, rows: Rows) -> list[str]:
        names: list[str] = self.strings[rows].tolist()
        return names


NAMELESS = NamesIn(np.empty(0, object))


@dataclass(frozen=True, eq=False)
class Linkage:
    """The columns have a row for each dynamic symbol."""

    soname: str | None
    needed: tuple[str, ...]
    rpaths: tuple[str, ...]
    hashes: Hashes
    flags: NDArray[np.uint8]
    versions: Versions
    names: NameReader = NAMELESS
    executable: bool = False
    has_runpath: bool = False  # `rpaths` are a DT_RUNPATH, which its dependencies do not inherit
    symbolic: bool = False  # DT_SYMBOLIC: it is first in its own scope
    filters: tuple[str, ...] = ()  # DT_FILTER and DT_AUXILIARY: loaded, and searched ahead of it

    @property
    def is_stub(self) -> bool:
        """Whether it has no symbols, and is only there to load one other library."""
        return len(self.hashes) <= 1 and len((*self.needed, *self.filters)) == 1

    def rows(self, having: int, lacking: int = 0) -> Rows:
        """Return the symbols that have all of some flags, and none of others."""
        rows: Rows = (self.flags & (having | lacking) == having).nonzero()[0]
        return rows

    def has(self, rows: Rows, flags: int) -> Chosen:
        """Return which of these symbols have any of some flags."""
        chosen: Chosen = self.flags[rows] & flags != 0
        return chosen

    def table(self, rows: Rows) -> Table:
        """Return these symbols for searching. The value of each is its row."""
        return Table(self.hashes[rows], self.versions[rows], rows)

    @cached_property
    def exports(self) -> Table:
        """Of several versions of a name, the default one comes first."""
        old = self.rows(EXPORT | OLD_VERSION)
        return self.table(np.concatenate([self.rows(EXPORT, OLD_VERSION), old]))

    def definitions(self, hashes: Hashes, versions: Versions | None) -> tuple[Rows, Rows]:
        """Return the positions of the references that it answers, and its row for each."""
        found, rows = self.exports.find(hashes, versions)
        if versions is None or not len(found):
            return found, rows
        fits = (versions[found] != 0) | ~self.has(rows, OLD_VERSION)
        return found[fits], rows[fits]

    @cached_property
    def unique(self) -> Table:
        """The STB_GNU_UNIQUE definitions that it looks up itself."""
        return self.table(self.rows(UNIQUE | LOOKED_UP))

    @cached_property
    def references(self) -> Rows:
        return self.rows(REFERENCED)

    def named(self, names: Collection[str], having: int) -> Rows:
        """Return the symbols of these names that have any of some flags."""
        if not names:
            return NO_ROWS
        hashes = _hash_set(frozenset(names))
        named = self.hashes == hashes[0] if len(hashes) == 1 else among(self.hashes, hashes)
        rows = named.nonzero()[0]
        return rows[self.has(rows, having)]


class Table:
    """Definitions to search by name and version. Of equal ones, the first given is found."""

    def __init__(self, hashes: Hashes, versions: Versions, values: NDArray[Any]) -> None:
        self._columns = hashes, versions, values
        # Most searches find nothing, and this tells that of nearly every name without sorting.
        self._sieve, self._mask = _sieve(hashes)

    @staticmethod
    def of(columns: Iterable[Hashes]) -> Table:
        """Return a table that only tells which names it has."""
        hashes = np.concatenate([np.zeros(0, np.uint64), *columns])
        return Table(hashes, np.zeros(len(hashes), np.uint32), np.arange(len(hashes)))

    def __len__(self) -> int:
        return len(self._columns[0])

    @cached_property
    def _sorted(self) -> tuple[Hashes, Versions, NDArray[Any]]:
        hashes, versions, values = self._columns
        if (hashes[1:] >= hashes[:-1]).all():
            return self._columns
        order = np.argsort(hashes)
        # A stable sort is much slower, so only the few that are equal are put back in their order.
        ordered = hashes[order]
        equal = np.flatnonzero(ordered[1:] == ordered[:-1])
        if len(equal):
            tied = np.flatnonzero(np.bincount(np.concatenate([equal, equal + 1])))
            order[tied] = order[tied][np.lexsort((order[tied], ordered[tied]))]
        return ordered, versions[order], values[order]

    def find(self, hashes: Hashes, versions: Versions | None = None) -> tuple[Rows, Rows]:
        """Return the positions of the references that it satisfies, and the value for each.

        Two versions must be equal, and no version matches any (check_match in glibc's dl-lookup.c).
        """
        pending = self._sieve.take((hashes & self._mask).view(np.int64)).nonzero()[0]
        if not len(pending):
            return NO_ROWS, NO_ROWS
        found: list[Rows] = []
        values: list[Rows] = []
        known, known_versions, known_values = self._sorted
        places = known.searchsorted(hashes[pending])
        while len(pending):
            named = known.take(places, mode="clip") == hashes[pending]
            if not values and not named.any():
                return NO_ROWS, NO_ROWS
            named &= places < len(known)
            pending, places = pending[named], places[named]
            theirs = known_versions[places]
            ours = theirs if versions is None else versions[pending]
            fits = (ours == theirs) | (ours == 0) | (theirs == 0)
            found.append(pending[fits])
            values.append(known_values[places[fits]])
            pending, places = pending[~fits], places[~fits] + 1
        return np.concatenate(found), np.concatenate(values)

    def has(self, hashes: Hashes) -> Chosen:
        """Return which of these names it has, in any version."""
        chosen = np.zeros(len(hashes), bool)
        chosen[self.find(hashes)[0]] = True
        return chosen
