"""The map that link.exe and lld-link write with /MAP, and finding the one for a library."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from tfrepair.formats.linkmaps.foreign import foreign
from tfrepair.formats.linkmaps.text import map_text
from tfrepair.formats.pe import constants as c
from tfrepair.formats.pe.export_table import ExportTable
from tfrepair.formats.pe.file import PeFile
from tfrepair.formats.pe.imports import Dependency
from tfrepair.model.binary import Closeness, DebugMatch
from tfrepair.support import limits
from tfrepair.support.errors import InputError
from tfrepair.support.patterns import regex

_HEADER = regex(
    r"\s*\S.*\n\s*Timestamp is ([0-9a-f]{8}).*\s+Preferred load address is ([0-9a-f]{16})"
)
_GROUP = regex(r"^ ([0-9a-f]{4}):([0-9a-f]{8}) ([0-9a-f]{8})H (\S+)", re.MULTILINE)
# `f` marks a function, and `i` one that is inline. lld-link writes neither.
_SYMBOL = regex(
    r"^ (?!0000)([0-9a-f]{4}):([0-9a-f]{8}) +(\S+) +([0-9a-f]{16}) (f (?:i )?)? *(.*)", re.MULTILINE
)
_PUBLICS, _STATICS = "Publics by Value", "\n Static symbols"
_IMPORT_TABLE = regex(r"__imp_|__(?:NULL_)?IMPORT_DESCRIPTOR|\S*_NULL_THUNK_DATA$")


class Symbol(NamedTuple):
    address: int
    name: str
    source: str  # "library:object"
    static: bool
    inline: bool | None  # None if the map does not say


class Group(NamedTuple):
    """The input sections of one name, such as `.CRT$XCU`."""

    name: str
    start: int
    end: int


@dataclass(frozen=True)
class LinkMap:
    groups: list[Group]
    symbols: list[Symbol]  # what the library defines
    thunks: list[Symbol]  # the jumps that stand for imported functions

    def initialiser_places(self) -> list[int]:
        """The C runtime calls each pointer of `.CRT$XC*` that is not null, in order."""
        groups = (group for group in self.groups if group.name.startswith(".CRT$XC"))
        return sorted({p for group in groups for p in range(group.start, group.end - 7, 8)})

    def repeated_sources(self) -> set[str]:
        """An object file's functions stay together, so two runs are two files of one name."""
        aliases = Counter(symbol.address for symbol in self.symbols)
        repeated: set[str] = set()
        for group in self.groups:
            if group.name in (".text", ".text$mn"):
                runs = groupby(
                    symbol.source
                    for symbol in self.symbols
                    if group.start <= symbol.address < group.end and aliases[symbol.address] == 1
                )
                counts = Counter(source for source, _ in runs)
                repeated.update(source for source, count in counts.items() if count > 1)
        return repeated


def find_maps(
    pe: PeFile, dependencies: Sequence[Dependency], files: Sequence[Path]
) -> list[LinkMap]:
    """The different maps that fit. A repaired library still fits its own."""
    return judge_maps(pe, dependencies, files)[0]


def judge_maps(
    pe: PeFile, dependencies: Sequence[Dependency], files: Sequence[Path]
) -> tuple[list[LinkMap], tuple[DebugMatch, ...]]:
    """Return the different maps that fit, and the verdict on each file."""
    maps: list[LinkMap] = []
    matches = []
    for file in files:
        found = _read(file, pe, dependencies)
        if isinstance(found, LinkMap):
            maps += [] if found in maps else [found]
            found = DebugMatch(file, None, Closeness.SAME)
        matches.append(found)
    return maps, tuple(matches)


