"""LC_DYLD_INFO: fixups as four streams of opcodes."""

import struct
from collections.abc import Iterable, Iterator

from tfrepair.formats.macho import constants as c
from tfrepair.formats.macho.draft import Draft
from tfrepair.formats.macho.encoding import (
    MASK,
    damaged,
    model_name,
    read_sleb,
    read_uleb,
    signed,
    sleb,
    stored_name,
    uleb,
)
from tfrepair.formats.macho.file import MachOFile
from tfrepair.formats.macho.fixups import Bind, Fixups, check_ordinal
from tfrepair.support.errors import UnsafeRepair

# REBASE_OPCODE_* and BIND_OPCODE_*. The low four bits of each are an operand.
DONE, TYPE_POINTER = 0x00, 1
REBASE_SET_TYPE, REBASE_SET_SEGMENT, REBASE_ADD_ADDR, REBASE_ADD_SCALED = 0x10, 0x20, 0x30, 0x40
DO_REBASE_IMM_TIMES, DO_REBASE_TIMES, DO_REBASE_ADD_ADDR = 0x50, 0x60, 0x70
DO_REBASE_TIMES_SKIPPING = 0x80
SET_ORDINAL_IMM, SET_ORDINAL, SET_SPECIAL, SET_SYMBOL, SET_TYPE = 0x10, 0x20, 0x30, 0x40, 0x50
SET_ADDEND, SET_SEGMENT, ADD_ADDR, DO_BIND = 0x60, 0x70, 0x80, 0x90
DO_BIND_ADD_ADDR, DO_BIND_ADD_SCALED, DO_BIND_TIMES_SKIPPING = 0xA0, 0xB0, 0xC0
BIND_SYMBOL_FLAGS_WEAK_IMPORT, BIND_SYMBOL_FLAGS_NON_WEAK_DEFINITION = 0x1, 0x8

REBASES, BINDS, WEAK_BINDS, LAZY_BINDS = c.DYLD_INFO
# Where a stub helper's entry holds the offset of its lazy bind.
_HELPER_FIELD = {"x86_64": 1, "aarch64": 8}


class _Cursor:
    """A position in one stream, and the address that the stream has reached."""

    def __init__(self, macho: MachOFile, table: str) -> None:
        self.macho, self.table = macho, table
        self.data = macho.table(table)
        self.position = self.start = self.end = self.address = 0
        self.budget = macho.size // 4  # each pointer takes eight bytes of the file

    def opcodes(self) -> Iterator[tuple[int, int]]:
        while self.position < len(self.data):
            byte = self.data[self.position]
            self.position += 1
            yield byte & 0xF0, byte & 0xF

    def number(self) -> int:
        value, self.position = read_uleb(self.data, self.position)
        return value

    def name(self) -> str:
        start, self.position = self.position, self.data.index(b"\0", self.position) + 1
        return model_name(self.data[start : self.position - 1].decode("latin-1"))

    def set_segment(self, index: int) -> None:
        if index >= len(self.macho.segments):
            raise damaged(f"its {self.table} name a segment that it does not have")
        segment = self.macho.segments[index]
        self.start, self.end = segment.vmaddr, segment.vmaddr + segment.filesize
        self.address = segment.vmaddr + self.number()

    def skip(self, distance: int) -> None:
        self.address = (self.address + distance) & MASK

    def take(self, count: int, gap: int = 0) -> range:
        """The next pointers. One alone may be followed by a gap that leads backwards."""
        step = 8 + gap
        places = range(self.address, self.address + count * step, step)
        self.budget -= count
        if count and not (self.start <= places[0] and places[-1] + 8 <= self.end):
            raise damaged(f"its {self.table} lead outside their segment")
        if self.budget < 0:
            raise damaged(f"its {self.table} name more pointers than the file holds")
        self.skip(count * step)
        return places


def read_opcodes(macho: MachOFile) -> Fixups:
    fixups = Fixups()
    for table, binds in zip(
        c.DYLD_INFO, (None, fixups.binds, fixups.weak, fixups.lazy), strict=True
    ):
        cursor = _Cursor(macho, table)
        try:
            if binds is None:
                _read_rebases(cursor, fixups.rebases)
            else:
                _read_binds(cursor, binds, fixups)
        except (IndexError, ValueError):
            raise damaged(f"its {table} are cut short") from None
    return fixups


