"""Taking a `Removal` out of an ELF file. Each table is shortened where it lies."""

from pathlib import Path

import numpy as np

from tfrepair.formats import Table, mapped
from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.dynamic import Dynamic
from tfrepair.formats.elf.file import ElfFile
from tfrepair.formats.elf.pruning import keep_rows, prune_dynamic_symbols, prune_symbol_table
from tfrepair.formats.elf.unwind_tables import prune_unwind_tables
from tfrepair.formats.removal import TRAP, Removal
from tfrepair.formats.spans import Spans


def shrink(file: Path, arch: str, removal: Removal) -> None:
    with mapped(file, writable=True) as data:
        dynamic = Dynamic(ElfFile(data))
        elf, symbols = dynamic.elf, dynamic.symbols
        used_before = _referenced(dynamic, *dynamic.relocations)
        tables = prune_unwind_tables(elf, removal.code)
        _fill(elf, removal.code, TRAP[arch])
        _fill(elf, removal.data, 0)
        plain, lazy = _drop_relocations(dynamic, removal), dynamic.relocations[1]
        # A mark is weak and never defined. Any other weak import without a use was the copy's.
        marks = symbols.starting(c.MARK_PREFIX)
        optional = symbols.undefined & (symbols.binding == c.STB_WEAK)
        # Stubs hold their row's number in the lazy table, so a row cannot go. One that only
        # removed code called is given an import that may be missing.
        if len(
            stand_ins := np.flatnonzero(marks if marks.any() else optional & _is_plain(dynamic))
        ):
            unused = removal.slots.hold(lazy["offset"].astype(np.int64)) & (lazy["sym"] != 0)
            lazy["sym"][unused] = stand_ins[-1]
        unused = ~_referenced(dynamic, plain, lazy) & ~marks
        dropped = symbols.undefined & unused & (used_before | optional)
        prune_symbol_table(
            elf, removal.code | removal.data | tables, set(symbols.raw_names(dropped))
        )
        prune_dynamic_symbols(dynamic, ~dropped, (plain, lazy))


def _fill(elf: ElfFile, spans: Spans, byte: int) -> None:
    for load in elf.loads:
        content = elf.table(np.dtype("u1"), load.offset, load.filesz, "a segment")
        for span in (spans & Spans([(load.vaddr, load.vaddr + load.filesz)])).ranges():
            content[span.start - load.vaddr : span.stop - load.vaddr] = byte


def _is_plain(dynamic: Dynamic) -> Table:
    """The symbols that are no thread-local variable and ask for no version."""
    plain: Table = dynamic.symbols.type != c.STT_TLS
    return (
        plain & (dynamic.version_indices <= c.VER_NDX_GLOBAL)
        if len(dynamic.version_indices)
        else plain
    )


def _referenced(dynamic: Dynamic, *tables: Table) -> Table:
    referenced = np.zeros(len(dynamic.symbols.entries), bool)
    for table in tables:
        referenced[table["sym"]] = True
    return referenced


def _drop_relocations(dynamic: Dynamic, removal: Removal) -> Table:
    """Return what is left of DT_RELA. Its order stays, with the relative entries first."""
    table = dynamic.relocations[0]
    kept = ~removal.everything.hold(table["offset"].astype(np.int64))
    if kept.all() or not kept.any():
        return table
    leading = int(kept[: dynamic.tags.get(c.DT_RELACOUNT, 0)].sum())
    # The table keeps its size, filled with R_NONE: see `Dynamic.relocations_adjoin`.
    table = keep_rows(dynamic.elf, table, kept)
    dynamic.set(c.DT_RELACOUNT, leading)
    return table
