"""An ELF symbol table's definitions, each with its object file as far as that is recorded."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from tfrepair.formats import Table
from tfrepair.formats.definitions import Definitions
from tfrepair.formats.described import Contribution, Contributions, Described
from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.symbols import INITIALISER, Symbols
from tfrepair.formats.image import THREAD_LOCAL
from tfrepair.formats.spans import Spans, column
from tfrepair.symbols.names import has_internal_linkage

_FIRST_FILE = 1 << 32  # files are numbered from here, apart from a map's object files


def definitions(
    symbols: Symbols, generated: Spans, mapped: Contributions
) -> tuple[Definitions, dict[int, str]]:
    """Return the definitions outside the linker's `generated` tables, and each file's name.

    Local symbols follow the STT_FILE entry of their object file. Those that were global until the
    linker hid them come after an empty STT_FILE (GNU ld), or with their file (lld), or last (gold).
    """
    entries = symbols.entries
    is_file = symbols.type == c.STT_FILE
    sources = symbols.source_files()
    named_file = np.array([False, *map(bool, sources)])
    files = np.cumsum(is_file)
    local = (symbols.binding == c.STB_LOCAL) & (symbols.visibility == c.STV_DEFAULT)
    files = (files + _FIRST_FILE) * (local & named_file[files])
    _drop_strays(files, symbols, sources)
    addresses = entries["value"] + (symbols.type == c.STT_TLS) * np.uint64(THREAD_LOCAL)
    signed = addresses.astype(np.int64)
    # Labels, such as aarch64's `$x` and section anchors, mark places and define nothing. They have
    # no size, and no type but the one that an assembler gives to all that is thread-local.
    label = (entries["size"] == 0) & np.isin(symbols.type, (c.STT_NOTYPE, c.STT_TLS))
    rows = np.flatnonzero(symbols.defined & ~label & ~generated.hold(signed))
    rows = rows[np.lexsort((entries["size"][rows], addresses[rows]))]
    units = mapped.at_each(signed[rows])
    named = {unit: name for unit, name in enumerate(sources, _FIRST_FILE + 1) if name}
    # An object file of the map has the name of the source file that its statics are listed under.
    files = files[rows]
    static = _are_static(symbols, rows, (files != 0) & bool(units.any()))
    both = static & (units != 0)
    in_map: dict[int, set[int]] = defaultdict(set)
    for unit, file in zip(units[both].tolist(), files[both].tolist(), strict=True):
        named[unit] = named[file]
        in_map[file].add(unit)
    # Or that of a file under which nothing is listed but its own, such as a function's statics.
    listed = (files != 0) & (units != 0)
    pairs = set(zip(files[listed].tolist(), units[listed].tolist(), strict=True))
    spread = Counter(file for file, _ in pairs)
    named = {unit: named[file] for file, unit in sorted(pairs) if spread[file] == 1} | named
    # It also has the statics that the map cannot place, or else one file would count as two.
    for row in np.flatnonzero(static & (units == 0)).tolist():
        if len(same := in_map[files.item(row)]) == 1:
            (units[row],) = same
    found = Definitions(
        integers(addresses[rows]),
        integers(entries["size"][rows]),
        symbols.strings.packed(entries["name"][rows]),
        np.where(units, units, files),
    )
    return found, named


def _are_static(symbols: Symbols, rows: Table, wanted: Table) -> Table:
    """The linker lists what it hid among the statics, under any object file."""
    found = np.zeros(len(rows), bool)
    names = symbols.strings.some(symbols.entries["name"][rows[wanted]])
    found[wanted] = [has_internal_linkage(name.decode("latin-1")) for name in names]
    return found


def single_units(
    described: Described[Symbols], symbols: Symbols, generated: Spans
) -> list[Contribution]:
    """Return the map's contributions, short of the object files that `ld -r` made of several.

    Those show by statics of several source files, or by several initialisers of one priority.
    """
    listed = described.contributions
    if not listed:
        return []
    mapped = Contributions(listed)
    by_file, _ = definitions(symbols, generated, Contributions([]))
    files: dict[int, set[int]] = defaultdict(set)
    units = mapped.at_each(column(by_file.addresses)).tolist()
    for unit, definition in zip(units, by_file, strict=True):
        if definition.unit and has_internal_linkage(definition.name):
            files[unit].add(definition.unit)
    joined = {unit for unit, found in files.items() if len(found) > 1}
    if not files:
        joined = set(described.with_several_initialisers)
    return [contribution for contribution in listed if contribution.unit not in joined]


def _drop_strays(files: Table, symbols: Symbols, sources: list[str]) -> None:
    """Take the symbols of an object file without an STT_FILE entry from the file before it.

    Stripped archives have such members, and only GNU ld makes up for that. An initialiser that
    is not the file's own gives one away. Only what precedes the file's own is then certain.
    """
    rows = np.flatnonzero(symbols.starting(INITIALISER) & (files != 0))
    last_sure: dict[int, int] = {}
    for row, raw in zip(
        rows.tolist(), symbols.strings.some(symbols.entries["name"][rows]), strict=True
    ):
        name, unit = raw.decode("latin-1")[len(INITIALISER) :], int(files[row])
        if not unit or ".cold" in name:
            continue
        source = sources[unit - _FIRST_FILE - 1]
        foreign = "." in name and not source.endswith(".o") and _plain(name) != _plain(source)
        if unit in last_sure or foreign:
            later = files[last_sure.get(unit, -1) + 1 :]
            later[later == unit] = 0
        last_sure[unit] = row


def _plain(file_name: str) -> str:
    return re.sub("[^A-Za-z0-9]", "_", file_name)


def integers(column: Table) -> Sequence[int]:
    """A copy that gives out Python's integers, without making one for every row."""
    return column.astype(column.dtype.newbyteorder("=").char).data
