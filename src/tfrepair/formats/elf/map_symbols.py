"""A symbol table for an ELF library, made from its linker map."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfrepair.formats.debug_files import TargetExports
from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.dynamic import Dynamic
from tfrepair.formats.elf.functions import routines, unwound
from tfrepair.formats.elf.map_fit import content_sections, definitions
from tfrepair.formats.elf.strings import Strings
from tfrepair.formats.elf.symbols import Symbols
from tfrepair.formats.image import THREAD_LOCAL
from tfrepair.formats.linkmaps import LinkMap
from tfrepair.formats.linkmaps.records import Label, Piece
from tfrepair.symbols.recovery import Printed, Provider, recover


class Made(NamedTuple):
    symbols: Symbols
    lists_statics: bool
    doubtful: list[str]  # as printed: variables that a target may export, and that are not named


def make_table(
    dynamic: Dynamic,
    remnant: Symbols | None,
    link_map: LinkMap,
    pieces: Sequence[Piece],
    targets: TargetExports,
) -> Made:
    """Return the map's symbols, and those of the library's own tables, all as locals."""
    elf = dynamic.elf
    numbers = content_sections(elf)
    code = {o for o, number in numbers.items() if elf.sections[number].flags & c.SHF_EXECINSTR}
    tables = [table for table in (dynamic.symbols, remnant) if table]
    own = {label for table in tables for label in definitions(table, table.defined)}
    known = defaultdict(list)
    for label in own:
        known[label.address].append(label.name)

    # A symbol at the end of its section marks that end, and defines nothing.
    listed = [(p, label) for p in pieces for label in p.labels if label.address < p.end]
    printed = [_printed(piece, label, piece.output in code) for piece, label in listed]
    provider = Provider(targets.lookup, targets.strong)
    names, doubtful = recover(printed, known, provider, has_statics=link_map.lists_statics)
    rows = {(a.address, name): (a.size, p) for name, (p, a) in zip(names, listed, strict=True)}
    filled = [piece for piece in pieces if piece.size]
    starts = [piece.address for piece in filled]
    for name, address, size in own:
        index = bisect_right(starts, address) - 1
        if index >= 0 and address < filled[index].end:
            rows[address, name] = size, filled[index]

    addresses = sorted({address for address, _ in rows})
    unsized = [name for (_, name), (size, p) in rows.items() if not size and p.output not in code]
    sizes = targets.sizes(unsized)
    text, entries = bytearray(1), []
    for (address, name), (size, piece) in sorted(rows.items(), key=lambda row: row[0]):
        kind = c.STT_TLS if address >= THREAD_LOCAL else c.STT_OBJECT
        if piece.output in code:
            kind = c.STT_FUNC
        elif not size and name in sizes:
            following = addresses[(index := bisect_right(addresses, address)) : index + 1]
            size = sizes[name] if address + sizes[name] <= min([piece.end, *following]) else 0
        section = min(numbers[piece.output], c.SHN_XINDEX)
        entries.append((len(text), kind, 0, section, address % THREAD_LOCAL, size))
        text += name.encode("latin-1").replace(b"\0", b"?") + b"\0"
    # An object file that was stripped of its locals has none for the linker to list.
    functions = {*unwound(elf).starts.tolist(), *routines(dynamic).tolist()}
    complete = link_map.lists_statics and functions.issubset(addresses)
    return Made(Symbols(np.array(entries, c.Sym), Strings.of(bytes(text))), complete, doubtful)


def _printed(piece: Piece, label: Label, is_code: bool) -> Printed:
    first = label.address == piece.address
    alone = all(other.name == label.name for other in piece.labels) if first else False
    return Printed(
        label.name, label.address, is_code, piece.name * first, alone, piece.source or ""
    )