def _read_rebases(cursor: _Cursor, rebases: dict[int, int]) -> None:
    contents: dict[int, bytes] = {}
    content = b""
    for opcode, operand in cursor.opcodes():
        places = range(0)
        if opcode == DONE:
            return
        if opcode == REBASE_SET_SEGMENT:
            cursor.set_segment(operand)
            if operand not in contents:
                contents[operand] = cursor.macho.content(cursor.macho.segments[operand])
            content = contents[operand]
        elif opcode == REBASE_ADD_ADDR:
            cursor.skip(cursor.number())
        elif opcode == REBASE_ADD_SCALED:
            cursor.skip(8 * operand)
        elif opcode == DO_REBASE_IMM_TIMES:
            places = cursor.take(operand)
        elif opcode == DO_REBASE_TIMES:
            places = cursor.take(cursor.number())
        elif opcode == DO_REBASE_ADD_ADDR:
            places = cursor.take(1, cursor.number())
        elif opcode == DO_REBASE_TIMES_SKIPPING:
            places = cursor.take(cursor.number(), cursor.number())
        elif (opcode, operand) != (REBASE_SET_TYPE, TYPE_POINTER):
            raise damaged(f"its {REBASES} hold the unknown {opcode | operand:#x}")
        for place in places:
            rebases[place] = struct.unpack_from("<Q", content, place - cursor.start)[0]


def _read_binds(cursor: _Cursor, binds: dict[int, Bind], fixups: Fixups) -> None:
    lazy, weak = cursor.table == LAZY_BINDS, cursor.table == WEAK_BINDS
    name, addend, flags, entry = None, 0, 0, 0
    ordinal = c.BIND_SPECIAL_DYLIB_WEAK_LOOKUP if weak else c.BIND_SPECIAL_DYLIB_SELF
    for opcode, operand in cursor.opcodes():
        places = range(0)
        if opcode == DONE:
            if not lazy:
                return
            entry = cursor.position
        elif opcode in (SET_ORDINAL_IMM, SET_ORDINAL, SET_SPECIAL) and not weak:
            ordinal = cursor.number() if opcode == SET_ORDINAL else operand
            if opcode == SET_SPECIAL and operand:
                ordinal -= 16
            check_ordinal(ordinal, len(cursor.macho.needed))
        elif opcode == SET_SYMBOL:
            name, flags = cursor.name(), operand
            if weak and flags & BIND_SYMBOL_FLAGS_NON_WEAK_DEFINITION:
                fixups.overrides.append(name)
        elif opcode == SET_ADDEND:
            addend, cursor.position = read_sleb(cursor.data, cursor.position)
        elif opcode == SET_SEGMENT:
            cursor.set_segment(operand)
        elif opcode == ADD_ADDR:
            cursor.skip(cursor.number())
        elif opcode == DO_BIND:
            places = cursor.take(1)
        elif opcode == DO_BIND_ADD_ADDR:
            places = cursor.take(1, cursor.number())
        elif opcode == DO_BIND_ADD_SCALED:
            places = cursor.take(1, 8 * operand)
        elif opcode == DO_BIND_TIMES_SKIPPING:
            places = cursor.take(cursor.number(), cursor.number())
        elif (opcode, operand) != (SET_TYPE, TYPE_POINTER):
            raise damaged(f"its {cursor.table} hold the unknown {opcode | operand:#x}")
        if places:
            if name is None:
                raise damaged(f"its {cursor.table} bind a pointer before naming a symbol")
            bind = Bind(name, ordinal, addend, bool(flags & BIND_SYMBOL_FLAGS_WEAK_IMPORT))
            binds.update(dict.fromkeys(places, bind))
            if lazy:
                fixups.lazy_spans[places[0]] = (entry, cursor.position)


def write_opcodes(draft: Draft, old: Fixups, new: Fixups) -> None:
    """Write again only the streams that changed."""
    if new.rebases != old.rebases:
        for place, target in new.rebases.items() - old.rebases.items():
            draft.write(place, struct.pack("<Q", target))
        draft.tables[REBASES] = _rebase_stream(draft, sorted(new.rebases))
    if new.binds != old.binds:
        draft.tables[BINDS] = _bind_stream(draft, new.binds.items(), (), ordinals=True)
    if (new.weak, new.overrides) != (old.weak, old.overrides):
        stream = _bind_stream(draft, new.weak.items(), new.overrides, ordinals=False)
        draft.tables[WEAK_BINDS] = stream
    if new.lazy != old.lazy:
        draft.tables[LAZY_BINDS] = _lazy_stream(draft, old, new)


