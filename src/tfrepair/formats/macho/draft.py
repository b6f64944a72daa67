"""A file being edited, and how it is put together again.

Nothing that is mapped at an address moves. New segments go after the last old one, and
__LINKEDIT, which only load commands refer to, is laid out afresh behind them.
"""

import struct
from bisect import bisect_right
from itertools import pairwise

from tfrepair.formats import round_up
from tfrepair.formats.macho import constants as c
from tfrepair.formats.macho.encoding import padded
from tfrepair.formats.macho.file import KNOWN_COMMANDS, Command, MachOFile, Section, Segment
from tfrepair.formats.macho.signature import Signature
from tfrepair.support.errors import UnsafeRepair

HEADER_PAD = "link with -Wl,-headerpad_max_install_names"
_TABLE_ORDER = (
    *c.DYLD_INFO,
    *(name for name in c.LINKEDIT_DATA.values() if name != "code signature"),
    *("symbol table", "indirect symbols", "string table"),
)


class Draft:
    def __init__(self, macho: MachOFile) -> None:
        _check_editable(macho)
        self.macho = macho
        self.page = c.PAGE_SIZES[macho.arch]
        self.content = bytearray(macho.read(0, macho.linkedit.fileoff, "its segments"))
        self.commands = list(macho.commands)
        self.segments = macho.segments[:-1]  # without __LINKEDIT
        self.tables: dict[str, bytes] = {}  # those that replace the file's own
        self.symbol_runs: list[int] | None = None  # how many are local, exported and imported
        self.next_address = round_up(macho.linkedit.vmaddr, self.page)
        self._starts = [segment.vmaddr for segment in self.segments]

    @property
    def added(self) -> bool:
        return len(self.segments) >= len(self.macho.segments)

    def segment_of(self, address: int) -> tuple[int, int]:
        """Its segment's number, and its offset there."""
        index = max(bisect_right(self._starts, address) - 1, 0)
        return index, address - self._starts[index]

    def _span(self, address: int, size: int) -> slice:
        index, offset = self.segment_of(address)
        segment = self.segments[index]
        if not 0 <= offset <= segment.filesize - size:
            raise UnsafeRepair(f"the edit needs address {address:#x}, which is not in the file")
        return slice(segment.fileoff + offset, segment.fileoff + offset + size)

    def read(self, address: int, size: int) -> bytes:
        return bytes(self.content[self._span(address, size)])

    def write(self, address: int, data: bytes) -> None:
        self.content[self._span(address, len(data))] = data

    def add_segment(self, name: str, section: str, data: bytes, *, code: bool) -> int:
        """Add one at `next_address`, and return that. Data is made read-only once it is bound."""
        if earlier := sum(segment.name.startswith(name) for segment in self.segments):
            name += str(earlier + 1)  # a second relink; tools find a segment by its name
        self.content += bytes(-len(self.content) % self.page)
        address, offset, size = self.next_address, len(self.content), round_up(len(data), self.page)
        self.content += padded(data, self.page)
        self.next_address += size
        protection = c.VM_PROT_READ | (c.VM_PROT_EXECUTE if code else c.VM_PROT_WRITE)
        flags = 0 if code else c.SG_READ_ONLY
        attributes = (c.S_ATTR_PURE_INSTRUCTIONS | c.S_ATTR_SOME_INSTRUCTIONS) * code
        command = c.SEGMENT.pack(
            *(c.LC_SEGMENT_64, c.SEGMENT.size + c.SECTION.size, name.encode()),
            *(address, size, offset, size, protection, protection, 1, flags),
        ) + c.SECTION.pack(
            *(section.encode(), name.encode(), address, len(data), offset, 3),
            *(0, 0, attributes, 0, 0, 0),
        )
        self.commands.insert(self._segment_commands()[-1], Command(c.LC_SEGMENT_64, command))
        self.segments.append(Segment(name, address, size, offset, size, protection, flags, ()))
        self._starts.append(address)
        return address

    def _segment_commands(self) -> list[int]:
        return [i for i, command in enumerate(self.commands) if command.cmd == c.LC_SEGMENT_64]

    def _patch(self, index: int, offset: int, layout: str, *values: int) -> None:
        data = bytearray(self.commands[index].data)
        struct.pack_into(layout, data, offset, *values)
        self.commands[index] = self.commands[index]._replace(data=bytes(data))

    def resize(self, section: Section, size: int) -> None:
        for index, segment in zip(self._segment_commands(), self.segments, strict=False):
            if section in segment.sections:
                start = c.SEGMENT.size + segment.sections.index(section) * c.SECTION.size
                self._patch(index, start + 40, "<Q", size)

    def finish(self) -> bytes:
        """The whole file, signed."""
        content, signature = self.content, Signature(self.macho)
        start, places = len(content), {}
        for name in filter(self.macho.has, _TABLE_ORDER):
            table = self.tables[name] if name in self.tables else self.macho.table(name)
            # Apple's tools accept no gaps, so a table takes in the padding that follows it.
            counted = name in ("symbol table", "indirect symbols")
            offset = len(content)
            content += table
            content += bytes(-len(content) % (16 if name == "string table" else 8))
            places[name] = (offset, len(table) if counted else len(content) - offset)
        places["code signature"] = (len(content), signature.size(len(content)))
        if not self.macho.has("code signature"):
            empty = struct.pack("<4I", c.LC_CODE_SIGNATURE, 16, 0, 0)
            self.commands.append(Command(c.LC_CODE_SIGNATURE, empty))
        size = sum(places["code signature"]) - start
        linkedit = (self.next_address, round_up(size, self.page), start, size)
        self._patch(self._segment_commands()[-1], 24, "<4Q", *linkedit)
        self._point_at(places)
        self._write_commands()
        return bytes(content) + signature.sign(content)

    def _point_at(self, places: dict[str, tuple[int, int]]) -> None:
        def optional(name: str) -> tuple[int, int]:
            return places[name] if places[name][1] else (0, 0)

        for index, (cmd, _) in enumerate(self.commands):
            if cmd in c.LINKEDIT_DATA:
                self._patch(index, 8, "<2I", *places[c.LINKEDIT_DATA[cmd]])
            elif cmd in (c.LC_DYLD_INFO, c.LC_DYLD_INFO_ONLY):
                self._patch(index, 8, "<8I", *(n for name in c.DYLD_INFO for n in optional(name)))
                if not self.macho.find(c.LC_DYLD_EXPORTS_TRIE):
                    self._patch(index, 40, "<2I", *optional("export trie"))
            elif cmd == c.LC_SYMTAB:
                offset, size = places["symbol table"]
                count = size // c.NLIST.itemsize
                self._patch(index, 8, "<4I", offset, count, *places["string table"])
            elif cmd == c.LC_DYSYMTAB:
                offset, size = optional("indirect symbols")
                self._patch(index, 56, "<2I", offset, size // 4)
                if self.symbol_runs:
                    local, exported, imported = self.symbol_runs
                    runs = (0, local, local, exported, local + exported, imported)
                    self._patch(index, 8, "<6I", *runs)

    def _write_commands(self) -> None:
        """They can grow only into the padding that the linker left before the first section."""
        macho = self.macho
        commands = b"".join(command.data for command in self.commands)
        end = c.HEADER.size + len(commands)
        used = [section.offset for section in macho.sections if section.offset and section.size]
        limit = min([*used, macho.text.filesize])
        padding = self.content[macho.commands_end : limit]
        room = max(limit - len(padding.lstrip(b"\0")), macho.commands_end)
        if end > room:
            raise UnsafeRepair(
                f"its header has no room for the new load commands ({end - room} bytes short),"
                " and making room would move its code",
                HEADER_PAD,
            )
        struct.pack_into("<2I", self.content, 16, len(self.commands), len(commands))
        span = max(end, macho.commands_end)
        self.content[c.HEADER.size : span] = commands.ljust(span - c.HEADER.size, b"\0")


def _check_editable(macho: MachOFile) -> None:
    relink = "link it with a current Xcode, for macOS 10.6 or later"
    for command in macho.commands:
        if command.cmd not in KNOWN_COMMANDS:
            raise UnsafeRepair(f"its load command {command.cmd:#x} may refer to tables that move")
    dysymtab = macho.only(c.LC_DYSYMTAB)
    if not (macho.has("bind opcodes") or macho.has("chained fixups")):
        raise UnsafeRepair("it has neither bind opcodes nor chained fixups", relink)
    if not dysymtab or not macho.has("symbol table"):
        raise UnsafeRepair("it lacks LC_SYMTAB or LC_DYSYMTAB", relink)
    counts = dysymtab.fields("<18I")
    if any(counts[index] for index in (7, 9, 11, 15, 17)):
        raise UnsafeRepair("it has classic relocations or a table of modules", relink)
    linkedit = macho.linkedit
    ordered = all(a.vmaddr + a.vmsize <= b.vmaddr for a, b in pairwise(macho.segments))
    last = all(s.fileoff + s.filesize <= linkedit.fileoff for s in macho.segments[:-1])
    if macho.segments[-1] is not linkedit or not ordered or not last:
        raise UnsafeRepair("its segments are out of order, or __LINKEDIT is not the last")
    end = linkedit.fileoff + linkedit.filesize
    if macho.read(end, macho.size - end, "the file").strip(b"\0"):
        raise UnsafeRepair("it has data after __LINKEDIT, which signing it would displace")
