"""What a linker map adds to an ELF library's own symbols."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfrepair.formats.debug_files import targets_of
from tfrepair.formats.described import Contribution, Described
from tfrepair.formats.elf import map_fit
from tfrepair.formats.elf.dynamic import Dynamic
from tfrepair.formats.elf.map_symbols import make_table
from tfrepair.formats.elf.symbols import Symbols
from tfrepair.formats.image import THREAD_LOCAL
from tfrepair.formats.linkmaps import open_map
from tfrepair.formats.linkmaps.choice import Fitting, joined, only
from tfrepair.formats.linkmaps.foreign import foreign
from tfrepair.formats.linkmaps.records import Piece, is_optimiser_output
from tfrepair.model.binary import Closeness, DebugMatch


def with_maps(
    described: Described[Symbols], dynamic: Dynamic, paths: list[Path], files: Sequence[Path]
) -> Described[Symbols]:
    """Add what the map that fits says, and the verdict on each of `paths`, which are not ELF."""
    verdicts, maps = {}, []
    for path in paths:
        if (link_map := open_map(path)) and link_map.format == "elf":
            maps.append(link_map)
        else:
            verdicts[path] = foreign(path, "elf")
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
            with_several_initialisers=frozenset(
                p.unit for p in pieces if p.name == ".init_array" and p.size - p.slack > 8
            ),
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
