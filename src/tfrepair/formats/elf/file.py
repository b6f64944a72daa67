"""A bounds-checked view of an ELF file's headers. Arrays write through if the buffer does."""

from __future__ import annotations

import struct
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tfrepair.formats import Data, Table, round_up
from tfrepair.formats.elf import constants as c
from tfrepair.support.errors import InputError

_ADDRESS_SPACE = 1 << 56
_MOST_HOLES = 8
_SMALLEST_PAGE = 4096


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    vaddr: int
    paddr: int
    filesz: int
    memsz: int
    align: int


class Section(NamedTuple):
    name: int
    type: int
    flags: int
    addr: int
    offset: int
    size: int
    link: int
    info: int
    addralign: int
    entsize: int


_Record = TypeVar("_Record", Segment, Section)


def damaged(cause: str) -> InputError:
    return InputError(f"damaged ELF file: {cause}")


def _records(kind: type[_Record], layout: str, table: Table) -> list[_Record]:
    """Quicker than `kind(*row)` for each row of `table.tolist()`."""
    return [tuple.__new__(kind, row) for row in struct.iter_unpack(layout, table.tobytes())]


class ElfFile:
    def __init__(self, data: Data, *, loadable: bool = True) -> None:
        """A separate debug file is not `loadable`: its segments describe bytes that it lacks."""
        self.data = data
        self.header = self.table(c.Ehdr, 0, 1, "the header")[0]
        if data[: len(c.IDENT)] != c.IDENT or int(self.header["machine"]) not in c.MACHINES:
            raise damaged("it is not 64-bit little-endian x86_64 or aarch64")
        self.arch = c.MACHINES[int(self.header["machine"])]
        if self.header["phentsize"] != c.Phdr.itemsize:
            raise damaged("its program headers have the wrong size")
        self.program_headers = self.table(
            c.Phdr, int(self.header["phoff"]), int(self.header["phnum"]), "the program headers"
        )
        self.segments = _records(Segment, "<2I6Q", self.program_headers)
        self.loads = [segment for segment in self.segments if segment.type == c.PT_LOAD]
        self.section_headers = self._section_headers()
        self.sections = _records(Section, "<2I4Q2I2Q", self.section_headers)
        ends = [s.offset + s.size for s in self.sections[1:] if s.type != c.SHT_NOBITS]
        self.check(0, max(ends, default=0), "a section")
        if loadable and not self.is_debug_file:
            self._check_segments()

    def _section_headers(self) -> Table:
        offset, count = int(self.header["shoff"]), int(self.header["shnum"])
        if not offset:
            return np.zeros(0, c.Shdr)
        if self.header["shentsize"] != c.Shdr.itemsize:
            raise damaged("its section headers have the wrong size")
        count = count or int(self.table(c.Shdr, offset, 1, "the section headers")[0]["size"])
        return self.table(c.Shdr, offset, count, "the section headers")

    def _check_segments(self) -> None:
        if not self.loads:
            raise damaged("it has no loadable segment")
        for load in self.loads:
            self.check(load.offset, load.filesz, "a segment")
            if load.filesz > load.memsz or load.vaddr + load.memsz > _ADDRESS_SPACE:
                raise damaged("a segment has an impossible size")
            if load.align & (load.align - 1) or load.align > 1 << 32:
                raise damaged("a segment has an impossible alignment")

    @property
    def is_debug_file(self) -> bool:
        code = [s for s in self.sections if s.flags & c.SHF_EXECINSTR]
        return bool(code) and all(section.type == c.SHT_NOBITS for section in code)

    def check(self, offset: int, size: int, what: str) -> None:
        if offset < 0 or size < 0 or offset + size > len(self.data):
            raise damaged(f"{what} would lie past its end; is it truncated?")

    def table(self, layout: np.dtype[Any], offset: int, count: int, what: str) -> Table:
        self.check(offset, count * layout.itemsize, what)
        return np.frombuffer(self.data, layout, count, offset)

    def offset(self, address: int, size: int, what: str) -> int:
        """Where in the file the loader finds these bytes."""
        for load in self.loads:
            if load.vaddr <= address and address + size <= load.vaddr + load.filesz:
                return load.offset + address - load.vaddr
        # The loader maps whole pages, and some patchelf releases leave a table in the rest of one.
        for load in self.loads:
            end = round_up(load.vaddr + load.filesz, _SMALLEST_PAGE)
            if load.filesz == load.memsz and load.vaddr <= address and address + size <= end:
                self.check(load.offset + address - load.vaddr, size, what)
                return load.offset + address - load.vaddr
        raise damaged(f"{what} would lie outside its segments")

    def read(self, address: int, size: int) -> bytes:
        """Up to `size` bytes; fewer where their segment ends."""
        for load in self.loads:
            if load.vaddr <= address < load.vaddr + load.filesz:
                start = load.offset + address - load.vaddr
                return bytes(self.data[start : min(start + size, load.offset + load.filesz)])
        return b""

    def table_at(self, layout: np.dtype[Any], address: int, count: int, what: str) -> Table:
        if not count:
            return np.zeros(0, layout)
        return self.table(layout, self.offset(address, count * layout.itemsize, what), count, what)

    def unpack_at(self, layout: str, address: int, what: str) -> tuple[int, ...]:
        offset = self.offset(address, struct.calcsize(layout), what)
        return struct.unpack_from(layout, self.data, offset)

    @property
    def is_data(self) -> bool:
        """Whether the loader would not link it: a debug file, or a static executable."""
        is_static = self.header["type"] == c.ET_EXEC and not self.segment(c.PT_DYNAMIC)
        return bool(self.is_debug_file or is_static)

    def segment(self, kind: int) -> Segment | None:
        return next((segment for segment in self.segments if segment.type == kind), None)

    def section(self, kind: int) -> Section | None:
        return next((section for section in self.sections if section.type == kind), None)

    def check_section_names(self) -> int:
        """Return where in the file they are."""
        if not self.sections:
            return 0
        index = int(self.header["shstrndx"])
        index = self.sections[0].link if index == c.SHN_XINDEX else index
        if index >= len(self.sections):
            raise damaged("its section names are missing")
        return self.sections[index].offset

    @cached_property
    def section_names(self) -> list[str]:
        start = self.check_section_names()
        fields = (self.data[start + s.name : start + s.name + 64] for s in self.sections)
        return [field.partition(b"\0")[0].decode("latin-1") for field in fields]

    @cached_property
    def writable_spans(self) -> list[tuple[int, int]]:
        """The addresses that can still be written once relocation is over."""
        spans = [(s.vaddr, s.vaddr + s.memsz) for s in self.loads if s.flags & c.PF_W]
        fixed = [(s.vaddr, s.memsz) for s in self.segments if s.type == c.PT_GNU_RELRO]
        named = zip(self.sections, self.section_names, strict=True)
        fixed += [(s.addr, s.size) for s, name in named if name == ".data.rel.ro"]
        for hole, size in fixed[:_MOST_HOLES]:
            halves = (((a, min(b, hole)), (max(a, hole + size), b)) for a, b in spans)
            spans = [(start, end) for pair in halves for start, end in pair if start < end]
        return spans

    @cached_property
    def build_id(self) -> str | None:
        notes = [(s.offset, s.size) for s in self.sections if s.type == c.SHT_NOTE]
        notes = notes or [(s.offset, s.filesz) for s in self.segments if s.type == c.PT_NOTE]
        for offset, size in notes:
            self.check(offset, size, "a note")
            end = offset + size
            while offset + 12 <= end:
                name_size, value_size, kind = struct.unpack_from("<III", self.data, offset)
                value = offset + 12 + (name_size + 3) // 4 * 4
                if kind == c.NT_GNU_BUILD_ID and self.data[offset + 12 : offset + 16] == b"GNU\0":
                    return self.data[value : min(value + value_size, end)].hex()
                offset = value + (value_size + 3) // 4 * 4
        return None
