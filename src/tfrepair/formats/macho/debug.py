"""Finding what names a Mach-O library's hidden symbols."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tfrepair.formats import HEAD, mapped
from tfrepair.formats.debug_files import head_of
from tfrepair.formats.described import Described
from tfrepair.formats.linkmaps import open_map
from tfrepair.formats.linkmaps.choice import Fitting, joined, only
from tfrepair.formats.linkmaps.foreign import foreign
from tfrepair.formats.linkmaps.records import is_optimiser_output
from tfrepair.formats.macho import constants as c
from tfrepair.formats.macho import fat, map_fit
from tfrepair.formats.macho.file import MachOFile
from tfrepair.formats.macho.symbols import Symbols
from tfrepair.model.binary import Closeness, DebugMatch
from tfrepair.support.errors import naming


def describe(macho: MachOFile, own: Symbols, debug_files: Sequence[Path]) -> Described[Symbols]:
    """Return what the library's own table and the files that belong to it say.

    Raises InputError for a damaged file, and if two different maps fit.
    """
    symbols, matches, maps = None if own.stripped else own, [], []
    for path in debug_files:
        if head_of(path)[:4] in (c.MH_MAGIC_64, c.FAT_MAGIC, c.FAT_MAGIC_64):
            match, found = _unstripped(macho, path, wanted=symbols is None)
            symbols = symbols or found
            matches.append(match)
        elif (link_map := open_map(path)) and link_map.format == "macho":
            maps.append(link_map)
        else:
            matches.append(foreign(path, "macho"))
    fitting: list[Fitting] = []
    for link_map in maps:
        reason, closeness = map_fit.sections_misfit(macho, link_map), Closeness.KIND
        if not reason:
            pieces, closeness = map_fit.placed_pieces(macho, link_map), Closeness.LAYOUT
            if not (reason := map_fit.content_misfit(macho, symbols or own, pieces)):
                fitting.append((link_map, pieces))
        matches.append(DebugMatch(link_map.path, reason, closeness))
    partial = own.stripped and own.has_locals() and c.STRIPPED not in own.marks
    if not (chosen := only(fitting)):
        return Described(symbols, partial=partial, matches=tuple(matches))
    pieces = chosen[1]
    return Described(
        symbols or map_fit.make_table(macho, own, pieces),
        joined(map_fit.contributions(macho, pieces)),
        from_map=symbols is None,
        optimised_whole=any(map(is_optimiser_output, {piece.source for piece in pieces})),
        partial=partial,
        matches=tuple(matches),
    )


def _unstripped(macho: MachOFile, path: Path, *, wanted: bool) -> tuple[DebugMatch, Symbols | None]:
    """Return the verdict on another Mach-O file, and its symbols if they are `wanted` and serve."""
    if not (identity := macho.only(c.LC_UUID)):
        return DebugMatch(path, "the library has no UUID to match it by", Closeness.KIND), None
    with naming(f"--debug-file {path}"), mapped(path) as data:
        if macho.arch not in fat.architectures(bytes(data[:HEAD]), ""):
            reason = f"it is no library for {macho.arch} (a .dSYM does not serve)"
            return DebugMatch(path, reason, Closeness.KIND), None
        other = MachOFile(data, macho.arch)
        if other.only(c.LC_UUID) != identity:
            return DebugMatch(path, "it has another UUID", Closeness.KIND), None
        found = Symbols(other) if wanted else None
    if found and found.stripped:
        return DebugMatch(path, "it is stripped too", Closeness.SAME), None
    return DebugMatch(path, None, Closeness.SAME), found
