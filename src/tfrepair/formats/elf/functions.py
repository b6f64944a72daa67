"""Where an ELF library's functions start, by the tables that stripping leaves."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.dynamic import Dynamic
from tfrepair.formats.elf.file import ElfFile
from tfrepair.formats.elf.mentions import Addresses, mentions_any
from tfrepair.formats.elf.symbols import Symbols
from tfrepair.formats.listing import Mask

SORTED_TABLE = b"\x01\x1b\x03\x3b"  # the one .eh_frame_hdr encoding that linkers write
_STUBS = (".plt", ".iplt", ".tfrepair")  # sections of code that no object file gave
_ARRAYS = ((c.DT_INIT_ARRAY, c.DT_INIT_ARRAYSZ), (c.DT_FINI_ARRAY, c.DT_FINI_ARRAYSZ))


class Unwound(NamedTuple):
    starts: Addresses  # sorted
    sizes: Addresses  # 0 where the entry has an unusual form


def in_code(elf: ElfFile, addresses: Addresses) -> Mask:
    """Return which addresses lie in code that was compiled, and not made by a linker."""
    found = np.zeros(len(addresses), bool)
    for load in elf.loads if not elf.sections else ():
        if load.flags & c.PF_X:
            found |= (addresses >= load.vaddr) & (addresses < load.vaddr + load.filesz)
    for section, name in zip(elf.sections, elf.section_names, strict=True):
        if section.flags & c.SHF_EXECINSTR and not name.startswith(_STUBS):
            if (end := section.addr + section.size) < 1 << 62:
                found |= (addresses >= section.addr) & (addresses < end)
    return found


def _unwind_entries(elf: ElfFile) -> tuple[Addresses, Addresses]:
    """Return the start of each compiled function in the unwind table, and where its entry is."""
    segment = elf.segment(c.PT_GNU_EH_FRAME)
    header = elf.read(segment.vaddr, 12) if segment else b""
    if segment is None or len(header) < 12 or header[:4] != SORTED_TABLE:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    count = min(int.from_bytes(header[8:], "little"), max(segment.filesz - 12, 0) // 8)
    table = elf.table_at(np.dtype("<i4"), segment.vaddr + 12, 2 * count, "the unwind table")
    starts, entries = (table.reshape(-1, 2) + np.int64(segment.vaddr)).T
    compiled = in_code(elf, starts)
    return starts[compiled], entries[compiled]


def function_starts(elf: ElfFile) -> Addresses:
    """Return the `starts` of `unwound`, without visiting the entries."""
    return np.sort(_unwind_entries(elf)[0], kind="stable")


def unwound(elf: ElfFile) -> Unwound:
    """Return the functions that the unwind table lists, without linkers' stubs."""
    starts, entries = _unwind_entries(elf)
    sizes = np.zeros(len(starts), np.int64)
    for load in elf.loads:
        # An entry gives its function's start again, relative to that field, and then its size.
        offsets = entries + 8 - load.vaddr
        rows = np.flatnonzero((offsets >= 0) & (offsets + 8 <= load.filesz) & (offsets % 4 == 0))
        words = elf.table(np.dtype("<i4"), load.offset, load.filesz // 4, "the unwind table")
        again, size = words[offsets[rows] // 4], words[offsets[rows] // 4 + 1]
        sizes[rows] = np.where(entries[rows] + 8 + again == starts[rows], size, 0)
    order = np.argsort(starts, kind="stable")
    return Unwound(starts[order], sizes[order])


def routines(dynamic: Dynamic) -> Addresses:
    """Return the initialisers and finalisers that the library does not reach by name."""
    table, found = dynamic.relocations[0], []
    for start, size in _ARRAYS:
        # DT_RELR leaves the address in the word itself.
        words = dynamic.array(c.Xword, start, size, "the initialisers").astype(np.int64)
        if len(words):
            first = dynamic.tags[start]
            own = table[(table["offset"] >= first) & (table["offset"] < first + words.nbytes)]
            relative = own["type"] == dynamic.types.RELATIVE
            words[(own["offset"] - np.uint64(first)) // 8] = np.where(relative, own["addend"], -1)
            found.append(words)
    addresses = np.concatenate([np.zeros(0, np.int64), *found])
    return addresses[in_code(dynamic.elf, addresses)]


def leaves_functions_out(dynamic: Dynamic, symbols: Symbols) -> bool:
    """Return whether an initialiser, a finaliser or an unwound function in use has no symbol.

    A weak definition that lost to another stays behind without a name, and nothing leads to it.
    """
    entries = symbols.entries
    if not (entries["info"] == (c.STB_LOCAL << 4 | c.STT_FUNC)).any():
        return True
    code = (symbols.type == c.STT_FUNC) | (symbols.type == c.STT_GNU_IFUNC)
    # Assembly may leave a function without a type. aarch64's `$x` only marks where code starts.
    untyped = np.flatnonzero(symbols.type == c.STT_NOTYPE)
    code[untyped] = ~symbols.strings.starting(entries["name"][untyped].astype(np.intp), "$")
    code &= symbols.defined
    starts, sizes = (entries[field][code].astype(np.int64) for field in ("value", "size"))
    order = np.argsort(starts)
    # Assembly may also give one function several unwind entries.
    reach = np.maximum.accumulate((starts + np.maximum(sizes, 1))[order])
    wanted = np.concatenate([_unwind_entries(dynamic.elf)[0], routines(dynamic)])
    before = np.searchsorted(starts[order], wanted, "right")
    return mentions_any(dynamic.elf, wanted[np.concatenate([[0], reach])[before] <= wanted])
