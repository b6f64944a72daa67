"""Writing LC_SYMTAB's tables again, so that other tools see what dyld sees."""

from collections.abc import Container, Mapping

import numpy as np

from tfrepair.formats.macho import constants as c
from tfrepair.formats.macho.draft import Draft
from tfrepair.formats.macho.encoding import stored_name
from tfrepair.formats.macho.symbols import Symbols
from tfrepair.model import Names
from tfrepair.support.errors import UnsafeRepair


def write_symbols(
    draft: Draft,
    symbols: Symbols,
    *,
    local: Names,
    rename: Mapping[str, str],
    imported: Mapping[str, tuple[int, bool]],
    ordinals: Mapping[int, int],
    marks: Names,
    dropped: Container[int] = (),
) -> None:
    """Write the table again, in the three runs that LC_DYSYMTAB describes.

    `imported` gives the library of each new or rebound import, and whether it may be missing.
    `dropped` holds the rows to leave out, which no stub or slot may name.
    """
    names, rows = list(symbols.names), [list(row) for row in symbols.entries.tolist()]
    two_level = draft.macho.flags & c.MH_TWOLEVEL
    importing: dict[str, int] = {}
    for index in np.flatnonzero(symbols.external).tolist():
        name, row = names[index], rows[index]
        if row[1] & c.N_TYPE == c.N_INDR:
            raise UnsafeRepair(f"it re-exports {name} from another library by name")
        if symbols.undefined[index]:
            importing[name] = index
            row[3] = ordinals.get(row[3] >> 8, row[3] >> 8) << 8 | row[3] & 0xFF
        elif name in local:
            row[1] = row[1] & ~c.N_EXT | c.N_PEXT
            row[3] &= ~(c.N_WEAK_DEF | c.N_WEAK_REF)
        names[index] = rename.get(name, name)
    for name, (ordinal, optional) in sorted(imported.items()):
        if name not in importing:
            importing[name] = len(rows)
            names.append(name)
            rows.append([0, c.N_UNDF | c.N_EXT, 0, optional * c.N_WEAK_REF, 0])
        if two_level:
            row = rows[importing[name]]
            row[3] = min(ordinal, c.DYNAMIC_LOOKUP_ORDINAL) << 8 | row[3] & 0xFF
    if symbols.stripped and local:
        marks |= {c.STRIPPED}
    for mark in sorted(marks - symbols.marks):
        names.append(c.MARK_PREFIX + mark)
        rows.append([0, c.N_ABS, 0, 0, 0])

    runs: tuple[list[int], ...] = ([], [], [])
    for index, (_, kind, *_) in enumerate(rows):
        external = not kind & c.N_STAB and kind & c.N_EXT
        if index not in dropped:
            runs[0 if not external else 2 if kind & c.N_TYPE == c.N_UNDF else 1].append(index)
    stored = [stored_name(name) for name in names]
    order = [*runs[0], *(i for run in runs[1:] for i in sorted(run, key=stored.__getitem__))]
    strings, offsets = bytearray(b" \0"), {b"": 1}
    for index in order:
        if stored[index] not in offsets:
            offsets[stored[index]] = len(strings)
            strings += stored[index] + b"\0"
        rows[index][0] = offsets[stored[index]]
    draft.tables["symbol table"] = np.array([tuple(rows[i]) for i in order], c.NLIST).tobytes()
    draft.tables["string table"] = bytes(strings)
    draft.symbol_runs = [len(run) for run in runs]

    # A stub or slot that named a retired definition now stands for the import.
    position = {index: new for new, index in enumerate(order)}
    moved = [position.get(importing[n] if n in imported else i, 0) for i, n in enumerate(names)]
    indirect, named = symbols.indirect.copy(), symbols.in_table
    indirect[named] = np.array(moved, "<u4")[indirect[named]]
    draft.tables["indirect symbols"] = indirect.tobytes()
