"""ELF symbol tables as columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from functools import cached_property

import numpy as np

from tfrepair.formats import Table
from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.file import ElfFile
from tfrepair.formats.elf.strings import Strings
from tfrepair.formats.listing import Mask
from tfrepair.model.provenance import Provenance, of_private_names, static_keys
from tfrepair.symbols.components import registry_entries

INITIALISER = "_GLOBAL__sub_I_"
_TABLE = "descriptor_table_"  # of a .proto file; newer releases of protoc make it constant
_IOSTREAM = b"_ZStL8__ioinit"  # in every file that includes <iostream>


class Symbols:
    def __init__(self, entries: Table, strings: Strings) -> None:
        self.entries = entries
        self.strings = strings
        self.binding = entries["info"] >> 4
        self.type = entries["info"] & 0xF
        self.visibility = entries["other"] & 3

    @cached_property
    def names(self) -> list[str]:
        return self.strings.decoded(self.entries["name"])

    @property
    def defined(self) -> Mask:
        """Code and data; not version names, file names or section symbols."""
        section = self.entries["shndx"].copy()  # a column by itself is quicker to compare
        in_section = (section != c.SHN_UNDEF) & (
            (section < c.SHN_LORESERVE) | (section == c.SHN_XINDEX)
        )
        mask: Mask = in_section & (self.type != c.STT_SECTION) & (self.entries["name"] != 0)
        return mask

    @property
    def undefined(self) -> Mask:
        mask: Mask = (self.entries["shndx"] == c.SHN_UNDEF) & (self.entries["name"] != 0)
        return mask

    @property
    def exported(self) -> Mask:
        visible = (self.visibility == c.STV_DEFAULT) | (self.visibility == c.STV_PROTECTED)
        mask: Mask = self.defined & visible & (self.binding != c.STB_LOCAL)
        return mask

    @property
    def data(self) -> Mask:
        mask: Mask = self.defined & ((self.type == c.STT_OBJECT) | (self.type == c.STT_TLS))
        return mask

    def state(self, elf: ElfFile) -> Mask:
        writable = self.type == c.STT_TLS
        for start, end in elf.writable_spans:
            writable |= (self.entries["value"] >= start) & (self.entries["value"] < end)
        mask: Mask = self.data & writable
        return mask

    def named(self, names: Collection[str]) -> Mask:
        return np.fromiter(map(names.__contains__, self.names), bool, len(self.names))

    def starting(self, prefix: str) -> Mask:
        return self.strings.starting(self.entries["name"].astype(np.intp), prefix)

    def source_files(self) -> list[str]:
        """The name of each STT_FILE entry, without its folder."""
        names = self.raw_names(self.type == c.STT_FILE)
        return [name.decode("latin-1").rpartition("/")[2] for name in names]

    def raw_names(self, mask: Mask) -> list[bytes]:
        return self.strings.some(self.entries["name"][mask])


def provenance(elf: ElfFile) -> Provenance:
    """What the library's own symbol table says that it was compiled from."""
    section = elf.section(c.SHT_SYMTAB)
    if section is None or section.link >= len(elf.sections):
        return Provenance()
    entries = elf.table(c.Sym, section.offset, section.size // c.Sym.itemsize, "the symbol table")
    strings = Strings(elf, elf.sections[section.link].offset, elf.sections[section.link].size)
    files = Symbols(entries[entries["info"] == c.STT_FILE], strings).source_files()
    functions = Symbols(entries[entries["info"] == c.STT_FUNC], strings)
    named = functions.starting(INITIALISER)
    names = (name.decode("latin-1") for name in functions.raw_names(named))
    sizes = functions.entries["size"][named].tolist()
    initialisers = frozenset(zip(names, sizes, strict=True))
    # Local symbols follow the STT_FILE entry of their object file.
    numbers = np.cumsum(entries["info"] == c.STT_FILE)
    local = np.isin(entries["info"], (c.STT_OBJECT, c.STT_TLS)) & (numbers > 0)
    variables = Symbols(entries[local], strings)
    state = variables.state(elf)
    pairs = zip(numbers[local][state].tolist(), variables.raw_names(state), strict=True)
    own = [(files[n - 1], name.decode("latin-1")) for n, name in pairs if name != _IOSTREAM]
    statics = static_keys(k for file, name in own for k in ((file, name), (file, ""), ("", name)))
    objects = Symbols(entries[entries["info"] & 0xF == c.STT_OBJECT], strings)
    listed = objects.raw_names(objects.state(elf) | objects.starting(_TABLE))
    registered = registry_entries([name.decode("latin-1") for name in listed])
    private = variables.raw_names(state | variables.starting("_ZTV") | variables.starting("_ZTI"))
    found = Provenance(Counter(filter(None, files)), initialisers, statics, registered=registered)
    return found | of_private_names(name.decode("latin-1") for name in private)
