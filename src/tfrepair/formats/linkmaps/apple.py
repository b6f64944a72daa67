"""The map that Apple's ld64 and lld write for Mach-O: object files, sections, and then atoms."""

from __future__ import annotations

import re
from bisect import bisect_right

from tfrepair.formats.linkmaps.records import (
    Label,
    Output,
    Piece,
    cut_short,
    is_optimiser_output,
    unreadable,
)
from tfrepair.support.patterns import regex

HEADING = regex(r"\n*# Path: .*\n# Arch: (\S+)\n")
_SECTIONS, _SYMBOLS, _DEAD = "\n# Sections:\n", "\n# Symbols:\n", "\n# Dead Stripped Symbols:"
_NUMBERS = r"0x([0-9A-F]{1,16})\s+0x([0-9A-F]{1,16})\s+"
_FILE = regex(r"^\[ *(\d{1,9})\] (.*)", re.MULTILINE)
_SECTION = regex(rf"^{_NUMBERS}(\S+)\s+(\S+)", re.MULTILINE)
_ATOM = regex(rf"{_NUMBERS}\[ *(\d{{1,9}})\] ?(.*)")
# What an atom without a symbol is called, and the assembler's temporary labels.
_NO_SYMBOL = regex(r"$|anon$|[lL]|(?![-+]\[).* |\d+-byte-literal|CIE$")
_VARIABLES = ("__DATA,__data", "__DATA,__bss", "__DATA,__common")


def outputs(text: str) -> list[Output]:
    head, heading, _ = text.partition(_SYMBOLS)
    if not heading or not text.endswith("\n"):
        raise cut_short()
    return [
        Output(f"{segment},{section}", int(address, 16), int(size, 16))
        for address, size, segment, section in _SECTION.findall(head.partition(_SECTIONS)[2])
    ]


def pieces(text: str) -> list[Piece]:
    sections = sorted((output for output in outputs(text) if output.size), key=lambda o: o.address)
    starts = [section.address for section in sections]
    files = {int(number): path for number, path in _FILE.findall(text.partition(_SECTIONS)[0])}
    optimised = {number for number, path in files.items() if is_optimiser_output(path)}
    body, dead, _ = text.partition(_SYMBOLS)[2].partition(_DEAD)
    found: list[Piece] = []
    for line in body.split("\n"):
        if not (row := _ATOM.match(line)):
            # A string literal is printed with its carriage returns.
            if line[:1] in ("", "#") or (found and found[-1].name.startswith("literal string")):
                continue
            raise unreadable(line)
        address, size, number, name = int(row[1], 16), int(row[2], 16), int(row[3]), row[4]
        if number not in files:
            raise unreadable(line)
        if (index := bisect_right(starts, address) - 1) < 0:
            continue  # the Mach-O header
        source, unit = files[number] if number else None, 0 if number in optimised else number
        labels = [] if _NO_SYMBOL.match(name) else [Label(name, address, size)]
        found.append(Piece(sections[index], name, address, size, source, unit, labels))
    if not dead and _stops_early(sections, found):
        raise cut_short()
    return found


def _stops_early(sections: list[Output], atoms: list[Piece]) -> bool:
    """The format has no last line, but the atoms are in order and reach the last variable."""
    needed = [s for s in sections if s.name in _VARIABLES or s.name == "__TEXT,__text"]
    if not needed:
        return False
    if not atoms or atoms[-1].address < needed[-1].address:
        return True
    # lld gives the size of a symbol that has an alias to only one of the two.
    end = needed[-1].address + needed[-1].size
    return atoms[-1].size > 0 and max(atom.end for atom in atoms) < end
