"""The maps of GNU ld and gold, which list global symbols only, and without sizes.

An output section starts in the first column and an input section in the second. After a long
name, the rest of its row is on the next line.
"""

from __future__ import annotations

import re
from collections import Counter

from tfrepair.formats.linkmaps.records import Label, Output, Piece, cut_short, unreadable
from tfrepair.formats.linkmaps.units import number_units, source_of
from tfrepair.support.patterns import regex

LD_HEADING, GOLD_HEADING = "\nLinker script and memory map\n", "\nMemory map\n"
_NUMBERS = r"(?:\n {16}| +)0x([0-9a-f]{1,16}) +0x([0-9a-f]{1,16})"
_OUTPUT = regex(rf"\n(\S+){_NUMBERS}")
_ROW = regex(
    rf"^(?:(\S+){_NUMBERS}.*"  # an output section
    rf"| (\*\* .*?|\S+){_NUMBERS} ?(.*)"  # an input section, padding, or gold's own data
    r"| {16}0x([0-9a-f]{1,16}) {16}(\S.*)"  # a symbol, or a statement of the script
    r"|( {16}0x.*))$",
    re.MULTILINE,
)
_NO_ADDRESS = (1 << 64) - 1
_STATEMENT = regex(r"\S+ [-+*/|&<>]{0,2}= |(?:PROVIDE|PROVIDE_HIDDEN|HIDDEN|ASSERT) \(")
_SCRIPT_DATA = regex(r"(?:BYTE|SHORT|LONG|S?QUAD) 0x")
_MEMBER = regex(r"^(\S.*?\([^()\n]+\))(?: +\S.*)?$", re.MULTILINE)


def _body(text: str) -> str:
    """Return the part that lays out the library. Raises InputError if its end is missing."""
    if LD_HEADING in text:
        body, end, _ = text.partition(LD_HEADING)[2].partition("\nOUTPUT(")
    else:
        body, end, _ = text.partition(GOLD_HEADING)[2].partition("\n.shstrtab ")
    if not end:
        raise cut_short()
    return body


def outputs(text: str) -> list[Output]:
    rows = _OUTPUT.findall(_body(text))
    return [Output(name, int(address, 16), int(size, 16)) for name, address, size in rows]


def pieces(text: str) -> list[Piece]:
    found: list[Piece] = []
    output = piece = None
    for row in _ROW.finditer(_body(text)):
        if row[1]:
            output, piece = Output(row[1], int(row[2], 16), int(row[3], 16)), None
        elif row[4] and output:
            if row[4].startswith("*") or _SCRIPT_DATA.match(row[7]):
                piece = None
                continue
            if not row[7].strip():
                raise unreadable(row[0])
            source = source_of(output, row[4], row[7])
            piece = Piece(output, row[4], int(row[5], 16), int(row[6], 16), source)
            found.append(piece)
        elif row[9] and piece and not _STATEMENT.match(row[9]):
            piece.labels.append(Label(row[9], int(row[8], 16), 0))
        elif row[10] and not _SCRIPT_DATA.search(row[10]):
            raise unreadable(row[0])
    _place_relaxed(found)
    number_units(found, _members(text))
    return found


def _place_relaxed(found: list[Piece]) -> None:
    """On aarch64, gold gives no address to a section that it may append stubs to.

    That section is made to fill the gap between its neighbours.
    """
    for index, piece in enumerate(found):
        if piece.address == _NO_ADDRESS:
            output = piece.output
            before = [p.end for p in found[max(index - 1, 0) : index] if p.output == output]
            after = [p.address for p in found[index + 1 : index + 2] if p.output == output]
            start, end = max([output.address, *before]), min([output.address + output.size, *after])
            if piece.size <= end - start and _NO_ADDRESS not in after:
                piece.address, piece.slack, piece.size = (
                    start,
                    end - start - piece.size,
                    end - start,
                )


def _members(text: str) -> Counter[str]:
    """Count the archive members of each name in the list that starts the map."""
    listing = text.partition("Archive member included")[2].partition("\n\n")[2]
    return Counter(_MEMBER.findall(listing.partition("\n\n")[0]))
