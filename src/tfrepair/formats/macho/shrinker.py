"""Taking a `Removal` out of one architecture of a Mach-O file."""

import struct
from itertools import pairwise
from pathlib import Path

import numpy as np

from tfrepair.formats.macho import fat
from tfrepair.formats.macho.chains import write_chains
from tfrepair.formats.macho.draft import Draft
from tfrepair.formats.macho.encoding import uleb
from tfrepair.formats.macho.file import MachOFile
from tfrepair.formats.macho.linkage import Linkage
from tfrepair.formats.macho.opcodes import write_opcodes
from tfrepair.formats.macho.symbol_writer import write_symbols
from tfrepair.formats.removal import TRAP, Removal
from tfrepair.formats.spans import Spans, column
from tfrepair.model import NO_NAMES

_COMPRESSED_PAGE = 3  # UNWIND_SECOND_LEVEL_COMPRESSED, in compact_unwind_encoding.h


def shrink(file: Path, arch: str, removal: Removal) -> None:
    data = file.read_bytes()
    linkage = Linkage(MachOFile(data, arch))
    macho, symbols = linkage.macho, linkage.symbols
    draft, fixups, everything = Draft(macho), linkage.fixups.copy(), removal.everything
    for place in filter(everything.__contains__, set(fixups.rebases).union(*fixups.tables)):
        fixups.clear(place)
    for segment in draft.segments:
        stored = Spans([(segment.vmaddr, segment.vmaddr + segment.filesize)])
        for spans, byte in ((removal.code, TRAP[arch]), (removal.data | removal.slots, 0)):
            for span in (spans & stored).ranges():
                draft.write(span.start, bytes([byte]) * len(span))
    (write_chains if linkage.chained else write_opcodes)(draft, linkage.fixups, fixups)
    _prune_unwind_info(draft, removal.code)
    starts = [macho.base, *(at for at in macho.function_starts() if at not in removal.code)]
    draft.tables["function starts"] = b"".join(uleb(b - a) for a, b in pairwise(starts)) + b"\0"

    bound = {bind.name for table in fixups.tables for bind in table.values()}
    unused = symbols.undefined & np.array([name not in bound for name in symbols.names], bool)
    places = symbols.entries["value"].astype(np.int64)
    dropped = unused | (symbols.defined & ~symbols.external & everything.hold(places))
    dropped[symbols.indirect[symbols.in_table]] = False  # stubs and slots are listed by symbol
    write_symbols(
        draft,
        symbols,
        local=NO_NAMES,
        rename={},
        imported={},
        ordinals={},
        marks=NO_NAMES,
        dropped=set(np.flatnonzero(dropped).tolist()),
    )
    file.write_bytes(fat.with_slice(data, arch, draft.finish()))


def _prune_unwind_info(draft: Draft, removed: Spans) -> None:
    """An entry holds until the next, so the one before takes over from one that is dropped."""
    base = draft.macho.base
    for section in (s for s in draft.macho.sections if s.name == "__unwind_info"):
        index, count = struct.unpack("<2I", draft.read(section.addr + 20, 8))
        for first, offset, _ in struct.iter_unpack(
            "<3I", draft.read(section.addr + index, 12 * count)
        ):
            page = section.addr + offset
            kind, start, length = struct.unpack("<IHH", draft.read(page, 8))
            if not offset or kind != _COMPRESSED_PAGE or length < 3:
                continue
            entries = np.frombuffer(draft.read(page + start, 4 * length), "<u4")
            functions = column((entries & 0xFFFFFF).tolist()) + base + first
            dead = removed.cover(functions[1:-1], functions[2:])
            kept = entries[np.concatenate([[True], ~dead, [True]])]
            draft.write(page + start, kept.tobytes().ljust(entries.nbytes, b"\0"))
            draft.write(page + 6, struct.pack("<H", len(kept)))
