"""An ELF library as the proof's `Image`."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np

from tfrepair.formats import Data, Table
from tfrepair.formats.described import Contributions, Described
from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.debug import describe
from tfrepair.formats.elf.dynamic import Dynamic
from tfrepair.formats.elf.file import ElfFile, damaged
from tfrepair.formats.elf.functions import unwound
from tfrepair.formats.elf.linkage import looked_up
from tfrepair.formats.elf.records import Records
from tfrepair.formats.elf.symbols import Symbols
from tfrepair.formats.elf.units import definitions, integers, single_units
from tfrepair.formats.image import (
    OPTIMISED_WHOLE,
    THREAD_LOCAL,
    Holds,
    Image,
    Obstacle,
    Pointer,
    Record,
)
from tfrepair.formats.spans import Column, Spans
from tfrepair.support.lean import compact
from tfrepair.support.patterns import regex
from tfrepair.symbols.names import has_internal_linkage, is_cxx

# What gcc's and LLVM's link-time optimisers call their object files, merged initialisers and the
# statics that they make visible to other parts. Coverage and sanitisers add initialisers of a like
# name, but never of the default priority.
_LTO = regex(rb"\0(?:<artificial>|ld-temp\.o|_sub_[ID]_65535_\d)")
_LTO_SUFFIX = regex(rb"\.l(?:trans\d|to_priv\.|lvm\.\d)")
_STUBS = (".plt", ".iplt")
_CRTN = bytes.fromhex("4883c408c3")  # how glibc's crtn.S ends .init and .fini on x86_64
_PLAIN_CODE = "compile with -fPIC, and without instrumentation such as -mrecord-mcount"
_MAP = "link with -Wl,-Map=FILE and pass that map with --debug-file"


def image(data: Data, arch: str, debug_files: Sequence[Path]) -> ElfImage:
    dynamic = Dynamic(ElfFile(data))
    return ElfImage(dynamic, describe(dynamic.elf, debug_files))


class ElfImage(Image):
    share_at_source = "link libtensorflow_framework instead of the copy"
    unit_advice = _MAP
    exports_are_sized = types_by_name = True
    record_advice = "link with -Wl,--emit-relocs"

    def __init__(self, dynamic: Dynamic, described: Described[Symbols]) -> None:
        self.elf, self.dynamic, self._described = dynamic.elf, dynamic, described
        self.arch = self.elf.arch
        self._table = symbols = described.symbols or dynamic.symbols
        self.stripped = described.lack("with -Wl,-x or strip -x")
        self.sized = not self.stripped and not described.from_map
        self.names_variables = not self.stripped and described.lists_statics
        self.partial_advice = "repair before stripping" * described.from_map
        self._lay_out()
        self._units = Contributions(single_units(described, symbols, self._generated))
        self.definitions, self.sources = definitions(symbols, self._generated, self._units)
        self.whole_units = self._units.units
        self.boundaries += self._units.edges
        if not self.sized:
            starts, sizes = unwound(self.elf)
            self.function_starts = starts.tolist()
            self.boundaries += [*self.function_starts, *(starts + sizes).tolist()]
        self._records = Records.of(self.elf, symbols) if self.sized else None
        self.has_records = self._records is not None and self._records.complete
        # Some releases of clang do it under -fno-semantic-interposition. gcc needs an anchor.
        self.aliases_variables = self.arch == "aarch64" or self._is_from_clang()

        self._relocations = relocations = _relocations(dynamic)
        self._places, self._kinds, self._symbols, self._addends = _columns(
            relocations, "offset", "type", "sym", "addend"
        )
        self._info, self._sections, self._values = _columns(
            dynamic.symbols.entries, "info", "shndx", "value"
        )
        types = dynamic.types
        self._thread_kinds = {
            types.DTPMOD: Holds.THREAD_MODULE,
            types.DTPOFF: Holds.THREAD_OFFSET,
            types.TPOFF: Holds.THREAD_OFFSET,
            types.TLSDESC: Holds.THREAD_DESCRIPTOR,
        }

        self.routines = self._routines(c.DT_INIT_ARRAY, c.DT_INIT_ARRAYSZ)
        self.routines |= self._routines(c.DT_FINI_ARRAY, c.DT_FINI_ARRAYSZ)
        self.entry_points = [dynamic.tags[t] for t in (c.DT_INIT, c.DT_FINI) if t in dynamic.tags]
        for start in self.entry_points if not self.elf.sections else ():  # zeros may follow it
            if self.arch == "x86_64" and (end := self.read(start, 32).find(_CRTN)) >= 0:
                self.boundaries.append(start + end + len(_CRTN))
        resolvers = relocations["addend"][relocations["type"] == types.IRELATIVE]
        self.entry_points += resolvers.tolist()
        # Each thread starts with a copy of this data, pointers and all.
        if (tls := self.elf.segment(c.PT_TLS)) and tls.filesz:
            self.entry_points += [p.place for p in self.pointers(tls.vaddr, tls.vaddr + tls.filesz)]
        self.obstacle = self._obstacle()
        if self.sized and not self.sources and not self.whole_units and self._is_from_clang():
            self.doubt = Obstacle(
                "its symbol table names no source file, so it may be link-time optimised",
                "strip with --keep-file-symbols, or repair before stripping",
            )
        if ".gcc_except_table" in self.elf.section_names:
            readers = ("__gxx_personality", "__gcc_personality")
            imported = (dynamic.symbols.starting(n) & dynamic.symbols.undefined for n in readers)
            self.hides_personality = not self.sized and not any(map(np.any, imported))

    def _lay_out(self) -> None:
        elf = self.elf
        named = [
            (section, name, (section.addr, section.addr + section.size))
            for section, name in zip(elf.sections, elf.section_names, strict=True)
            if section.flags & c.SHF_ALLOC
            and not (section.flags & c.SHF_TLS and section.type == c.SHT_NOBITS)
        ]
        loads = [(load.vaddr, load.vaddr + load.memsz) for load in elf.loads]
        spans = [span for _, _, span in named]
        tls = [(THREAD_LOCAL, THREAD_LOCAL + s.memsz) for s in elf.segments if s.type == c.PT_TLS]
        self.sections = [range(*span) for span in (*(spans or loads), *tls)]
        self.boundaries = [edge for span in (*spans, *loads, *tls) for edge in span]
        self.code = Spans(span for s, _, span in named if s.flags & c.SHF_EXECINSTR) or Spans(
            (s.vaddr, s.vaddr + s.filesz) for s in elf.loads if s.flags & c.PF_X
        )
        tables = [span for _, name, span in named if name.startswith(".got")]
        self.slots = Spans(tables)
        self.stubs = Spans(span for _, name, span in named if name.startswith(_STUBS))
        self._generated = self.slots | self.stubs
        self._state = Spans(elf.writable_spans)
        if self.arch == "x86_64":  # _GLOBAL_OFFSET_TABLE_ is one of these
            bases = [*(start for start, _ in tables), self.dynamic.tags.get(c.DT_PLTGOT, 0)]
            self.table_bases = sorted(set(bases) - {0})

    def _obstacle(self) -> Obstacle | None:
        symbols, tags = self._table, self.dynamic.tags
        if self._described.optimised_whole or (
            _LTO.search(b"\0".join([b"", *symbols.raw_names(~symbols.starting("_Z"))]))
            or _LTO_SUFFIX.search(symbols.strings.raw.data)
        ):
            return OPTIMISED_WHOLE
        if c.DT_TEXTREL in tags or tags.get(c.DT_FLAGS, 0) & c.DF_TEXTREL:
            return Obstacle("the loader writes addresses into its code", _PLAIN_CODE)
        return None

    def _is_from_clang(self) -> bool:
        """gcc's optimiser leaves other traces."""
        named = zip(self.elf.sections, self.elf.section_names, strict=True)
        comments = (s for s, name in named if name == ".comment")
        return any(b"clang" in self.elf.data[s.offset : s.offset + s.size] for s in comments)

    def is_internal(self, address: int, name: str) -> bool:
        return has_internal_linkage(name) and name not in self._exported

    def may_be_internal(self, address: int, name: str) -> bool:
        unmangled = self._described.from_map and self.names_variables and not is_cxx(name)
        return self.is_internal(address, name) or (unmangled and name not in self._exported)

    def unit_at(self, address: int) -> int:
        return self._units.at(address)

    @cached_property
    def _exported(self) -> frozenset[str]:
        symbols = self.dynamic.symbols
        return compact([*compress(symbols.names, symbols.exported.tolist())])

    @cached_property
    def _looked_up(self) -> frozenset[str]:
        symbols = self.dynamic.symbols
        rows = symbols.exported & looked_up(self.dynamic)[1]
        return compact([*compress(symbols.names, rows.tolist())])

    def exports(self) -> Iterable[tuple[str, int]]:
        symbols = self.dynamic.symbols
        pairs = zip(symbols.names, self._values, strict=True)
        return compress(pairs, (symbols.exported & (symbols.type != c.STT_TLS)).tolist())

    def is_looked_up(self, name: str) -> bool:
        return name in self._looked_up

    def is_default_visibility(self, name: str) -> bool:
        return name in self._exported or (self._hidden is not None and name not in self._hidden)

    @cached_property
    def _hidden(self) -> frozenset[str] | None:
        """The variables that some object file declared hidden, or None if the table does not say.

        lld, gold and mold keep a local symbol's visibility. GNU ld clears even `__dso_handle`'s.
        """
        symbols = self._table
        restricted = symbols.defined & (symbols.visibility != c.STV_DEFAULT)
        variables = symbols.raw_names(restricted & (symbols.type != c.STT_FUNC))
        names = frozenset(name.decode("latin-1") for name in variables)
        return names if self.sized and "__dso_handle" in names else None

    def records(self, start: int, end: int) -> list[Record]:
        return self._records.between(start, end) if self._records else []

    def pointer_table(self) -> tuple[Column, Column]:
        table, entries = self._relocations, self.dynamic.symbols.entries
        inside = (table["sym"] == 0) | (entries["shndx"][table["sym"]] != c.SHN_UNDEF)
        table = table[inside & ~np.isin(table["type"], list(self._thread_kinds))]
        targets = entries["value"][table["sym"]].astype(np.int64) + table["addend"]
        return table["offset"].astype(np.int64), targets

    def read(self, address: int, size: int) -> bytes:
        return self.elf.read(address, size)

    def is_state(self, address: int) -> bool:
        return address >= THREAD_LOCAL or address in self._state

    def is_slot(self, address: int) -> bool:
        if self.slots:
            return address in self.slots
        return any(pointer.name for pointer in self.pointers(address, address + 1))

    def pointers(self, start: int, end: int) -> list[Pointer]:
        places = self._places
        if not places or end <= places[0]:  # code, as a rule
            return []
        return [*map(self._pointer, range(bisect_left(places, start), bisect_left(places, end)))]

    def has_pointers(self, start: int, end: int) -> bool:
        return bisect_left(self._places, start) < bisect_left(self._places, end)

    def fixed_thread_slots(self) -> list[Pointer]:
        rows = np.flatnonzero(self._relocations["type"] == self.dynamic.types.TPOFF)
        return [*map(self._pointer, rows.tolist())]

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
        holds = self._thread_kinds.get(kind, Holds.ADDRESS)
        if name and section == c.SHN_UNDEF:
            return Pointer(place, name, None, holds)
        if holds is not Holds.ADDRESS:
            value += THREAD_LOCAL
        indirect = kind == self.dynamic.types.IRELATIVE
        fixed = "{} is an indirect function that the linker already bound" * indirect
        return Pointer(place, name, value + addend, holds, fixed)

    def _routines(self, start: int, size: int) -> dict[int, int]:
        address = self.dynamic.tags.get(start, 0)
        pointers = self.pointers(address, address + self.dynamic.tags.get(size, 0))
        if any((pointer.place - address) % 8 for pointer in pointers):
            raise damaged("a relocation straddles two of its initialisers")
        return {p.place: p.address for p in pointers if p.address is not None}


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
    return [integers(table[field]) for field in fields]
