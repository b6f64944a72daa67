"""LC_DYLD_CHAINED_FIXUPS: each pointer says what it leads to, and how far off the next one is."""

import struct
from collections import defaultdict

from tfrepair.formats.macho.draft import Draft
from tfrepair.formats.macho.encoding import MASK, damaged, model_name, padded, signed, stored_name
from tfrepair.formats.macho.file import MachOFile, Segment
from tfrepair.formats.macho.fixups import Bind, Fixups, check_ordinal
from tfrepair.support import limits
from tfrepair.support.errors import UnsafeRepair

TABLE = "chained fixups"
DYLD_CHAINED_PTR_64, DYLD_CHAINED_PTR_64_OFFSET = 2, 6
DYLD_CHAINED_IMPORT, DYLD_CHAINED_IMPORT_ADDEND, DYLD_CHAINED_IMPORT_ADDEND64 = 1, 2, 3
DYLD_CHAINED_PTR_START_NONE = 0xFFFF

_HEADER = struct.Struct("<7I")
_STARTS = struct.Struct("<IHHQIH")
_IMPORTS = {
    DYLD_CHAINED_IMPORT: struct.Struct("<I"),
    DYLD_CHAINED_IMPORT_ADDEND: struct.Struct("<Ii"),
    DYLD_CHAINED_IMPORT_ADDEND64: struct.Struct("<Qq"),
}
_TARGET = (1 << 36) - 1
_STRIDE = 4


def read_chains(macho: MachOFile) -> Fixups:
    data, fixups = macho.table(TABLE), Fixups()
    try:
        imports = _read_imports(macho, data)
        for segment, page_size, pointer_format, starts in _read_starts(macho, data):
            base = macho.base if pointer_format == DYLD_CHAINED_PTR_64_OFFSET else 0
            _follow(macho.content(segment), segment, page_size, starts, base, imports, fixups)
    except (struct.error, ValueError, IndexError):
        raise damaged("its chained fixups lead outside their tables") from None
    return fixups


def _read_imports(macho: MachOFile, data: bytes) -> list[Bind]:
    version, _, start, pool, count, kind, compressed = _HEADER.unpack_from(data)
    if version or compressed or kind not in _IMPORTS:
        raise damaged("its chained fixups are in an unknown format")
    limits.check_symbols(count, "imports")
    bits, name_shift = (16, 32) if kind == DYLD_CHAINED_IMPORT_ADDEND64 else (8, 9)
    entry, budget = _IMPORTS[kind], limits.NAME_BYTES_PER_TABLE_BYTE * macho.size
    imports = []
    for index in range(count):
        word, *addend = entry.unpack_from(data, start + index * entry.size)
        ordinal = word & ((1 << bits) - 1)
        if ordinal > (1 << bits) - 16:
            ordinal = signed(ordinal, bits)
        first = pool + (word >> name_shift)
        name = model_name(data[first : data.index(b"\0", first)].decode("latin-1"))
        budget -= len(name)
        if budget < 0:
            raise damaged("its imports spell far more text than the file holds")
        check_ordinal(ordinal, len(macho.needed))
        imports.append(Bind(name, ordinal, sum(addend), bool(word >> bits & 1)))
    return imports


def _read_starts(macho: MachOFile, data: bytes) -> list[tuple[Segment, int, int, tuple[int, ...]]]:
    """For each segment with fixups: its page size, its pointer format and each page's first."""
    image = _HEADER.unpack_from(data)[1]
    (count,) = struct.unpack_from("<I", data, image)
    if count > len(macho.segments):
        raise damaged("its chained fixups name a segment that it does not have")
    found = []
    offsets = struct.unpack_from(f"<{count}I", data, image + 4)
    for segment, offset in zip(macho.segments, offsets, strict=False):
        if offset:
            _, page_size, pointers, address, _, pages = _STARTS.unpack_from(data, image + offset)
            if pointers not in (DYLD_CHAINED_PTR_64, DYLD_CHAINED_PTR_64_OFFSET):
                raise damaged(f"its chained fixups have the unknown pointer format {pointers}")
            if page_size not in (0x1000, 0x4000) or address != segment.vmaddr - macho.base:
                raise damaged(f"its chained fixups do not match segment {segment.name!r}")
            starts = struct.unpack_from(f"<{pages}H", data, image + offset + _STARTS.size)
            found.append((segment, page_size, pointers, starts))
    return found


