"""Sections, symbols and relocations of an ELF file, read without tfrepair's code."""

import struct
from functools import lru_cache
from typing import NamedTuple

SHT_SYMTAB, SHT_RELA, SHT_DYNSYM = 2, 4, 11
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_MERGE = 1, 2, 4, 16
STB_LOCAL, STB_GLOBAL = 0, 1
STT_OBJECT, STT_FUNC, STT_TLS = 1, 2, 6


class Section(NamedTuple):
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int


class Symbol(NamedTuple):
    name: str
    binding: int
    type: int
    section: int  # 0 if undefined
    value: int
    size: int


class Elf:
    def __init__(self, path):
        self.data = path.read_bytes()
        start, _, _, _, _, _, count, names = struct.unpack_from("<QIHHHHHH", self.data, 40)
        rows = [struct.unpack_from("<IIQQQQII", self.data, start + 64 * n) for n in range(count)]
        self.sections = [Section(self._text(rows[names][4] + r[0]), *r[1:]) for r in rows]

    def _text(self, offset):
        return self.data[offset : self.data.index(0, offset)].decode("latin-1")

    def _rows(self, section, layout):
        return struct.iter_unpack(layout, self.data[section.offset : section.offset + section.size])

    def symbols(self, kind=SHT_SYMTAB):
        return [
            Symbol(self._text(self.sections[table.link].offset + name), info >> 4, info & 15, *rest)
            for table in self.sections
            if table.type == kind
            for name, info, _, *rest in self._rows(table, "<IBBHQQ")
        ]

    def relocations(self):
        """Each table's header, with its rows: offset, type, symbol and addend."""
        return [(s, [*self._rows(s, "<QIIq")]) for s in self.sections if s.type == SHT_RELA]

    def section_at(self, address):
        allocated = (s for s in self.sections if s.flags & SHF_ALLOC and s.name != ".tbss")
        return next((s for s in allocated if s.address <= address < s.address + s.size), None)

    def number(self, address, layout):
        section = self.section_at(address)
        return struct.unpack_from(layout, self.data, address - section.address + section.offset)[0]


class Unit(NamedTuple):
    """An object file."""

    sections: list
    symbols: list
    relocations: dict  # by the number of the section that they apply to


@lru_cache(maxsize=600)
def unit(path):
    elf = Elf(path)
    tables = {
        s.info: rows for s, rows in elf.relocations() if elf.sections[s.info].flags & SHF_ALLOC
    }
    return Unit(elf.sections, elf.symbols(), tables)
