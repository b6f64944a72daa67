"""What the dynamic loader reads: found through PT_DYNAMIC, so section headers are optional."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from tfrepair.formats import Table
from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.file import ElfFile, damaged
from tfrepair.formats.elf.strings import Strings
from tfrepair.formats.elf.symbols import Symbols
from tfrepair.support import limits

_MOST_VERSIONS = 0x7FFF
# The records of the version tables. Each ends with the distance to the next.
_VERDEF, _VERDAUX, _VERNEED, _VERNAUX = "<4H3I", "<2I", "<2H3I", "<I2H2I"
_VERSION_TABLES = ((c.DT_VERDEF, _VERDEF, _VERDAUX), (c.DT_VERNEED, _VERNEED, _VERNAUX))


class Dynamic:
    def __init__(self, elf: ElfFile) -> None:
        self.elf = elf
        segment = elf.segment(c.PT_DYNAMIC)
        if segment is None:
            raise damaged("it has no dynamic segment")
        count = segment.filesz // c.Dyn.itemsize
        entries = elf.table_at(c.Dyn, segment.vaddr, count, "the dynamic segment")
        ends = np.flatnonzero(entries["tag"] == c.DT_NULL)
        if not len(ends):
            raise damaged("its dynamic segment is not terminated")
        self.entries = entries[: ends[0]]
        self.tags: dict[int, int] = dict(self.entries.tolist())
        if not {c.DT_STRTAB, c.DT_STRSZ, c.DT_SYMTAB} <= self.tags.keys():
            raise damaged("its dynamic segment names no symbol table")
        if self.tags.get(c.DT_SYMENT, c.Sym.itemsize) != c.Sym.itemsize:
            raise damaged("its symbols have the wrong size")
        size = self.tags[c.DT_STRSZ]
        self.strings = Strings(elf, elf.offset(self.tags[c.DT_STRTAB], size, "the names"), size)
        self.types = c.RELOCATIONS[elf.arch]

    def set(self, tag: int, value: int) -> None:
        self.entries["value"][self.entries["tag"] == tag] = value
        if tag in self.tags:
            self.tags[tag] = value

    @property
    def is_program(self) -> bool:
        """Whether it runs as a process of its own, position-independent or not."""
        is_fixed = self.elf.header["type"] == c.ET_EXEC
        return bool(is_fixed or self.tags.get(c.DT_FLAGS_1, 0) & c.DF_1_PIE)

    def paths(self, tag: int) -> list[str]:
        starts = self.entries["value"][self.entries["tag"] == tag]
        return list(map(self.strings.path, starts.tolist()))

    @property
    def rpaths(self) -> list[str]:
        """The loader ignores DT_RPATH when there is a DT_RUNPATH."""
        text = ":".join(self.paths(c.DT_RUNPATH if c.DT_RUNPATH in self.tags else c.DT_RPATH))
        return text.split(":") if text else []

    @cached_property
    def symbols(self) -> Symbols:
        count = limits.check_symbols(self._symbol_count())
        entries = self.elf.table_at(c.Sym, self.tags[c.DT_SYMTAB], count, "the dynamic symbols")
        return Symbols(entries, self.strings)

    def _symbol_count(self) -> int:
        referenced = max((int(t["sym"].max()) + 1 for t in self.relocations if len(t)), default=1)
        if referenced == 1 and self._is_stub():
            return 1
        least = max(self._hashed_count(), referenced)
        section = self.elf.section(c.SHT_DYNSYM)
        if section is None:
            return least
        if section.addr != self.tags[c.DT_SYMTAB] or section.size < least * c.Sym.itemsize:
            raise damaged("its sections and its dynamic segment disagree about the symbols")
        return section.size // c.Sym.itemsize

    def _is_stub(self) -> bool:
        """Return whether its hash table is one empty bucket: its symbols are for linkers alone."""
        if c.DT_GNU_HASH in self.tags or c.DT_HASH not in self.tags:
            return False
        buckets, _, first = self.elf.unpack_at("<3I", self.tags[c.DT_HASH], "the hash table")
        return bool(buckets == 1 and not first)

    def _hashed_count(self) -> int:
        if c.DT_GNU_HASH not in self.tags:
            if c.DT_HASH not in self.tags:
                raise damaged("it has no symbol hash table")
            return self.elf.unpack_at("<II", self.tags[c.DT_HASH], "the hash table")[1]
        first, buckets, chains = self.gnu_hash()
        last = int(buckets.max(initial=0))
        if last < first:
            return 0
        # The last chain ends at the last symbol, in an entry whose low bit is set.
        while not self.elf.unpack_at("<I", chains + 4 * (last - first), "the hash table")[0] & 1:
            last = limits.check_symbols(last + 1)
        return last + 1

    def gnu_hash(self) -> tuple[int, Table, int]:
        """The first hashed symbol, the buckets, and the address of the chains."""
        address = self.tags[c.DT_GNU_HASH]
        count, first, bloom_words, _ = self.elf.unpack_at("<4I", address, "the hash table")
        start = address + 16 + 8 * bloom_words
        return first, self.elf.table_at(c.Word, start, count, "the hash table"), start + 4 * count

    def array(self, layout: np.dtype[np.generic], start: int, size: int, what: str) -> Table:
        count = self.tags.get(size, 0) // layout.itemsize if start in self.tags else 0
        return self.elf.table_at(layout, self.tags.get(start, 0), count, what)

    @cached_property
    def relocations(self) -> tuple[Table, Table]:
        """DT_RELA and DT_JMPREL."""
        plain = self.array(c.Rela, c.DT_RELA, c.DT_RELASZ, "the relocations")
        lazy = self.array(c.Rela, c.DT_JMPREL, c.DT_PLTRELSZ, "the relocations")
        # Some linkers count the second table in the first one's size.
        gap = self.tags.get(c.DT_JMPREL, -1) - self.tags.get(c.DT_RELA, 0)
        if len(lazy) and 0 <= gap < plain.nbytes:
            plain = plain[: gap // c.Rela.itemsize]
        return plain, lazy

    @property
    def relocations_adjoin(self) -> bool:
        """Whether DT_JMPREL starts where DT_RELA ends, or one of them is empty.

        glibc 2.17 takes that for granted unless it binds lazily (elf/dynamic-link.h), and Python
        opens libraries with RTLD_NOW.
        """
        plain, lazy = self.relocations
        if not len(plain) or not len(lazy):
            return True
        return self.tags[c.DT_RELA] + plain.nbytes == self.tags[c.DT_JMPREL]

    def packed_relocations(self) -> list[int]:
        """The places that DT_RELR relocates: an address, then bitmaps of the words after it."""
        places, base = [], 0
        for word in self.array(c.Xword, c.DT_RELR, c.DT_RELRSZ, "the relocations").tolist():
            if word & 1:
                places += [base + 8 * bit for bit in range(63) if word >> (bit + 1) & 1]
                base += 63 * 8
            else:
                places.append(word)
                base = word + 8
        return places

    @cached_property
    def version_indices(self) -> Table:
        """One for each symbol, or none at all."""
        count = len(self.symbols.entries) if c.DT_VERSYM in self.tags else 0
        return self.elf.table_at(c.Half, self.tags.get(c.DT_VERSYM, 0), count, "the versions")

    def defined_versions(self) -> list[tuple[int, int, int, str]]:
        """Return the flags, index, hash and name of each."""
        definitions = self._chain(self.tags.get(c.DT_VERDEF), _VERDEF)
        return [
            (flags, index, digest, self.strings.path(self._word(address + aux)))
            for address, (_, flags, index, _, digest, aux, _) in definitions
        ]

    def version_names(self) -> dict[int, str]:
        names = {index: name for _, index, _, name in self.defined_versions()}
        for address, (*_, aux, _) in self._chain(self.tags.get(c.DT_VERNEED), _VERNEED):
            for _, (_, _, index, name, _) in self._chain(address + aux, _VERNAUX):
                if index & _MOST_VERSIONS in names:
                    raise damaged("two symbol versions have one index")
                names[index & _MOST_VERSIONS] = self.strings.path(name)
        return {index: name for index, name in names.items() if index > c.VER_NDX_GLOBAL}

    def version_strings(self) -> list[int]:
        """The offsets of the strings that the version tables use: versions, and their files."""
        starts = []
        for tag, layout, aux_layout in _VERSION_TABLES:
            for address, (*_, file, aux, _) in self._chain(self.tags.get(tag), layout):
                starts += [file] if tag == c.DT_VERNEED else []
                starts += [name for _, (*_, name, _) in self._chain(address + aux, aux_layout)]
                if len(starts) > 2 * _MOST_VERSIONS:
                    raise damaged("it has too many symbol versions")
        return starts

    def _word(self, address: int) -> int:
        return self.elf.unpack_at("<I", address, "the versions")[0]

    def _chain(self, address: int | None, layout: str) -> list[tuple[int, tuple[int, ...]]]:
        """Return the address and the fields of each record."""
        found = []
        while address is not None:
            fields = self.elf.unpack_at(layout, address, "the versions")
            found.append((address, fields))
            if len(found) > _MOST_VERSIONS:
                raise damaged("it has too many symbol versions")
            address = address + fields[-1] if fields[-1] else None
        return found
