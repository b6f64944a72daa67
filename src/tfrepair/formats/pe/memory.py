"""A PE library and its linker map as the proof's `Image`."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from tfrepair.formats import Data
from tfrepair.formats.definitions import Definition, Definitions
from tfrepair.formats.image import Holds, Image, Pointer
from tfrepair.formats.pe import code
from tfrepair.formats.pe import constants as c
from tfrepair.formats.pe.export_table import ExportTable
from tfrepair.formats.pe.file import PeFile
from tfrepair.formats.pe.imports import Dependency, read_imports
from tfrepair.formats.pe.linkmap import LinkMap, Symbol, find_maps
from tfrepair.formats.pe.obstacles import lists_static_variables, obstacle
from tfrepair.formats.pe.unwind import FunctionTable, thrown_places
from tfrepair.formats.spans import Column, Spans, column
from tfrepair.support.errors import UnsafeRepair
from tfrepair.support.patterns import regex
from tfrepair.symbols import msvc

_THROW_INFO = regex(r"_TI[CVU]*\d")
_COMPANION = regex(r"\$|\?(?:dtor|catch|fin|filt)\$")
_BY_OFFSET = "the code at {:#x} reaches {{}} by a fixed offset"


def image(data: Data, arch: str, debug_files: Sequence[Path]) -> PeImage:
    pe = PeFile(data)
    dependencies = read_imports(pe)
    maps = find_maps(pe, dependencies, debug_files)
    if not maps:
        fitting = "no --debug-file is its linker map" if debug_files else "it has no symbols"
        raise UnsafeRepair(
            f"{fitting}, so the references to its copy cannot be found",
            "link with /MAP /INCREMENTAL:NO and pass the map of that very build with"
            " --debug-file, or link TensorFlow's import library instead of the copy's objects",
        )
    if len(maps) > 1:
        raise UnsafeRepair("two different linker maps fit it", "pass only its own")
    return PeImage(pe, dependencies, maps[0])


class PeImage(Image):
    arch = "x86_64"
    share_at_source = "link TensorFlow's import library instead of the copy's objects"
    unit_advice = "give the wheel's object files names of their own"
    completes_pointers = windows = True

    def __init__(self, pe: PeFile, dependencies: Sequence[Dependency], link_map: LinkMap) -> None:
        self.pe = pe
        self.symbols_at: dict[int, list[Symbol]] = defaultdict(list)
        for symbol in (*link_map.symbols, *link_map.thunks):
            self.symbols_at[symbol.address].append(symbol)
        self._starts = sorted(self.symbols_at)
        self._functions = FunctionTable(pe, self._names_at)
        self._slots = {item.slot: item.name for d in dependencies for item in d.imports}
        self.slots = Spans((slot, slot + 8) for slot in self._slots)
        self.thread_data, self.early_code = _thread_storage(pe)
        self.code = Spans((s.start, s.end) for s in pe.sections if s.is_code)
        self.sections = [range(section.start, section.end) for section in pe.sections]

        symbols = [s for s in link_map.symbols if not self._functions.is_inside(s.address)]
        sources = sorted({symbol.source for symbol in symbols} - link_map.repeated_sources())
        units = {source: unit for unit, source in enumerate(sources, 1)}
        self.whole_units = frozenset(units.values())
        self.definitions = Definitions.of(
            Definition(s.address, 0, s.name, 0 if _is_companion(s) else units.get(s.source, 0))
            for s in symbols
        )
        # Only link.exe marks inline functions, so in lld-link's maps only variables prove a copy.
        self.maybe_inline = frozenset(
            s.name
            for s in symbols
            if (msvc.is_from_header(s.name) if self.is_state(s.address) else s.inline is not False)
        )
        self.boundaries = self._functions.boundaries() + [s.address for s in link_map.thunks]
        self.boundaries += [edge for s in pe.sections for edge in (s.start, s.end)]
        self.boundaries += [edge for g in link_map.groups for edge in (g.start, g.end)]
        self.boundaries += self._slots
        groups = sorted((group.start, group.end) for group in link_map.groups)
        self.padding = Spans((end, start) for (_, end), (start, _) in pairwise(groups))
        self._edges = sorted({*self.boundaries, *self.definitions.addresses})

        # The C runtime walks these tables, and the proof decides which entries stay live.
        self.routines = {
            place: address
            for place in link_map.initialiser_places()
            if (address := pe.pointer(place)) is not None
        }
        self._places = sorted({*pe.relocations, *self._slots}.difference(self.routines))
        self.entry_points = [*self.early_code, *ExportTable(pe).nameless]
        self.entry_points += filter(None, [int(pe.header["AddressOfEntryPoint"])])
        self.entry_points += [
            place
            for group in link_map.groups
            if group.name.startswith((".CRT$", ".rtc$"))
            for place in self._places_in(group.start, group.end)
        ]

        self.names_variables = lists_static_variables(pe, link_map)
        self.obstacle = obstacle(pe, dependencies, link_map, self.routines.values())
        self._code_ends: dict[int, int] = {}

    def _names_at(self, address: int) -> list[str]:
        return [symbol.name for symbol in self.symbols_at.get(address, ())]

    def is_internal(self, address: int, name: str) -> bool:
        return any(s.static and s.name == name for s in self.symbols_at.get(address, ()))

    def exports(self) -> Iterable[tuple[str, int]]:
        return ExportTable(self.pe).defined.items()

    def pointer_table(self) -> tuple[Column, Column]:
        places = [place for place in self._places if place not in self._slots]
        return column(places), column(self.pe.pointer(place) or 0 for place in places)

    def read(self, address: int, size: int) -> bytes:
        """A function is read only up to its jump tables, and such a table not at all."""
        index = bisect_left(self._edges, address + 1)
        whole = index < len(self._edges) and self._edges[index] == address + size
        if whole and self.is_code(address):
            if address not in self._code_ends:
                self._code_ends[address], tables = code.jump_tables(
                    self.pe, address, address + size
                )
                self._code_ends |= {table: table for table in tables}
            size = self._code_ends[address] - address
        return self.pe.read(address, size)

    def is_state(self, address: int) -> bool:
        if not self.pe.is_writable(address):
            return address in self.thread_data
        index = bisect_left(self._starts, address + 1)
        names = self._names_at(self._starts[index - 1]) if index else []
        return address not in self._slots and not any(map(msvc.is_type_information, names))

    def is_slot(self, address: int) -> bool:
        return address in self._slots

    def _places_in(self, start: int, end: int) -> list[int]:
        return self._places[bisect_left(self._places, start) : bisect_left(self._places, end)]

    def pointers(self, start: int, end: int) -> list[Pointer]:
        """With those that the loader fills in come the offsets that lead to code or variables."""
        found = [
            Pointer(place, self._slots[place], None)
            if place in self._slots
            else Pointer(place, None, self.pe.pointer(place), fixed=self._fixed(place))
            for place in self._places_in(start, end)
        ]
        if self.is_code(start):
            fields = self._functions.places(start, end)
            found += self._offsets(self.read(start, end - start), start)
        elif any(map(_THROW_INFO.match, self._names_at(start))):
            fields = thrown_places(self.pe, start)
        else:
            return found
        for place in fields:
            (address,) = self.pe.unpack("<I", place, "an exception table")
            if self.is_code(address):
                found.append(Pointer(place, None, address, Holds.CODE_OFFSET))
        return found

    def _fixed(self, place: int) -> str:
        if place in self.thread_data:
            return "a thread-local variable starts as a pointer to {}"
        return _BY_OFFSET.format(place) if self.is_code(place) else ""

    def _offsets(self, instructions: bytes, start: int) -> Iterator[Pointer]:
        for site, address in code.image_offsets(instructions, start):
            if self.pe.section(address) and not self.is_code(address):
                yield Pointer(site, None, address, Holds.INDEX_BASE, _BY_OFFSET.format(site))
        for site, offset in code.thread_offsets(instructions, start):
            if 0 < offset < len(self.thread_data):
                yield Pointer(site, None, self.thread_data[offset], fixed=_BY_OFFSET.format(site))


def _is_companion(symbol: Symbol) -> bool:
    """Funclets and their tables are static, but go with a function that any file may define."""
    return symbol.static and bool(_COMPANION.match(symbol.name))


def _thread_storage(pe: PeFile) -> tuple[range, list[int]]:
    """The data that each thread starts with, and the callbacks that run before the entry point."""
    directory, _ = pe.directory(c.IMAGE_DIRECTORY_ENTRY_TLS)
    if not directory:
        return range(0), []
    start, end, place = (pe.pointer(directory + field) or 0 for field in (0, 8, 24))
    callbacks = []
    while place and (callback := pe.pointer(place)) is not None:
        callbacks.append(callback)
        place += 8
    return range(start, min(end, int(pe.header["SizeOfImage"]))), callbacks
