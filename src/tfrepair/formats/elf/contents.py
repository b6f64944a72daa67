"""A library opened again, for the few symbols whose names and bytes a diagnosis needs."""

from __future__ import annotations

import mmap
import re
from functools import cached_property
from pathlib import Path

import numpy as np

from tfrepair.formats import Table
from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.dynamic import Dynamic
from tfrepair.formats.elf.file import ElfFile
from tfrepair.formats.elf.linkage import Rows
from tfrepair.formats.elf.strings import names_at

_LONGEST_TEXT = 1024
_PRINTABLE = re.compile(rb"([ -~]*)\0")


class Contents:
    """It keeps the file mapped for as long as it lives."""

    def __init__(self, file: Path) -> None:
        with file.open("rb") as opened:
            self.data = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
        self.elf = ElfFile(self.data)
        self.dynamic = Dynamic(self.elf)
        self.symbols = self.dynamic.symbols
        self._names = self.elf.offset(self.dynamic.tags[c.DT_STRTAB], 0, "the names")

    def names(self, rows: Rows) -> list[str]:
        return names_at(self.data, self.symbols.entries["name"][rows], self._names)

    def text(self, address: int) -> str | None:
        """Return the printable C string at an address, if there is one."""
        found = _PRINTABLE.match(self.elf.read(address, _LONGEST_TEXT))
        return found[1].decode() if found else None

    def has_text(self, text: bytes) -> bool:
        """Return whether these bytes are among its constants."""
        return any(self.data.find(text, start, end) >= 0 for start, end in self.spans(".rodata"))

    def spans(self, section: str) -> list[tuple[int, int]]:
        """Return where a section lies in the file; or all segments, if sections have no names."""
        named = zip(self.elf.sections, self.elf.section_names, strict=True)
        found = [(s.offset, s.offset + s.size) for s, name in named if name == section]
        return found or [(load.offset, load.offset + load.filesz) for load in self.elf.loads]

    def address_of(self, offset: int) -> int:
        """Return where a byte of the file is loaded; 0 if it is not."""
        loads = (s for s in self.elf.loads if s.offset <= offset < s.offset + s.filesz)
        return next((load.vaddr + offset - load.offset for load in loads), 0)

    @cached_property
    def _relocations(self) -> tuple[Table, Table]:
        table = np.concatenate(self.dynamic.relocations)
        packed = np.zeros(len(places := self.dynamic.packed_relocations()), c.Rela)
        packed["offset"], packed["addend"] = places, -1  # their addends are in place
        table = np.concatenate([table, packed])
        table = table[np.argsort(table["offset"], kind="stable")]
        return table, np.ascontiguousarray(table["offset"]).astype(np.int64)

    def pointers(self, address: int, size: int) -> dict[int, int | None]:
        """Return each relocated place in a range, and its target if that is in this library."""
        table, places = self._relocations
        first, last = np.searchsorted(places, (address, address + size))
        return {row[0]: self._target(*row) for row in table[first:last].tolist()}

    def targets(self, addresses: Rows) -> list[int]:
        """Return where the pointer at each address points; 0 if not into this library."""
        table, places = self._relocations
        rows = (
            table.take(np.searchsorted(places, addresses), mode="clip").tolist()
            if len(table)
            else []
        )
        found = {row[0]: self._target(*row) for row in rows}
        return [found.get(address) or 0 for address in addresses.tolist()]

    def _target(self, place: int, _: int, symbol: int, addend: int) -> int | None:
        if symbol:
            value = int(self.symbols.entries["value"][symbol])
            return value + addend if value else None
        return int.from_bytes(self.elf.read(place, 8), "little") if addend == -1 else addend