def _read(file: Path, pe: PeFile, dependencies: Sequence[Dependency]) -> LinkMap | DebugMatch:
    header = _HEADER.match(map_text(file, 2048))
    if not header:
        return foreign(file, "pe")
    # With /Brepro, lld-link writes a zero here and a hash in the library.
    if int(header[1], 16) not in (0, stamp := int(pe.header["TimeDateStamp"])):
        reason = f"its timestamp is {header[1]}, and the library's is {stamp:08x}"
        return DebugMatch(file, reason, Closeness.KIND)
    if int(header[2], 16) != pe.base:
        return DebugMatch(file, "it has another load address", Closeness.KIND)
    if file.stat().st_size > limits.LIBRARY_BYTES:
        raise InputError(f"the linker map {file} is over the limit of 4 GiB")
    text = map_text(file)
    publics, statics = text.find(_PUBLICS), text.find(_STATICS)
    if not 0 < publics < statics or not text.endswith("\n"):
        raise InputError(f"the linker map {file} is cut short")
    groups, symbols = _groups(pe, text[:publics]), _symbols(pe, text, publics, statics)
    if not groups or not symbols:
        return DebugMatch(file, "its sections are not the library's", Closeness.KIND)
    if not _fits(pe, dependencies, symbols):
        return DebugMatch(file, "its exports or imports lie elsewhere", Closeness.LAYOUT)
    if not int(header[1], 16) and not _fits_exactly(pe, groups, symbols):
        return DebugMatch(file, "its functions or variables lie elsewhere", Closeness.LAYOUT)
    imported = {item.name for dependency in dependencies for item in dependency.imports}
    imported &= {symbol.name.removeprefix("__imp_") for symbol in symbols if _is_slot(symbol)}
    return LinkMap(
        groups,
        [s for s in symbols if (s.static or s.name not in imported) and not _is_slot(s)],
        [s for s in symbols if not s.static and s.name in imported],
    )


def _is_slot(symbol: Symbol) -> bool:
    """A linker also makes an `__imp_` pointer for a definition that was declared dllimport."""
    return bool(_IMPORT_TABLE.match(symbol.name)) and symbol.source.lower()[-4:] != ".obj"


def _groups(pe: PeFile, text: str) -> list[Group] | None:
    groups = []
    for number, offset, size, name in _GROUP.findall(text):
        if not 0 < int(number, 16) <= len(pe.sections):
            return None
        section = pe.sections[int(number, 16) - 1]
        start = section.start + int(offset, 16)
        groups.append(Group(name, start, start + int(size, 16)))
        if groups[-1].end > section.end:
            return None
    return groups


def _symbols(pe: PeFile, text: str, publics: int, statics: int) -> list[Symbol] | None:
    symbols = []
    for line in _SYMBOL.finditer(text, publics):
        number, offset, name, absolute, flags, source = line.groups()
        address = int(absolute, 16) - pe.base
        if int(number, 16) > len(pe.sections):
            continue  # lld-link numbers absolute symbols past the last section
        section = pe.sections[int(number, 16) - 1]
        if address != section.start + int(offset, 16) or address > section.end:
            return None
        inline = "i" in flags if flags else None
        symbols.append(Symbol(address, name, source.strip(), line.start() > statics, inline))
        limits.check_symbols(len(symbols), "linker map's symbols")
    return sorted(symbols, key=lambda symbol: symbol[:2])


def _fits(pe: PeFile, dependencies: Sequence[Dependency], symbols: list[Symbol]) -> bool:
    """Libraries of one build can share a timestamp, but not where each import and export lies."""
    public = {symbol.name: symbol.address for symbol in symbols if not symbol.static}
    starts = {symbol.address for symbol in symbols}
    exported = ExportTable(pe).defined
    if any(public.get(name, at) != at or at not in starts for name, at in exported.items()):
        return False
    added = [range(s.start, s.end) for s in pe.sections if s.name == c.DATA_SECTION]
    return all(
        public.get("__imp_" + item.name, item.slot) == item.slot
        for dependency in dependencies
        for item in dependency.imports
        if not any(item.slot in span for span in added)
    )


def _fits_exactly(pe: PeFile, groups: list[Group], symbols: list[Symbol]) -> bool:
    """Without a timestamp, the variables must end, and every function start, where the map says."""
    address, size = pe.directory(c.IMAGE_DIRECTORY_ENTRY_EXCEPTION)
    functions = pe.table(c.DWORD, address, size // 12 * 3, "the function table")[::3].tolist()
    ends = {group.end for group in groups}
    variables = (s for s in pe.sections if s.is_writable and s.name != c.DATA_SECTION)
    return {s.address for s in symbols}.issuperset(functions) and all(
        section.end in ends for section in variables
    )
