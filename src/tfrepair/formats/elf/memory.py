"""An ELF library as the relinker's `Image`."""

from __future__ import annotations

import re
import struct
from bisect import bisect_left
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfrepair.formats import Data, Table
from tfrepair.formats.definitions import Definitions
from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.debug import describe
from tfrepair.formats.elf.dynamic import Dynamic
from tfrepair.formats.elf.file import ElfFile
from tfrepair.formats.elf.symbols import Symbols
from tfrepair.formats.image import THREAD_LOCAL, Pointer, Spans

# What gcc's and LLVM's link-time optimisers call their object files and merged initialisers.
_LTO = re.compile(rb"\0(?:<artificial>|ld-temp\.o|_sub_[ID]_\d+_\d)")
_LTO_SUFFIX = re.compile(rb"\.lt(?:rans\d|o_priv\.)")
_SORTED_TABLE = b"\x01\x1b\x03\x3b"  # the one .eh_frame_hdr encoding that linkers write


def image(data: Data, arch: str, debug_files: Sequence[Path]) -> ElfImage:
    dynamic = Dynamic(ElfFile(data))
    return ElfImage(dynamic, describe(dynamic.elf, debug_files).symbols)


class ElfImage:
    exact_adr = False
    copy_units: frozenset[int] = frozenset()

    def __init__(self, dynamic: Dynamic, full: Symbols | None) -> None:
        self.elf, self.dynamic = dynamic.elf, dynamic
        self.arch = self.elf.arch
        self.stripped = full is None
        symbols = full or dynamic.symbols
        self.optimised_whole = bool(
            _LTO.search(b"\0".join([b"", *symbols.raw_names(~symbols.starting("_Z"))]))
            or _LTO_SUFFIX.search(symbols.strings.raw.data)
        )
        self.definitions = _definitions(symbols)

        sections = [
            (section, name)
            for section, name in zip(self.elf.sections, self.elf.section_names, strict=True)
            if section.flags & c.SHF_ALLOC
            and not (section.flags & c.SHF_TLS and section.type == c.SHT_NOBITS)
        ]
        spans = [(s.addr, s.addr + s.size) for s, _ in sections]
        spans += [(load.vaddr, load.vaddr + load.memsz) for load in self.elf.loads]
        self.boundaries = [edge for span in spans for edge in span]
        self.boundaries += self._unwound_functions() if self.stripped else []
        self._code = Spans(
            (s.addr, s.addr + s.size) for s, _ in sections if s.flags & c.SHF_EXECINSTR
        ) or Spans((s.vaddr, s.vaddr + s.filesz) for s in self.elf.loads if s.flags & c.PF_X)
        self._slots = Spans((s.addr, s.addr + s.size) for s, name in sections if name[:4] == ".got")
        self._state = Spans(self.elf.writable_spans)

        relocations = _relocations(dynamic)
        self._places, self._kinds, self._symbols, self._addends = _columns(
            relocations, "offset", "type", "sym", "addend"
        )
        self._info, self._sections, self._values = _columns(
            dynamic.symbols.entries, "info", "shndx", "value"
        )
        types = dynamic.types
        self._thread_kinds = (types.DTPMOD, types.DTPOFF, types.TPOFF, types.TLSDESC)

        self.routines = self._routines(c.DT_INIT_ARRAY, c.DT_INIT_ARRAYSZ)
        self.routines |= self._routines(c.DT_FINI_ARRAY, c.DT_FINI_ARRAYSZ)
        self.entry_points = [dynamic.tags[t] for t in (c.DT_INIT, c.DT_FINI) if t in dynamic.tags]
        resolvers = relocations["addend"][relocations["type"] == types.IRELATIVE]
        self.entry_points += resolvers.tolist()
        # Each thread starts with a copy of this data, pointers and all.
        if (tls := self.elf.segment(c.PT_TLS)) and tls.filesz:
            self.entry_points.append(tls.vaddr)

    def read(self, address: int, size: int) -> bytes:
        return self.elf.read(address, size)

    def is_code(self, address: int) -> bool:
        return address in self._code

    def is_state(self, address: int) -> bool:
        return address >= THREAD_LOCAL or address in self._state

    def is_slot(self, address: int) -> bool:
        if self._slots:
            return address in self._slots
        return any(pointer.name for pointer in self.pointers(address, address + 1))

    def pointers(self, start: int, end: int) -> list[Pointer]:
        places = self._places
        if not places or end <= places[0]:  # code, as a rule
            return []
        return [*map(self._pointer, range(bisect_left(places, start), bisect_left(places, end)))]

    def _pointer(self, row: int) -> Pointer:
        place, kind, addend = self._places[row], self._kinds[row], self._addends[row]
        index = self._symbols[row]
        section, value = self._sections[index], self._values[index]
        name = self.dynamic.symbols.names[index] if self._info[index] >> 4 != c.STB_LOCAL else None
        module = kind == self.dynamic.types.DTPMOD
        # Under -Bsymbolic, lld names the symbol for its module but writes the offset itself.
        if module and section != c.SHN_UNDEF and not self.pointers(place + 8, place + 9):
            name, value = None, 0
        if module and not name:
            addend = self.elf.unpack_at("<q", place + 8, "a relocation")[0]
        if name and section == c.SHN_UNDEF:
            return Pointer(place, name, None, module)
        if kind in self._thread_kinds:
            value += THREAD_LOCAL
        return Pointer(place, name, value + addend, module)

    def _routines(self, start: int, size: int) -> dict[int, int]:
        address = self.dynamic.tags.get(start, 0)
        pointers = self.pointers(address, address + self.dynamic.tags.get(size, 0))
        return {p.place: p.address for p in pointers if p.address is not None}

    def _unwound_functions(self) -> list[int]:
        segment = self.elf.segment(c.PT_GNU_EH_FRAME)
        header = self.read(segment.vaddr, 12) if segment else b""
        if segment is None or len(header) < 12 or header[:4] != _SORTED_TABLE:
            return []
        (count,) = struct.unpack_from("<I", header, 8)
        table = self.elf.table_at(
            np.dtype("<i4"), segment.vaddr + 12, 2 * count, "the unwind table"
        )
        edges = []
        for start, entry in (table.reshape(-1, 2) + np.int64(segment.vaddr)).tolist():
            # An FDE gives its function's start again, relative to that field, and then its size.
            again, size = self.elf.unpack_at("<iI", entry + 8, "the unwind table")
            edges += [start, start + size] if entry + 8 + again == start else [start]
        return edges


