"""Finding what names a Mach-O library's hidden symbols."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tfrepair.formats import HEAD, mapped
from tfrepair.formats.described import Described
from tfrepair.formats.macho import constants as c
from tfrepair.formats.macho import fat
from tfrepair.formats.macho.file import MachOFile
from tfrepair.formats.macho.symbols import Symbols
from tfrepair.support.errors import InputError


def describe(macho: MachOFile, own: Symbols, debug_files: Sequence[Path]) -> Described[Symbols]:
    """Return what the library's own table and the files that belong to it say."""
    return Described(_full_table(macho, own, debug_files))


def _full_table(macho: MachOFile, own: Symbols, debug_files: Sequence[Path]) -> Symbols | None:
    """Its own symbols, or those of the same build from before it was stripped."""
    if not own.stripped:
        return own
    identity = macho.only(c.LC_UUID)
    for path in debug_files if identity else ():
        with mapped(path) as data:
            head = bytes(data[:HEAD])
            if head[:4] not in (c.MH_MAGIC_64, c.FAT_MAGIC, c.FAT_MAGIC_64):
                continue
            try:
                if macho.arch in fat.architectures(head, ""):
                    other = MachOFile(data, macho.arch)
                    if other.only(c.LC_UUID) == identity and not (found := Symbols(other)).stripped:
                        return found
            except InputError as error:
                raise InputError(f"--debug-file {path}: {error}") from None
    return None
