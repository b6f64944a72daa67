"""A Mach-O library as the relinker's `Image`.

Unlike ELF's, its symbols have no size, and it says which object file a symbol came from only if
it was built with debug information. `attribution` makes up for both.
"""

from __future__ import annotations

import struct
from bisect import bisect_left
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfrepair.formats import Data
from tfrepair.formats.definitions import Definition, Definitions
from tfrepair.formats.image import Pointer, Spans
from tfrepair.formats.macho import constants as c
from tfrepair.formats.macho.debug import describe
from tfrepair.formats.macho.encoding import MASK, damaged
from tfrepair.formats.macho.file import MachOFile, Section
from tfrepair.formats.macho.linkage import Linkage
from tfrepair.formats.macho.symbols import Symbols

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
_NOPS = {"x86_64": b"\x90", "aarch64": b"\0"}


def image(data: Data, arch: str, debug_files: Sequence[Path]) -> MachOImage:
    linkage = Linkage(MachOFile(data, arch))
    return MachOImage(linkage, describe(linkage.macho, linkage.symbols, debug_files).symbols)


class MachOImage:
    exact_adr = True

    def __init__(self, linkage: Linkage, full: Symbols | None) -> None:
        macho, fixups = linkage.macho, linkage.fixups
        self.linkage, self.macho, self.arch = linkage, macho, macho.arch
        self.stripped = full is None
        self._memory = [(s.vmaddr, bytearray(macho.content(s))) for s in macho.segments[:-1]]
        self._blank_data_in_code()
        self._code, self._state = Spans(macho.code_spans), Spans(macho.state_spans)
        self._slots = Spans((section.addr, section.end) for section in macho.typed(*_SLOTS))
        self._places = sorted(set(fixups.rebases).union(*fixups.tables))

        symbols = full or linkage.symbols
        objects = symbols.pick(symbols.entries["type"] == c.N_OSO)
        self.optimised_whole = any(name.endswith(("lto.o", "ld-temp.o")) for name in objects)
        self.debug_map = _debug_map(symbols)
        self.definitions = _definitions(symbols, self.debug_map)
        # Where the symbols lie that only their own object file can name.
        self.private: set[int] = set(symbols.entries["value"][symbols.private].tolist())
        self.copy_units: frozenset[int] = frozenset()
        self.boundaries = [edge for s in macho.sections for edge in (s.addr, s.end)]
        self.boundaries += macho.function_starts()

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

    def is_code(self, address: int) -> bool:
        return address in self._code

    def is_state(self, address: int) -> bool:
        return address in self._state

    def is_slot(self, address: int) -> bool:
        return address in self._slots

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


def _debug_map(symbols: Symbols) -> dict[tuple[int, str], int]:
    """The object file of each function and static. An N_OSO entry names one; its symbols follow."""
    kinds = symbols.entries["type"]
    mapped = np.isin(kinds, (c.N_FUN, c.N_STSYM)) & (symbols.entries["sect"] != 0)
    keys = zip(symbols.entries["value"][mapped].tolist(), symbols.pick(mapped), strict=True)
    return dict(zip(keys, np.cumsum(kinds == c.N_OSO)[mapped].tolist(), strict=True))


def _definitions(symbols: Symbols, units: dict[tuple[int, str], int]) -> Definitions:
    defined = symbols.defined
    addresses = symbols.entries["value"][defined].tolist()
    rows = zip(addresses, symbols.pick(defined), symbols.private[defined], strict=True)
    return Definitions.of(
        Definition(address, 0, name, units.get((address, name), 0) if private else 0)
        for address, name, private in rows
    )
