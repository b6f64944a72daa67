"""A Mach-O library as the proof's `Image`.

Unlike ELF's, its symbols have no size, and it says which object file a symbol came from only if
it was built with debug information or comes with a linker map.
"""

from __future__ import annotations

import struct
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import compress
from pathlib import Path

import numpy as np

from tfrepair.formats import Data
from tfrepair.formats.definitions import Definition, Definitions
from tfrepair.formats.described import Contributions, Described
from tfrepair.formats.image import OPTIMISED_WHOLE, Image, Obstacle, Pointer
from tfrepair.formats.macho import constants as c
from tfrepair.formats.macho.debug import describe
from tfrepair.formats.macho.encoding import MASK, damaged
from tfrepair.formats.macho.file import MachOFile, Section
from tfrepair.formats.macho.linkage import Linkage
from tfrepair.formats.macho.symbols import Symbols
from tfrepair.formats.spans import Column, Spans, column
from tfrepair.isa.machines import MACHINES
from tfrepair.symbols.names import has_internal_linkage, is_cxx

# A pointer's top byte can carry a tag, as in the name of a type that is not unique.
ADDRESS_BITS = MASK >> 8
INITIALISERS = (c.S_MOD_INIT_FUNC_POINTERS, c.S_INIT_FUNC_OFFSETS)
_SLOTS = (
    c.S_NON_LAZY_SYMBOL_POINTERS,
    c.S_LAZY_SYMBOL_POINTERS,
    c.S_THREAD_LOCAL_VARIABLE_POINTERS,
)
# Sections that dyld or a language's runtime reads, though no code of the library refers to them.
_READ_FROM_OUTSIDE = ("__objc_", "__swift", "__interpose")
_LTO_OBJECTS = ("lto.o", "ld-temp.o")
_LONGEST_NAME = 1 << 14
_NOPS = {"x86_64": b"\x90", "aarch64": b"\0"}


def image(data: Data, arch: str, debug_files: Sequence[Path]) -> MachOImage:
    linkage = Linkage(MachOFile(data, arch))
    return MachOImage(linkage, describe(linkage.macho, linkage.symbols, debug_files))


