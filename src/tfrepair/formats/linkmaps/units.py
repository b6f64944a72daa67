"""Which object file each piece of an ELF map came from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from tfrepair.formats.linkmaps.records import Output, Piece, is_optimiser_output
from tfrepair.support.patterns import regex

# GNU ld lists the tables that it makes under the name of the first object file.
_TABLES = regex(
    r"\.(?:i?plt|i?got|dyn(?:amic|sym|str)$|rel[ar]\.|hash$|gnu\.(?:hash|version)|note|interp$"
    r"|eh_frame|sframe$)"
)
# Sections whose equal strings or constants are stored once for all files, and linkers' stubs.
_SHARED = regex(r"\.(?:str\d+\.\d+|cst\d+|stub|dynbss)$|^\.rodata\.(?:str|cst)\d")
_LINKER = ("<internal>", "linker stubs")
# An object file has at most one section of each of these names. lld lists each unwind entry.
_ONCE = regex(r"\.(?:text|data|bss|debug_abbrev|debug_line|eh_frame\+0x\w+)$")
_FIRST = (".text", ".data", ".bss")  # assemblers write these before any `.text.*` and the like


def source_of(output: Output, section: str, file: str) -> str | None:
    """Return the file that the map names, unless the section's content is not that file's alone."""
    if section.startswith(".eh_frame+"):
        return file
    made = file in _LINKER or _TABLES.match(output.name) or _SHARED.search(section)
    return None if made else file


def number_units(pieces: Sequence[Piece], members: Mapping[str, int]) -> None:
    """Set the `unit` of each piece whose object file is certain.

    `members` counts the archive members of each name, if the map lists them. Namesakes are laid
    out in one order in every section, which tells them apart where each of them has a piece.
    """
    repeats = Counter((piece.source, piece.name) for piece in pieces)
    namesakes = members or _namesakes(pieces, repeats)
    optimised = set(filter(is_optimiser_output, {piece.source for piece in pieces}))
    numbers: dict[tuple[str, int], int] = {}
    seen: Counter[tuple[str, str]] = Counter()
    leader: Piece | None = None  # the `.text` or the like that starts the current member's run
    for piece in pieces:
        source = piece.source
        if leader and (source != leader.source or not piece.name.startswith(leader.name + ".")):
            leader = None
        if source is None or source in optimised or piece.name.startswith(".eh_frame+"):
            continue
        count = namesakes.get(source, 1)
        if count == 1:
            piece.unit = numbers.setdefault((source, 0), len(numbers) + 1)
        elif repeats[source, piece.name] == count:
            piece.unit = numbers.setdefault((source, seen[source, piece.name]), len(numbers) + 1)
            seen[source, piece.name] += 1
            leader = piece if piece.name in _FIRST else leader
        elif leader:
            piece.unit = leader.unit


def forget_possible_namesakes(pieces: Sequence[Piece]) -> None:
    """Take the `unit` from archive members that may be several, in a map with no unwind entries.

    Every object file has a `.text`, so namesakes show by having two, unless --gc-sections dropped
    the empty ones. It keeps debugging information, which counts them as well.
    """
    sources = {piece.source for piece in pieces if piece.unit}
    if sources <= {piece.source for piece in pieces if piece.name == ".text"}:
        return
    counted = {piece.source for piece in pieces if piece.name == ".debug_abbrev"}
    for piece in pieces:
        if piece.source and piece.source.endswith(")") and piece.source not in counted:
            piece.unit = 0


def _namesakes(
    pieces: Sequence[Piece], repeats: Mapping[tuple[str | None, str], int]
) -> dict[str, int]:
    """Return the least number of archive members of each name that the layout needs."""
    counts: dict[str, int] = {}
    for (source, name), count in repeats.items():
        if source and source.endswith(")") and _ONCE.match(name):
            counts[source] = max(counts.get(source, 1), count)
    # lld and mold keep the code of one file together.
    runs: Counter[str] = Counter()
    last = None
    for piece in pieces:
        if piece.output.name == ".text" and piece.source and piece.source != last:
            last = piece.source
            runs[last] += last.endswith(")")
    return counts | {source: max(counts.get(source, 1), count) for source, count in runs.items()}
