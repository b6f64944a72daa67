"""Finding what names an ELF library's hidden symbols."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tfrepair.formats import mapped
from tfrepair.formats.debug_files import head_of
from tfrepair.formats.described import Described
from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.dynamic import Dynamic
from tfrepair.formats.elf.file import ElfFile, damaged
from tfrepair.formats.elf.functions import leaves_functions_out
from tfrepair.formats.elf.strings import Strings
from tfrepair.formats.elf.symbols import Symbols
from tfrepair.model.binary import Closeness, DebugMatch
from tfrepair.support import limits
from tfrepair.support.errors import naming
from tfrepair.symbols.components import INSTANCE_SUFFIXES, REGISTERED_PREFIXES
from tfrepair.symbols.packed import Bytes, Offsets, quick_keys
from tfrepair.symbols.sieve import sift


def describe(
    elf: ElfFile, debug_files: Sequence[Path], sieve: Bytes | None = None
) -> Described[Symbols]:
    """Return what the library's own table and the files that belong to it say.

    With a `sieve`, the tables keep only the local symbols that can matter to a diagnosis. Raises
    InputError for a damaged file, and if two different maps fit.
    """
    dynamic, own = Dynamic(elf), _symtab(elf)
    partial = bool(own and leaves_functions_out(dynamic, own))
    symbols, remnant = (None, own) if partial else (own, None)
    matches, others = [], []
    for path in debug_files:
        if head_of(path).startswith(c.IDENT):
            match, found = _debug_file(dynamic, path, wanted=symbols is None)
            if match.reason:
                remnant = remnant or found
            else:
                symbols = symbols or found
            matches.append(match)
        else:
            others.append(path)
    described = Described(symbols, partial=partial, remnant=remnant, matches=tuple(matches))
    if others:
        # The readers of maps are slow to import, and few runs have a map.
        from tfrepair.formats.elf.maps import with_maps

        described = with_maps(described, dynamic, others, debug_files)
    if described.symbols:
        return replace(described, symbols=_sifted(elf, described.symbols, sieve), remnant=None)
    return replace(described, remnant=remnant and _sifted(elf, remnant, sieve))


def _debug_file(dynamic: Dynamic, path: Path, *, wanted: bool) -> tuple[DebugMatch, Symbols | None]:
    """Return the verdict on another ELF file, and its symbols if `wanted` and of this build."""
    with naming(f"--debug-file {path}"), mapped(path) as data:
        debug, identity = ElfFile(data, loadable=False), dynamic.elf.build_id
        if not identity or debug.build_id != identity:
            reason = f"its build id is {debug.build_id}, and the library's is {identity}"
            if not identity or not debug.build_id:
                lacking = "it" if identity else "the library"
                reason = f"{lacking} has no build id to match by; link with -Wl,--build-id"
            return DebugMatch(path, reason, Closeness.KIND), None
        if not wanted:
            return DebugMatch(path, None, Closeness.SAME), None
        if not (found := _symtab(debug)):
            return DebugMatch(path, "it is stripped too", Closeness.SAME), None
        partial = leaves_functions_out(dynamic, found)
    lack = "its symbol table leaves functions out, as after -Wl,-x or strip -x" if partial else None
    return DebugMatch(path, lack, Closeness.SAME), found


def _symtab(elf: ElfFile) -> Symbols | None:
    section = elf.section(c.SHT_SYMTAB)
    if section is None:
        return None
    if section.link >= len(elf.sections) or elf.sections[section.link].type != c.SHT_STRTAB:
        raise damaged("its symbol table has no string table")
    count = limits.check_symbols(section.size // c.Sym.itemsize)
    entries = elf.table(c.Sym, section.offset, count, "the symbol table")
    names = elf.sections[section.link]
    return Symbols(entries, Strings(elf, names.offset, names.size))


def _sifted(elf: ElfFile, symbols: Symbols, sieve: Bytes | None) -> Symbols:
    if sieve is None:
        return symbols
    return Symbols(symbols.entries.take(_telling(elf, symbols, sieve)), symbols.strings)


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
