"""Dropping removed functions from an ELF file's unwind and exception tables.

The layouts of `.eh_frame` and `.eh_frame_hdr` are in the Linux Standard Base's core specification,
chapter 10.6. Tables in any form but the one that compilers write by default stay as they are.
"""

import re
import struct

import numpy as np

from tfrepair.formats import Table
from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.file import ElfFile
from tfrepair.formats.elf.functions import SORTED_TABLE
from tfrepair.formats.elf.pruning import keep_rows
from tfrepair.formats.spans import Column, Spans, column
from tfrepair.support.patterns import regex

_WHAT = "the unwind table"
# A CIE after its length and id: the version, the augmentation, three small numbers, and then the
# augmentation's data. 0x1b is a signed word relative to its own place.
_PLAIN = regex(rb"[\x01\x03]zRS?B?\0...\x01\x1b", re.DOTALL)
_WITH_HANDLERS = regex(rb"[\x01\x03]zPLRB?\0...\x07[\x1b\x9b]....\x1b\x1b", re.DOTALL)
_HEAD = 17  # of an FDE: length, CIE, start, size, and the length of its augmentation's data


def prune_unwind_tables(elf: ElfFile, removed: Spans) -> Spans:
    """Return where the exception tables lay that went with these functions."""
    segment = elf.segment(c.PT_GNU_EH_FRAME)
    if segment is None or elf.read(segment.vaddr, 4) != SORTED_TABLE:
        return Spans()
    count = elf.table_at(c.Word, segment.vaddr + 8, 1, _WHAT)
    index = elf.table_at(np.dtype("<u8"), segment.vaddr + 12, int(count[0]), _WHAT)
    starts, places = (index.view("<i4").reshape(-1, 2) + np.int64(segment.vaddr)).T
    entries = [elf.unpack_at("<IIiIBi", place, _WHAT) for place in places.tolist()]
    lengths, parents, again, sizes, _, handlers = np.array(entries, np.int64).reshape(-1, 6).T
    parents = places + 4 - parents
    known, handled = (_of_kind(elf, parents, kind) for kind in (_PLAIN, _WITH_HANDLERS))
    known = (known | handled) & (places + 8 + again == starts)
    dead = known & removed.cover(starts, starts + sizes) & (sizes > 0)

    tables = Spans()
    if known.all():  # or another function's table could lie anywhere
        handled &= handlers != 0
        tables = _dead_tables(elf, (places + _HEAD + handlers)[handled], dead[handled])
        for span in tables.ranges():
            _bytes(elf, span.start, len(span))[:] = 0
    # Neighbours become one entry of no size. The unwinder skips one whose start is 0.
    for span in Spans.of(places[dead], (places + 4 + lengths)[dead]).ranges():
        content = _bytes(elf, span.start, len(span))
        content[:4] = list(struct.pack("<I", len(span) - 4))
        content[8 : _HEAD - 1] = content[_HEAD:] = 0
    count[0] = len(keep_rows(elf, index, ~dead))
    return tables


def _bytes(elf: ElfFile, address: int, size: int) -> Table:
    return elf.table_at(np.dtype("u1"), address, size, _WHAT)


def _of_kind(elf: ElfFile, parents: Column, kind: re.Pattern[bytes]) -> Table:
    return np.isin(
        parents, [at for at in set(parents.tolist()) if kind.match(elf.read(at + 8, 32))]
    )


def _dead_tables(elf: ElfFile, starts: Column, dead: Table) -> Spans:
    """Each reaches to the next, within the section that holds nothing else."""
    named = zip(elf.sections, elf.section_names, strict=True)
    section = Spans((s.addr, s.addr + s.size) for s, name in named if name == ".gcc_except_table")
    edges = np.unique(np.concatenate([starts, column(span.stop for span in section.ranges())]))
    unused = np.isin(edges[:-1], np.setdiff1d(starts[dead], starts[~dead]))
    return Spans.of(edges[:-1][unused], edges[1:][unused]) & section
