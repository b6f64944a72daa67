"""The relocations that `--emit-relocs` leaves in a linked library."""

from __future__ import annotations

from bisect import bisect_left

import numpy as np

from tfrepair.formats import Table
from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.file import ElfFile, Section
from tfrepair.formats.elf.symbols import Symbols
from tfrepair.formats.image import Record

# aarch64's relocation types that fit one instruction only, each with its mask and value: b and bl
# for JUMP26 and CALL26, and an adrp, or what it is relaxed to, for ADR_PREL_PG_HI21.
_AARCH64_BRANCHES = (282, 283), 0x7C000000, (0x14000000,)
_AARCH64_PAGES = (275,), 0x1F000000, (0x10000000, 0x15000000)


class Records:
    def __init__(self, table: Table, symbols: Symbols, *, complete: bool) -> None:
        self.complete = complete  # if not, some lie at the wrong place and match no instruction
        self._table, self._symbols = table[np.argsort(table["offset"], kind="stable")], symbols
        self._places = self._table["offset"].astype(np.uint64).data

    @staticmethod
    def of(elf: ElfFile, symbols: Symbols) -> Records | None:
        """Return them if the file has them for its own table `symbols`."""
        own = elf.section(c.SHT_SYMTAB)
        if own is None or own.size != symbols.entries.nbytes:
            return None
        found = [
            (
                elf.sections[s.info],
                elf.table(c.Rela, s.offset, s.size // 24, "the linker's records"),
            )
            for s in elf.sections
            if s.type == c.SHT_RELA and not s.flags & c.SHF_ALLOC and s.info < len(elf.sections)
        ]
        found = [(section, table) for section, table in found if section.flags & c.SHF_ALLOC]
        code = [(section, table) for section, table in found if section.flags & c.SHF_EXECINSTR]
        if not code:
            return None
        complete = elf.arch != "aarch64" or all(_fit(elf, *pair) for pair in code)
        table = np.concatenate([table for _, table in found])
        usable = (table["type"] != 0) & (table["sym"] < len(symbols.entries))
        return Records(table[usable], symbols, complete=complete)

    def between(self, start: int, end: int) -> list[Record]:
        rows = self._table[bisect_left(self._places, start) : bisect_left(self._places, end)]
        return [self._record(place, index, addend) for place, _, index, addend in rows.tolist()]

    def _record(self, place: int, index: int, addend: int) -> Record:
        """A label without a type, such as `.LC0` or an anchor, says as little as a section."""
        symbols = self._symbols
        typed = symbols.type[index] not in (c.STT_SECTION, c.STT_NOTYPE)
        name = symbols.names[index] if typed else None
        return Record(place, name, int(symbols.entries["value"][index]), addend)


def _fit(elf: ElfFile, section: Section, table: Table) -> bool:
    """gold does not move the records along when it puts stubs among the code."""
    words = elf.table(c.Word, section.offset, section.size // 4, "a section")
    for kinds, mask, values in (_AARCH64_BRANCHES, _AARCH64_PAGES):
        rows = (table["offset"][np.isin(table["type"], kinds)].astype(np.int64) - section.addr) // 4
        if ((rows < 0) | (rows >= len(words))).any() or not np.isin(
            words[rows] & mask, values
        ).all():
            return False
    return True