def _set_segment(draft: Draft, opcode: int, place: int) -> bytes:
    index, offset = draft.segment_of(place)
    if index > 0xF:
        raise UnsafeRepair("it has more segments than bind opcodes can number")
    return bytes([opcode | index]) + uleb(offset)


def _rebase_stream(draft: Draft, places: list[int]) -> bytes:
    stream = bytearray([REBASE_SET_TYPE | TYPE_POINTER])
    start = 0
    for end, place in enumerate(places, 1):
        follows = end < len(places) and places[end] == place + 8
        if not follows or draft.segment_of(place + 8)[1] == 0:
            stream += _set_segment(draft, REBASE_SET_SEGMENT, places[start])
            stream += bytes([DO_REBASE_TIMES]) + uleb(end - start)
            start = end
    return bytes(stream) + bytes([DONE])


def _symbol(name: str, flags: int) -> bytes:
    return bytes([SET_SYMBOL | flags]) + stored_name(name) + b"\0"


def _ordinal(ordinal: int) -> bytes:
    if ordinal > 0xF:
        return bytes([SET_ORDINAL]) + uleb(ordinal)
    return bytes([SET_ORDINAL_IMM | ordinal if ordinal > 0 else SET_SPECIAL | ordinal & 0xF])


def _bind_stream(
    draft: Draft, binds: Iterable[tuple[int, Bind]], overrides: Iterable[str], *, ordinals: bool
) -> bytes:
    """Sorted by name: before macOS 12, dyld merges the libraries' weak binds as sorted lists."""
    rows = [(stored_name(bind.name), place, bind) for place, bind in binds]
    rows += [(stored_name(name), -1, Bind(name, 0)) for name in overrides]
    stream = bytearray([SET_TYPE | TYPE_POINTER])
    current, addend = None, 0
    for _, place, bind in sorted(rows):
        if place < 0:
            stream += _symbol(bind.name, BIND_SYMBOL_FLAGS_NON_WEAK_DEFINITION)
            current = None
            continue
        if current != (current := bind._replace(addend=0)):
            stream += _ordinal(bind.ordinal) if ordinals else b""
            stream += _symbol(bind.name, bind.optional * BIND_SYMBOL_FLAGS_WEAK_IMPORT)
        if addend != (addend := signed(bind.addend)):
            stream += bytes([SET_ADDEND]) + sleb(addend)
        stream += _set_segment(draft, SET_SEGMENT, place) + bytes([DO_BIND])
    return bytes(stream) + bytes([DONE]) if rows else b""


def _lazy_stream(draft: Draft, old: Fixups, new: Fixups) -> bytes:
    """The stub helper's code holds each entry's offset, so those that stay must not move.

    One that changes is blanked, which reads as a run of separators, and written at the end.
    """
    stream = bytearray(draft.macho.table(LAZY_BINDS) + bytes([DONE]))
    helpers = [section for section in draft.macho.sections if section.name == "__stub_helper"]
    for place, was in old.lazy.items():
        bind = new.lazy.get(place)
        if bind == was:
            continue
        start, end = old.lazy_spans.get(place, (0, 0))
        # lld points a library's own interposable functions straight at them, past the helper.
        field = old.rebases.get(place, 0) + _HELPER_FIELD[draft.macho.arch]
        helped = any(section.addr <= field < section.end for section in helpers)
        if was.addend or not end or (helped and draft.read(field, 4) != struct.pack("<I", start)):
            raise UnsafeRepair("its lazy binds are not laid out as any known linker lays them out")
        stream[start:end] = bytes(end - start)
        if bind:
            if helped:
                draft.write(field, struct.pack("<I", len(stream)))
            stream += _set_segment(draft, SET_SEGMENT, place) + _ordinal(bind.ordinal)
            stream += _symbol(bind.name, bind.optional * BIND_SYMBOL_FLAGS_WEAK_IMPORT)
            stream += bytes([DO_BIND, DONE])
    return bytes(stream) if new.lazy else b""
