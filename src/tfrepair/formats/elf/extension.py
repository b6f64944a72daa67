"""Adding data, code, symbols and relocations to an ELF file without moving what is there.

They go in new segments at the end. Each has a section, and the program headers stay right after
the ELF header, because `strip` rebuilds a file from its sections and expects the headers there.
"""

from __future__ import annotations

import numpy as np

from tfrepair.formats import round_up
from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.dynamic import Dynamic
from tfrepair.formats.elf.file import Section, Segment
from tfrepair.support.errors import UnsafeRepair

_PAGE = {"x86_64": 0x1000, "aarch64": 0x10000}
_ALIGNMENT = 16
# The sections that nothing refers to but these tags and their own segments, so that they can move.
_ADDRESS_TAGS = (
    *(c.DT_HASH, c.DT_GNU_HASH, c.DT_STRTAB, c.DT_SYMTAB, c.DT_RELA, c.DT_JMPREL),
    *(c.DT_VERSYM, c.DT_VERDEF, c.DT_VERNEED),
)
_NOTE_SEGMENTS = (c.PT_NOTE, c.PT_GNU_PROPERTY, c.PT_INTERP)
_NEW_SEGMENTS = 3


class Extension:
    """Use in this order: `add_data`, `add_code`, `finish`. Tables can be replaced at any time."""

    def __init__(self, dynamic: Dynamic) -> None:
        self.dynamic, self.elf = dynamic, dynamic.elf
        if not 0 < len(self.elf.sections) < c.SHN_LORESERVE - _NEW_SEGMENTS:
            raise UnsafeRepair("its section headers cannot be extended")
        self.sections = list(self.elf.sections)
        self.segments = list(self.elf.segments)
        self._tail = bytearray()
        self._names = bytearray()
        self._top = max(load.vaddr + load.memsz for load in self.elf.loads)
        self._moved: dict[int, bytes] = {}  # new content, by section number

    @property
    def next_address(self) -> int:
        """Where the next segment will be loaded."""
        page = _PAGE[self.elf.arch]
        return round_up(self._top, page) + self._next_offset % page

    @property
    def _next_offset(self) -> int:
        return round_up(len(self.elf.data) + len(self._tail), _ALIGNMENT)

    def add_data(self, content: bytes) -> int:
        """Load writable data, and return its address."""
        address = self.next_address
        self._add_section(".tfrepair.data", content, c.SHF_WRITE, c.PF_W)
        return address

    def add_code(self, code: bytes) -> int:
        """Load code at `next_address`, and return the number of its section."""
        self._add_section(".tfrepair.text", code, c.SHF_EXECINSTR, c.PF_X)
        return len(self.sections) - 1

    def replace_table(self, tag: int, content: bytes) -> None:
        """Give new content to the table that a dynamic tag points at."""
        for number, section in enumerate(self.sections):
            if (
                section.flags & c.SHF_ALLOC
                and section.size
                and section.addr == self.dynamic.tags.get(tag)
            ):
                self._moved[number] = content
                return
        raise UnsafeRepair("its sections do not describe its dynamic tables")

    def _append(self, content: bytes) -> int:
        offset = self._next_offset
        self._tail += bytes(offset - len(self.elf.data) - len(self._tail)) + content
        return offset

    def _add_segment(self, content: bytes, flags: int) -> Segment:
        address, size = self.next_address, len(content)
        offset = self._append(content)
        page = _PAGE[self.elf.arch]
        segment = Segment(c.PT_LOAD, c.PF_R | flags, offset, address, address, size, size, page)
        # PT_LOAD entries must be in order of address.
        last = max(index for index, other in enumerate(self.segments) if other.type == c.PT_LOAD)
        self.segments.insert(last + 1, segment)
        self._top = address + size
        return segment

    def _add_section(self, name: str, content: bytes, flags: int, permissions: int) -> None:
        if not content:
            return
        segment = self._add_segment(content, permissions)
        label = self.sections[int(self.elf.header["shstrndx"])].size + len(self._names)
        self._names += name.encode() + b"\0"
        place = (segment.vaddr, segment.offset, len(content))
        self.sections.append(
            Section(label, c.SHT_PROGBITS, c.SHF_ALLOC | flags, *place, 0, 0, _ALIGNMENT, 0)
        )

    def _content(self, section: Section) -> bytes:
        return bytes(self.elf.data[section.offset : section.offset + section.size])

    def _make_room(self, end: int) -> None:
        """Move the sections that the longer program header table will cover."""
        first = self.elf.loads[0]
        if first.offset or first.filesz < end:
            raise UnsafeRepair("its first segment has no room for more program headers")
        notes = [s for s in self.segments if s.type in _NOTE_SEGMENTS and s.offset < end]
        movable = {self.dynamic.tags.get(tag) for tag in _ADDRESS_TAGS}
        for number, section in enumerate(self.elf.sections):
            if section.type == c.SHT_NOBITS or not section.size or not number:
                continue
            in_note = any(s.offset <= section.offset < s.offset + s.filesz for s in notes)
            if section.offset < end and not in_note and section.addr not in movable:
                raise UnsafeRepair("it has no room for more program headers")
            if section.offset < end or in_note:
                self._moved.setdefault(number, self._content(section))

    def _keep_relocations_together(self) -> None:
        """Move DT_JMPREL with DT_RELA: see `Dynamic.relocations_adjoin`. Their order stays."""
        tags = self.dynamic.tags
        if any(self.sections[number].addr == tags.get(c.DT_RELA) for number in self._moved):
            for number, section in enumerate(self.sections):
                loaded = section.flags & c.SHF_ALLOC and section.size
                if loaded and section.addr == tags.get(c.DT_JMPREL):
                    self._moved.setdefault(number, self._content(section))

    def _move_tables(self) -> None:
        blob, places = bytearray(), {}
        for number in sorted(self._moved, key=lambda number: self.sections[number].addr):
            alignment = min(max(self.sections[number].addralign, 1), _ALIGNMENT)
            blob += bytes(-len(blob) % alignment)
            places[number] = len(blob)
            blob += self._moved[number]
        if not blob:
            return
        load = self._add_segment(bytes(blob), 0)
        tags = dict(self.dynamic.tags)
        for number, place in places.items():
            old = self.sections[number]
            address, offset = load.vaddr + place, load.offset + place
            self.sections[number] = old._replace(
                addr=address, offset=offset, size=len(self._moved[number])
            )
            self.elf.table(np.dtype("u1"), old.offset, old.size, "a section")[:] = 0
            for tag in _ADDRESS_TAGS:
                if tags.get(tag) == old.addr:
                    self.dynamic.set(tag, address)
            for index, segment in enumerate(self.segments):
                if segment.type in _NOTE_SEGMENTS and segment.offset == old.offset:
                    self.segments[index] = segment._replace(
                        offset=offset, vaddr=address, paddr=address
                    )

    def finish(self) -> bytes:
        """Update the file's headers in place, and return what to append to it."""
        start = c.Ehdr.itemsize
        self._make_room(start + (len(self.segments) + 1) * c.Phdr.itemsize)
        self._keep_relocations_together()
        self._move_tables()
        header, size = self.elf.header, len(self.segments) * c.Phdr.itemsize
        address = self.elf.loads[0].vaddr + start
        segments = [
            Segment(c.PT_PHDR, c.PF_R, start, address, address, size, size, 8)
            if segment.type == c.PT_PHDR
            else segment
            for segment in self.segments
        ]
        self.elf.table(c.Phdr, start, len(segments), "the program headers")[:] = segments

        names = self.sections[int(header["shstrndx"])]
        content = self._content(names) + self._names
        moved = names._replace(offset=self._append(content), size=len(content))
        self.sections[int(header["shstrndx"])] = moved
        header["shoff"] = self._append(np.array(self.sections, c.Shdr).tobytes())
        header["phoff"], header["phnum"], header["shnum"] = start, len(segments), len(self.sections)
        return bytes(self._tail)