class MachOImage(Image):
    exact_adr = True
    share_at_source = "link libtensorflow_framework instead of the copy"
    unit_advice = "link with -Wl,-map,FILE and pass that map with --debug-file"

    def __init__(self, linkage: Linkage, described: Described[Symbols]) -> None:
        macho, fixups = linkage.macho, linkage.fixups
        self.linkage, self.macho, self.arch = linkage, macho, macho.arch
        self.stripped = described.lack("after strip -x")
        self._memory = [(s.vmaddr, bytearray(macho.content(s))) for s in macho.segments[:-1]]
        self._blank_data_in_code()
        self.code, self._state = Spans(macho.code_spans), Spans(macho.state_spans)
        self.slots = Spans((section.addr, section.end) for section in macho.typed(*_SLOTS))
        self.stubs = Spans((s.addr, s.end) for s in macho.typed(c.S_SYMBOL_STUBS))
        self._places = sorted(set(fixups.rebases).union(*fixups.tables))

        symbols = described.symbols or linkage.symbols
        self._units = Contributions(described.contributions)
        self._private = set(compress(symbols.names, symbols.private.tolist()))
        self._from_map = described.from_map
        self.definitions = self._definitions(symbols)
        self.whole_units = frozenset(self.definitions.units.tolist()) - {0}
        self.sections = [range(section.addr, section.end) for section in macho.sections]
        self.function_starts = macho.function_starts()
        self.boundaries = [edge for s in macho.sections for edge in (s.addr, s.end)]
        # A map that gives no size vouches only for a definition's first byte.
        starts = set(self.definitions.addresses)
        self.boundaries += [edge for edge in self._units.edges if edge - 1 not in starts]
        self.boundaries += self.function_starts
        # An object file that was stripped of its functions' names has none for its statics either.
        self.names_variables = starts.issuperset(self.function_starts)
        objects = symbols.pick(symbols.entries["type"] == c.N_OSO)
        whole = described.optimised_whole or any(name.endswith(_LTO_OBJECTS) for name in objects)
        self.obstacle = OPTIMISED_WHOLE if whole else self._strange_stub()

        self.routines = self._routines(macho.typed(*INITIALISERS))
        self.routines |= self._routines(macho.typed(c.S_MOD_TERM_FUNC_POINTERS))
        self.entry_points = [command.fields("<Q")[0] for command in macho.find(c.LC_ROUTINES_64)]
        self.entry_points += [macho.base + main.fields("<Q")[0] for main in macho.find(c.LC_MAIN)]
        for section in macho.sections:
            if (
                section.name.startswith(_READ_FROM_OUTSIDE)
                or section.type == c.S_THREAD_LOCAL_REGULAR
            ):
                self.entry_points += [p.place for p in self.pointers(section.addr, section.end)]
        self._add_caught_types()

    def _definitions(self, symbols: Symbols) -> Definitions:
        addresses = symbols.entries["value"][symbols.defined].tolist()
        names = symbols.pick(symbols.defined)
        if self._units.units:
            units = self._units.at_each(column(addresses)).tolist()
        else:
            units = _debug_map(symbols, addresses, names)
        # A type's name is a string, so its end is known.
        sizes = (
            self.read(address, _LONGEST_NAME).find(b"\0") + 1 if name.startswith("_ZTS") else 0
            for address, name in zip(addresses, names, strict=True)
        )
        return Definitions.of(map(Definition, addresses, sizes, names, units))

    def _strange_stub(self) -> Obstacle | None:
        """A call through a stub that is not understood would pass for a call to nameless code."""
        for section in self.macho.typed(c.S_SYMBOL_STUBS):
            for address in range(section.addr, section.end, max(section.stub_size, 4)):
                slot = MACHINES[self.arch].stub_slot(self, address)
                if slot is None or not self.is_slot(slot):
                    return Obstacle(
                        f"its stub at {address:#x} is of a kind that no known linker writes", ""
                    )
        return None

    def is_internal(self, address: int, name: str) -> bool:
        return has_internal_linkage(name) if self._from_map else name in self._private

    def may_be_internal(self, address: int, name: str) -> bool:
        unmangled = self._from_map and not is_cxx(name) and name not in self.linkage.addresses
        return self.is_internal(address, name) or unmangled

    def unit_at(self, address: int) -> int:
        return self._units.at(address)

    def is_default_visibility(self, name: str) -> bool:
        return name in self.linkage.addresses

    def exports(self) -> Iterable[tuple[str, int]]:
        return self.linkage.addresses.items()

    def pointer_table(self) -> tuple[Column, Column]:
        inside = [p for p in map(self._pointer, self._places) if p.address is not None]
        return column(p.place for p in inside), column(p.address or 0 for p in inside)

    def _blank_data_in_code(self) -> None:
        """x86_64 keeps its jump tables inside functions, where they would decode as anything."""
        table = self.macho.table("data-in-code table")
        for offset, size, _ in struct.iter_unpack("<IHH", table[: len(table) // 8 * 8]):
            text = next(content for start, content in self._memory if start == self.macho.base)
            if offset + size > len(text):
                raise damaged("its data-in-code table leads outside __TEXT")
            text[offset : offset + size] = _NOPS[self.arch] * size

    def _add_caught_types(self) -> None:
        """Exception tables reach type information through slots that no code names."""
        types = {d.address for d in self.definitions if d.name.startswith("_ZTI")}
        for section in self.macho.typed(*_SLOTS):
            for pointer in self.pointers(section.addr, section.end):
                if pointer.address in types:
                    self.boundaries += (pointer.place, pointer.place + 8)
                    self.entry_points.append(pointer.place)

    def read(self, address: int, size: int) -> bytes:
        for start, content in self._memory:
            if start <= address < start + len(content):
                return bytes(content[address - start : address - start + size])
        return b""

    def is_state(self, address: int) -> bool:
        return address in self._state

    def is_slot(self, address: int) -> bool:
        return address in self.slots

    def pointers(self, start: int, end: int) -> list[Pointer]:
        places = self._places[bisect_left(self._places, start) : bisect_left(self._places, end)]
        return list(map(self._pointer, places))

    def _pointer(self, place: int) -> Pointer:
        linkage = self.linkage
        bind = linkage.fixups.bind_at(place)
        if bind is None:
            return Pointer(place, None, linkage.fixups.rebases[place] & ADDRESS_BITS)
        if not linkage.is_own(bind):
            return Pointer(place, bind.name, None)
        return Pointer(place, bind.name, linkage.addresses[bind.name] + bind.addend & ADDRESS_BITS)

    def _routines(self, sections: list[Section]) -> dict[int, int]:
        found = {}
        for section in sections:
            if section.type == c.S_INIT_FUNC_OFFSETS:
                offsets = struct.iter_unpack("<I", self.read(section.addr, section.size // 4 * 4))
                for index, (offset,) in enumerate(offsets):
                    found[section.addr + 4 * index] = self.macho.base + offset
            else:
                pointers = self.pointers(section.addr, section.end)
                found |= {p.place: p.address for p in pointers if p.address is not None}
        return found


def _debug_map(symbols: Symbols, addresses: list[int], names: list[str]) -> list[int]:
    """The object file of each of these definitions, or 0. An N_OSO entry names one, and its symbols
    follow: functions and statics with their addresses, and global variables by name alone."""
    kinds = symbols.entries["type"]
    units = np.cumsum(kinds == c.N_OSO)
    placed = np.isin(kinds, (c.N_FUN, c.N_STSYM)) & (symbols.entries["sect"] != 0)
    keys = zip(symbols.entries["value"][placed].tolist(), symbols.pick(placed), strict=True)
    by_place = dict(zip(keys, units[placed].tolist(), strict=True))
    by_name = dict(
        zip(symbols.pick(kinds == c.N_GSYM), units[kinds == c.N_GSYM].tolist(), strict=True)
    )
    return [
        by_place.get(key) or by_name.get(key[1], 0) for key in zip(addresses, names, strict=True)
    ]