def _follow(
    content: bytes,
    segment: Segment,
    page_size: int,
    starts: tuple[int, ...],
    base: int,
    imports: list[Bind],
    fixups: Fixups,
) -> None:
    for page, start in enumerate(starts):
        offset, more = page * page_size + start, start != DYLD_CHAINED_PTR_START_NONE
        while more:
            if offset >= (page + 1) * page_size:
                raise damaged("one of its fixup chains leaves its page")
            (word,) = struct.unpack_from("<Q", content, offset)
            if word >> 63:
                bind = imports[word & 0xFFFFFF]
                if addend := word >> 24 & 0xFF:
                    bind = bind._replace(addend=bind.addend + addend)
                fixups.binds[segment.vmaddr + offset] = bind
            else:
                target = base + (word & _TARGET) | (word >> 36 & 0xFF) << 56
                fixups.rebases[segment.vmaddr + offset] = target
            step = _STRIDE * (word >> 51 & 0xFFF)
            offset, more = offset + step, step > 0


def write_chains(draft: Draft, old: Fixups, new: Fixups) -> None:
    """Lay every chain again, and write the table that goes with them."""
    macho = draft.macho
    if new == old and not draft.added:
        return
    used = _read_starts(macho, macho.table(TABLE))
    _, page_size, pointer_format, _ = used[0] if used else (0, draft.page, DYLD_CHAINED_PTR_64, 0)
    base = macho.base if pointer_format == DYLD_CHAINED_PTR_64_OFFSET else 0
    imports: dict[Bind, int] = {}
    pages: dict[int, dict[int, int]] = defaultdict(dict)  # each segment's pages' first pointers
    following = (0, 0, 0)
    for place in sorted(new.rebases.keys() | new.binds.keys(), reverse=True):
        index, offset = draft.segment_of(place)
        page = offset // page_size
        step = following[2] - place if following[:2] == (index, page) else 0
        if bind := new.binds.get(place):
            inline = bind.addend if 0 <= bind.addend <= 0xFF else 0
            imported = bind._replace(addend=signed(bind.addend - inline))
            word = 1 << 63 | inline << 24 | imports.setdefault(imported, len(imports))
        else:
            target = new.rebases[place] & MASK
            word = target >> 56 << 36 | (target & MASK >> 8) - base
            if not 0 <= (target & MASK >> 8) - base <= _TARGET:
                raise UnsafeRepair(f"the pointer at {place:#x} leads too far for a chained fixup")
        if step % _STRIDE:
            raise UnsafeRepair(f"the pointer at {place:#x} is not aligned")
        draft.write(place, struct.pack("<Q", word | step // _STRIDE << 51))
        pages[index][page] = offset % page_size
        following = (index, page, place)

    starts = _starts_table(draft, pages, page_size, pointer_format)
    kind, entries, pool = _import_table(list(imports))
    first = len(padded(bytes(_HEADER.size)))
    offsets = (first, first + len(starts), first + len(starts) + len(entries))
    header = _HEADER.pack(0, *offsets, len(imports), kind, 0)
    draft.tables[TABLE] = padded(header) + starts + entries + pool


def _starts_table(
    draft: Draft, pages: dict[int, dict[int, int]], page_size: int, pointer_format: int
) -> bytes:
    count = len(draft.segments) + 1  # __LINKEDIT is counted too
    offsets, body = [0] * count, b""
    first = len(padded(bytes(4 + 4 * count)))
    for index, firsts in sorted(pages.items()):
        offsets[index] = first + len(body)
        starts = [firsts.get(page, DYLD_CHAINED_PTR_START_NONE) for page in range(max(firsts) + 1)]
        size = _STARTS.size + 2 * len(starts)
        address = draft.segments[index].vmaddr - draft.macho.base
        head = _STARTS.pack(size, page_size, pointer_format, address, 0, len(starts))
        body += padded(head + struct.pack(f"<{len(starts)}H", *starts))
    return padded(struct.pack(f"<{count + 1}I", count, *offsets)) + body


def _import_table(imports: list[Bind]) -> tuple[int, bytes, bytes]:
    """The narrowest format that holds them, its entries, and their names."""
    pool, offsets = bytearray(1), {}
    for name in dict.fromkeys(bind.name for bind in imports):
        offsets[name] = len(pool)
        pool += stored_name(name) + b"\0"
    wide = any(bind.ordinal > 0xF0 or signed(bind.addend, 32) != bind.addend for bind in imports)
    if wide or len(pool) >> 23:
        kind, bits, name_shift = DYLD_CHAINED_IMPORT_ADDEND64, 16, 32
    else:
        addends = any(bind.addend for bind in imports)
        kind, bits, name_shift = (
            DYLD_CHAINED_IMPORT_ADDEND if addends else DYLD_CHAINED_IMPORT,
            8,
            9,
        )
    entries = bytearray()
    for name, ordinal, addend, optional in imports:
        word = ordinal & ((1 << bits) - 1) | optional << bits | offsets[name] << name_shift
        entries += _IMPORTS[kind].pack(word, *([] if kind == DYLD_CHAINED_IMPORT else [addend]))
    return kind, bytes(entries), bytes(pool)
