"""Finding what names an ELF library's hidden symbols."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfrepair.formats import mapped
from tfrepair.formats.described import Described
from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.file import ElfFile, damaged
from tfrepair.formats.elf.strings import Strings
from tfrepair.formats.elf.symbols import Symbols
from tfrepair.support import limits
from tfrepair.support.errors import InputError
from tfrepair.symbols.components import INSTANCE_SUFFIXES, REGISTERED_PREFIXES
from tfrepair.symbols.packed import Bytes, Offsets, quick_keys
from tfrepair.symbols.sieve import sift


def describe(
    elf: ElfFile, debug_files: Sequence[Path], sieve: Bytes | None = None
) -> Described[Symbols]:
    """Return what the library's own table and the files that belong to it say."""
    return Described(_full_table(elf, debug_files, sieve))


def _full_table(
    elf: ElfFile, debug_files: Sequence[Path], sieve: Bytes | None = None
) -> Symbols | None:
    """The table that names hidden symbols too: the file's own, or its debug file's."""
    if symbols := _symtab(elf, sieve):
        return symbols
    for path in debug_files:
        with mapped(path) as data:
            if data[: len(c.IDENT)] != c.IDENT:
                continue
            try:
                debug = ElfFile(data, loadable=False)
                if elf.build_id and debug.build_id == elf.build_id:
                    return _symtab(debug, sieve)
            except InputError as error:
                raise InputError(f"--debug-file {path}: {error}") from None
    return None


def _symtab(elf: ElfFile, sieve: Bytes | None) -> Symbols | None:
    section = elf.section(c.SHT_SYMTAB)
    if section is None:
        return None
    if section.link >= len(elf.sections) or elf.sections[section.link].type != c.SHT_STRTAB:
        raise damaged("its symbol table has no string table")
    count = limits.check_symbols(section.size // c.Sym.itemsize)
    entries = elf.table(c.Sym, section.offset, count, "the symbol table")
    local_code = entries["info"] == (c.STB_LOCAL << 4 | c.STT_FUNC)
    if not local_code.any():
        return None  # `strip -x` keeps the table and drops what we need of it
    strings = Strings(elf, elf.sections[section.link].offset, elf.sections[section.link].size)
    symbols = Symbols(entries, strings)
    return (
        symbols if sieve is None else Symbols(entries.take(_telling(elf, symbols, sieve)), strings)
    )


def _telling(elf: ElfFile, symbols: Symbols, sieve: Bytes) -> Offsets:
    """The rows of the local symbols that can matter: a large library has 400,000 that cannot."""
    strings, rows = symbols.strings, np.flatnonzero(symbols.binding == c.STB_LOCAL)
    starts = symbols.entries["name"][rows].astype(np.intp)
    ends = strings.ends(starts)
    wanted = sift(sieve, quick_keys(strings.raw, starts, ends)) | symbols.state(elf)[rows]
    data = np.flatnonzero(symbols.data[rows])
    for prefix in REGISTERED_PREFIXES:
        wanted[data] |= strings.starting(starts[data], prefix)
    for suffix in INSTANCE_SUFFIXES:
        wanted[data] |= strings.starting(ends[data] - len(suffix), suffix)
    return rows.compress(wanted)
