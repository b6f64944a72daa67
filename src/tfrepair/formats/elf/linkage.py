"""What the loader reads of a library, as hashes: quick enough for every file of an environment."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh32_intdigest

from tfrepair.facts.tensorflow import API_NAMESPACES, C_API_PREFIXES
from tfrepair.formats import Data, mapped
from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.dynamic import Dynamic
from tfrepair.formats.elf.file import ElfFile
from tfrepair.formats.elf.reader import looked_up
from tfrepair.formats.elf.registry import CAPSULE, keys_in
from tfrepair.formats.elf.strings import name_hash, names_at

Rows = NDArray[np.intp]  # indices into a library's dynamic symbols
Hashes = NDArray[np.uint64]

# WEAK covers STB_GNU_UNIQUE. LOOKED_UP: the library's own references go through the loader.
EXPORT, IMPORT, WEAK, UNIQUE, LOOKED_UP = (1 << bit for bit in range(5))
_SIEVE_BITS = 23
_TENSORFLOW = (
    *(prefix.encode() for prefix in C_API_PREFIXES),
    *(f"_Z{k}{len(n)}{n}".encode() for n in API_NAMESPACES for k in ("N", "NK", "TIN", "TVN")),
)


@dataclass(frozen=True, eq=False)
class Linkage:
    """The columns have a row for each dynamic symbol."""

    file: Path  # where its bytes are
    size: int
    arch: str
    soname: str | None
    needed: tuple[str, ...]
    rpaths: tuple[str, ...]
    executable: bool
    registries: frozenset[str]  # its pybind11 keys
    opens_libraries: bool  # it calls dlopen
    from_tensorflow: Hashes  # its imports that are named like TensorFlow's
    hashes: Hashes
    flags: NDArray[np.uint8]
    versions: NDArray[np.uint32]  # a hash of the version's name; 0 for none
    sizes: NDArray[np.uint32]
    strings: int  # where in the file the names are
    starts: NDArray[np.uint32]  # of each name, among those

    def rows(self, having: int, lacking: int = 0) -> Rows:
        """Return the symbols that have all of some flags, and none of others."""
        rows: Rows = (self.flags & (having | lacking) == having).nonzero()[0]
        return rows

    def names(self, rows: Rows) -> list[str]:
        """Return the names of some symbols, from the file."""
        with mapped(self.file) as data:
            return names_at(data, self.starts[rows], self.strings)

    @cached_property
    def exports(self) -> Table:
        """The value of each is its row."""
        rows = self.rows(EXPORT)
        return Table(self.hashes[rows], self.versions[rows], rows)

    @cached_property
    def references(self) -> tuple[Hashes, NDArray[np.uint32]]:
        """The hash and version of each import."""
        rows = self.rows(IMPORT)
        return self.hashes[rows], self.versions[rows]

    def exported_row(self, name: str) -> int | None:
        """Return the row of an export, of any version."""
        return next((row for row in self._named(name) if self.flags[row] & EXPORT), None)

    def imports(self, name: str) -> bool:
        return any(self.flags[row] & IMPORT for row in self._named(name))

    def _named(self, name: str) -> list[int]:
        rows: list[int] = (self.hashes == _hash(name)).nonzero()[0].tolist()
        return rows


@lru_cache  # the same few are sought in every library
def _hash(name: str) -> np.uint64:
    return np.uint64(name_hash(name.encode("latin-1", "replace")))


class Table:
    """Definitions to search by name and version. Of equal ones, the first given is found."""

    def __init__(self, hashes: Hashes, versions: NDArray[np.uint32], values: NDArray[Any]) -> None:
        self._columns = hashes, versions, values
        # Most searches find nothing, and this tells that of nearly every name without sorting.
        self._mask = np.uint64((1 << min(len(hashes).bit_length() + 5, _SIEVE_BITS)) - 1)
        self._sieve = np.zeros(int(self._mask) + 1, bool)
        self._sieve[(hashes & self._mask).view(np.int64)] = True

    @cached_property
    def _sorted(self) -> tuple[Hashes, NDArray[np.uint32], NDArray[Any]]:
        hashes, versions, values = self._columns
        order = np.argsort(hashes)
        # A stable sort is much slower, so only the few that are equal are put back in their order.
        ordered = hashes[order]
        equal = np.flatnonzero(ordered[1:] == ordered[:-1])
        if len(equal):
            tied = np.flatnonzero(np.bincount(np.concatenate([equal, equal + 1])))
            order[tied] = order[tied][np.lexsort((order[tied], ordered[tied]))]
        return ordered, versions[order], values[order]

    def find(self, hashes: Hashes, versions: NDArray[np.uint32] | None = None) -> tuple[Rows, Rows]:
        """Return the positions of the references that it satisfies, and the value for each.

        Two versions must be equal, and no version matches any (check_match in glibc's dl-lookup.c).
        """
        pending = self._sieve.take((hashes & self._mask).view(np.int64)).nonzero()[0]
        found, values = [pending[:0]], [self._columns[2][:0]]
        if not len(pending):
            return found[0], values[0]
        known, known_versions, known_values = self._sorted
        places = np.searchsorted(known, hashes[pending])
        while len(pending):
            named = known.take(places, mode="clip") == hashes[pending]
            named &= places < len(known)
            pending, places = pending[named], places[named]
            theirs = known_versions[places]
            ours = theirs if versions is None else versions[pending]
            fits = (ours == theirs) | (ours == 0) | (theirs == 0)
            found.append(pending[fits])
            values.append(known_values[places[fits]])
            pending, places = pending[~fits], places[~fits] + 1
        return np.concatenate(found), np.concatenate(values)


def read_linkage(file: Path) -> Linkage | None:
    """Return None for an ELF file that the loader would not link. Raises InputError if damaged."""
    with mapped(file) as data:
        return _read(file, data)


def _read(file: Path, data: Data) -> Linkage | None:
    elf = ElfFile(data)
    if elf.is_data:
        return None
    elf.check_section_names()  # for those who open it again
    dynamic = Dynamic(elf)
    symbols = dynamic.symbols
    starts = symbols.entries["name"].copy()
    exported, undefined = symbols.exported, symbols.undefined
    strings = elf.offset(dynamic.tags[c.DT_STRTAB], 0, "the names")
    hashes = symbols.strings.hashes(starts)
    imports = hashes[undefined]
    columns = (
        (EXPORT, exported),
        (IMPORT, undefined),
        (WEAK, symbols.binding != c.STB_GLOBAL),
        (UNIQUE, exported & (symbols.binding == c.STB_GNU_UNIQUE)),
        (LOOKED_UP, exported & looked_up(dynamic)),
    )
    flags = np.zeros(len(hashes), np.uint8)
    for flag, mask in columns:
        flags |= mask.view(np.uint8) * flag
    return Linkage(
        file,
        len(data),
        elf.arch,
        next(iter(dynamic.paths(c.DT_SONAME)), None),
        tuple(dynamic.paths(c.DT_NEEDED)),
        tuple(dynamic.rpaths),
        dynamic.is_program,
        frozenset(keys_in(elf).values() if _hash(CAPSULE) in imports else ()),
        _hash("dlopen") in imports,
        imports[symbols.strings.prefixed(starts[undefined], _TENSORFLOW)],
        hashes,
        flags,
        _versions(dynamic, len(hashes)),
        symbols.entries["size"].astype(np.uint32),
        strings,
        starts,
    )


def _versions(dynamic: Dynamic, count: int) -> NDArray[np.uint32]:
    if not len(dynamic.version_indices):
        return np.zeros(count, np.uint32)
    names = dynamic.version_names()
    by_index = np.zeros(min(max(names, default=0), 0x7FFF) + 2, np.uint32)
    for index, name in names.items():
        by_index[index & 0x7FFF] = xxh32_intdigest(name.encode(errors="replace")) | 1
    return by_index.take(dynamic.version_indices & 0x7FFF, mode="clip")