def _relocations(dynamic: Dynamic) -> Table:
    """One for each place, in order. The loader applies DT_RELR first, and the last one wins."""
    places = dynamic.packed_relocations()
    packed = np.zeros(len(places), c.Rela)
    packed["offset"], packed["type"] = places, dynamic.types.RELATIVE
    packed["addend"] = [dynamic.elf.unpack_at("<q", place, "a relocation")[0] for place in places]
    # As plain rows of words, which numpy moves many times faster than records.
    words = np.concatenate([t.view("<u8").reshape(-1, 3) for t in (packed, *dynamic.relocations)])
    table = words.view(c.Rela)[:, 0]
    rows = np.flatnonzero(table["type"] != 0)[::-1]
    rows = rows[np.unique(table["offset"][rows], return_index=True)[1]]
    ordered: Table = words.take(rows, axis=0).view(c.Rela)[:, 0]
    return ordered


def _columns(table: Table, *fields: str) -> list[Sequence[int]]:
    return [_integers(table[field]) for field in fields]


def _integers(column: Table) -> Sequence[int]:
    """A copy that gives out Python's integers, without making one for every row."""
    return column.astype(column.dtype.newbyteorder("=").char).data


def _definitions(symbols: Symbols) -> Definitions:
    """Local symbols follow the STT_FILE entry of their object file.

    Those that were global until the linker hid them come after an empty STT_FILE (GNU ld), or keep
    their visibility (lld), or come last (gold).
    """
    entries = symbols.entries
    is_file = symbols.type == c.STT_FILE
    named_file = np.concatenate([[False], entries["name"][is_file] != 0])
    units = np.cumsum(is_file)
    local = (symbols.binding == c.STB_LOCAL) & (symbols.visibility == c.STV_DEFAULT)
    units = units * (local & named_file[units])
    addresses = entries["value"] + (symbols.type == c.STT_TLS) * np.uint64(THREAD_LOCAL)
    # Labels without a type or size mark places, such as aarch64's `$x`; they define nothing.
    mask = symbols.defined & ((symbols.type != c.STT_NOTYPE) | (entries["size"] != 0))
    rows = np.flatnonzero(mask)
    rows = rows[np.lexsort((entries["size"][rows], addresses[rows]))]
    return Definitions(
        _integers(addresses[rows]),
        _integers(entries["size"][rows]),
        symbols.strings.packed(entries["name"][rows]),
        units[rows],
    )
