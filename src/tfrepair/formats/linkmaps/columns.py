"""The maps that lld and mold write for ELF, which list static symbols too.

Each row has numbers and then a name, indented by what it is: an output section, an input section
or a symbol. mold writes sizes in decimal, and none for symbols.
"""

from __future__ import annotations

import re
from collections import Counter

from tfrepair.formats.linkmaps.records import Label, Output, Piece, cut_short, unreadable
from tfrepair.formats.linkmaps.units import forget_possible_namesakes, number_units, source_of
from tfrepair.support.patterns import regex

HEADING = regex(r"\n* *VMA +(LMA +)?Size +Align +Out +In +Symbol *\n")
_LLD_NUMBERS = r" *([0-9a-f]{1,16}) +[0-9a-f]{1,16} +([0-9a-f]{1,16}) +\d+(?: |$)"
_MOLD_NUMBERS = r" *(0x[0-9a-f]{1,16}|0) +(\d{1,19}) +\d+(?: |$)"
_INPUT, _SYMBOL = 8, 16  # how far each is indented


def is_lld(text: str) -> bool:
    heading = HEADING.match(text)
    return bool(heading and heading[1])


def _layout(text: str) -> tuple[str, str, int]:
    """Return the rows, the pattern of their numbers, and the base of the sizes."""
    body = text.lstrip("\n").partition("\n")[2].partition("\nCross Reference Table\n")[0]
    # The section names follow all that is loaded.
    if " .shstrtab\n" not in f"{body}\n":
        raise cut_short()
    return (body, _LLD_NUMBERS, 16) if is_lld(text) else (body, _MOLD_NUMBERS, 10)


def outputs(text: str) -> list[Output]:
    body, numbers, base = _layout(text)
    rows = re.findall(rf"^{numbers}(\S+)$", body, re.MULTILINE)
    return [Output(name, int(address, 16), int(size, base)) for address, size, name in rows]


def pieces(text: str) -> list[Piece]:
    body, numbers, base = _layout(text)
    pattern = re.compile(rf"{numbers}( *)(.*)")
    stubs = [] if is_lld(text) else [o for o in outputs(text) if o.name.startswith(".plt")]
    found: list[Piece] = []
    output = piece = None
    for line in filter(None, body.split("\n")):
        if not (row := pattern.match(line)):
            raise unreadable(line)
        address, size, indent, name = int(row[1], 16), int(row[2], base), len(row[3]), row[4]
        if not name:  # a symbol that has none
            continue
        if not indent:
            output, piece = Output(name, address, size), None
        elif indent == _INPUT and output:
            file, joint, section = name.removesuffix(")").rpartition(":(")
            piece = None
            if joint:  # else it is a statement of a linker script
                piece = Piece(output, section, address, size, source_of(output, section, file))
                found.append(piece)
        elif indent == _SYMBOL and piece:
            # mold gives a function that has a PLT entry the address of that entry.
            if any(0 <= address - table.address < table.size for table in stubs):
                piece.unplaced.append(name)
            else:
                piece.labels.append(Label(name, address, size))
        else:
            raise unreadable(line)
    number_units(found, Counter())
    if not is_lld(text):
        forget_possible_namesakes(found)
    return found
