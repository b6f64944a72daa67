"""The import tables, those of libraries that are loaded on first use included."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from tfrepair.formats.pe import constants as c
from tfrepair.formats.pe.file import PeFile, damaged
from tfrepair.support import limits

_DESCRIPTOR = struct.Struct("<5I")
_DELAY_DESCRIPTOR = struct.Struct("<8I")
_LONGEST_PATH = 260


class Import(NamedTuple):
    slot: int  # in the import address table
    name: str  # "#7" for an ordinal
    lookup: int  # its entry in the lookup table: an ordinal, or the address of a hint and name


class Dependency(NamedTuple):
    library: str  # as the file spells it
    imports: list[Import]
    delayed: int | None = None  # the address of its name field, if it is loaded on first use

    @property
    def key(self) -> str:
        """Windows compares file names without regard to case."""
        return self.library.lower()


def read_imports(pe: PeFile) -> list[Dependency]:
    dependencies = []
    slots: set[int] = set()
    for name, lookups, first, delayed in _descriptors(pe):
        library = pe.string(name, "a dependency's name")
        if not 0 < len(library) < _LONGEST_PATH or not library.isprintable():
            raise damaged("a dependency has an impossible name")
        imports = []
        for index in count():
            (lookup,) = pe.unpack("<Q", lookups + 8 * index, "an import table")
            if not lookup:
                break
            slot = first + 8 * index
            if slot in slots or not pe.section(slot):
                raise damaged("an import has no slot of its own")
            slots.add(slot)
            limits.check_symbols(len(slots), "imports")
            imports.append(Import(slot, _name(pe, lookup), lookup))
        dependencies.append(Dependency(library, imports, delayed))
    return dependencies


def _name(pe: PeFile, lookup: int) -> str:
    if lookup & c.IMAGE_ORDINAL_FLAG64:
        return f"#{lookup & 0xFFFF}"
    if name := pe.string(lookup + 2, "an import's name"):
        return name
    raise damaged("an import has no name")


def _descriptors(pe: PeFile) -> Iterator[tuple[int, int, int, int | None]]:
    """Each library's name, lookup table and first slot. A row of zeros ends the list."""
    address, _ = pe.directory(c.IMAGE_DIRECTORY_ENTRY_IMPORT)
    while address:
        lookups, _, _, name, slots = pe.unpack(_DESCRIPTOR.format, address, "the import directory")
        if not (lookups or name or slots):
            break
        if not (name and slots):
            raise damaged("an import descriptor is incomplete")
        yield name, lookups or slots, slots, None
        address += _DESCRIPTOR.size
    address, _ = pe.directory(c.IMAGE_DIRECTORY_ENTRY_DELAY_IMPORT)
    while address:
        _, name, _, slots, lookups, *_ = pe.unpack(
            _DELAY_DESCRIPTOR.format, address, "the delay-load directory"
        )
        if not name:
            break
        yield name, lookups, slots, address + 4
        address += _DELAY_DESCRIPTOR.size


def providers(dependencies: Sequence[Dependency]) -> dict[str, list[str]]:
    """The libraries that each name is asked of. An ordinal's name is `library#7`."""
    found: dict[str, list[str]] = {}
    for dependency in dependencies:
        for item in dependency.imports:
            name = dependency.key + item.name if item.name.startswith("#") else item.name
            found.setdefault(name, []).append(dependency.key)
    return found


def pack_directory(rows: Sequence[tuple[int, int, int]]) -> bytes:
    """From each descriptor's lookup table, name and first slot."""
    packed = (_DESCRIPTOR.pack(lookups, 0, 0, name, slots) for lookups, name, slots in rows)
    return b"".join(packed) + bytes(_DESCRIPTOR.size)
