"""Finding what names an ELF library's hidden symbols."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tfrepair.formats import mapped
from tfrepair.formats.debug_files import foreign, head_of, targets_of
from tfrepair.formats.described import Contribution, Described
from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf import map_fit
from tfrepair.formats.elf.dynamic import Dynamic
from tfrepair.formats.elf.file import ElfFile, damaged
from tfrepair.formats.elf.functions import leaves_functions_out
from tfrepair.formats.elf.map_symbols import make_table
from tfrepair.formats.elf.strings import Strings
from tfrepair.formats.elf.symbols import Symbols
from tfrepair.formats.image import THREAD_LOCAL
from tfrepair.formats.linkmaps import LinkMap, naming, open_map
from tfrepair.formats.linkmaps.choice import Fitting, joined, only
from tfrepair.formats.linkmaps.records import Piece, is_optimiser_output
from tfrepair.model.binary import Closeness, DebugMatch
from tfrepair.support import limits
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
    matches, maps = [], []
    for path in debug_files:
        if head_of(path).startswith(c.IDENT):
            match, found = _debug_file(dynamic, path, wanted=symbols is None)
            if match.reason:
                remnant = remnant or found
            else:
                symbols = symbols or found
            matches.append(match)
        elif (link_map := open_map(path)) and link_map.format == "elf":
            maps.append(link_map)
        else:
            matches.append(foreign(path, "elf"))
    described = Described(symbols, partial=partial, remnant=remnant, matches=tuple(matches))
    if maps:
        described = _with_map(described, dynamic, maps, debug_files)
    if described.symbols:
        return replace(described, symbols=_sifted(elf, described.symbols, sieve), remnant=None)
    return replace(described, remnant=remnant and _sifted(elf, remnant, sieve))


def _debug_file(dynamic: Dynamic, path: Path, *, wanted: bool) -> tuple[DebugMatch, Symbols | None]:
    """Return the verdict on another ELF file, and its symbols if `wanted` and of this build."""
    with naming(path), mapped(path) as data:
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


def _with_map(
    described: Described[Symbols], dynamic: Dynamic, maps: list[LinkMap], files: Sequence[Path]
) -> Described[Symbols]:
    """Add what the map that fits says, and the verdict on each map."""
    verdicts = {}
    fitting: list[Fitting] = []
    for link_map in maps:
        reason, closeness = map_fit.sections_misfit(dynamic.elf, link_map), Closeness.KIND
        if not reason:
            pieces, closeness = map_fit.placed_pieces(dynamic.elf, link_map), Closeness.LAYOUT
            if not (reason := map_fit.content_misfit(dynamic, described.symbols, pieces)):
                fitting.append((link_map, pieces))
        verdicts[link_map.path] = DebugMatch(link_map.path, reason, closeness)
    if chosen := only(fitting):
        link_map, pieces = chosen
        described = replace(
            described,
            contributions=joined(
                _contribution(piece) for piece in pieces if piece.size > piece.slack
            ),
            optimised_whole=any(map(is_optimiser_output, {piece.source for piece in pieces})),
        )
        if not described.symbols:
            made = make_table(dynamic, described.remnant, link_map, pieces, targets_of(files))
            if made.doubtful:
                reason = (
                    f"its names are demangled, and {min(made.doubtful, key=len)} may or may not be"
                    " a variable of TensorFlow's; link with -Wl,--no-demangle"
                )
                verdicts |= {m.path: DebugMatch(m.path, reason, Closeness.SAME) for m, _ in fitting}
            else:
                described = replace(
                    described, symbols=made.symbols, from_map=True, lists_statics=made.lists_statics
                )
    return replace(described, matches=(*described.matches, *verdicts.values()))


def _contribution(piece: Piece) -> Contribution:
    start = piece.address % THREAD_LOCAL
    end = start + piece.size - piece.slack
    return Contribution(start, end, piece.unit, piece.address >= THREAD_LOCAL)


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
