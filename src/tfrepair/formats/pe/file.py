"""A bounds-checked view of a PE file. Addresses are RVAs, and arrays write through."""

from __future__ import annotations

import struct
from bisect import bisect_right
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tfrepair.formats import Data, Table, round_up
from tfrepair.formats.pe import constants as c
from tfrepair.support import limits
from tfrepair.support.errors import InputError


class Section(NamedTuple):
    name: bytes
    start: int
    end: int
    offset: int
    stored: int  # how many of its bytes the file holds; the rest are zero
    flags: int

    @property
    def is_code(self) -> bool:
        return bool(self.flags & c.IMAGE_SCN_MEM_EXECUTE)

    @property
    def is_writable(self) -> bool:
        return bool(self.flags & c.IMAGE_SCN_MEM_WRITE)


def damaged(cause: str) -> InputError:
    return InputError(f"damaged PE file: {cause}")


def headers_offset(data: Data) -> int | None:
    """Where the DOS header says that the PE headers are."""
    field = bytes(data[c.E_LFANEW : c.E_LFANEW + 4])
    return int.from_bytes(field, "little") if len(field) == 4 else None


class PeFile:
    def __init__(self, data: Data) -> None:
        self.data = data
        start = headers_offset(data) or 0
        self.header = header = self._stored(c.NT_HEADERS, start, 1, "the header")[0]
        if data[:2] != b"MZ" or data[start : start + 4] != c.SIGNATURE:
            raise damaged("it has no PE signature")
        if header["Machine"] != c.IMAGE_FILE_MACHINE_AMD64 or header["Magic"] != c.PE32_PLUS:
            raise damaged("it is not a 64-bit image for x64")
        self.base = int(header["ImageBase"])
        count = min(int(header["NumberOfRvaAndSizes"]), c.IMAGE_NUMBEROF_DIRECTORY_ENTRIES)
        directories = start + c.NT_HEADERS.itemsize
        sections = start + c.OPTIONAL_HEADER + int(header["SizeOfOptionalHeader"])
        if directories + 8 * count > sections:
            raise damaged("its optional header is too small")
        if 8 * count < sections - directories and any(data[directories + 8 * count : sections]):
            raise damaged("its optional header has more directories than it counts")
        self.directories = self._stored(c.DWORD, directories, 2 * count, "the header").reshape(
            -1, 2
        )
        self.section_headers = self._stored(
            c.SECTION_HEADER, sections, int(header["NumberOfSections"]), "the section table"
        )
        self.headers_end = sections + self.section_headers.nbytes
        self.sections = self._sections()
        self._starts = [section.start for section in self.sections]
        self._text_left = limits.NAME_BYTES_PER_TABLE_BYTE * len(data)
        self._check_directories()

    def _stored(self, kind: np.dtype[Any], offset: int, count: int, what: str) -> Table:
        if offset + count * kind.itemsize > len(self.data):
            raise damaged(f"{what} runs past the end of the file")
        return np.frombuffer(self.data, kind, count, offset)

    def _sections(self) -> list[Section]:
        """The loader demands that they follow each other in memory, without gap or overlap."""
        header = self.header
        in_memory, in_file = int(header["SectionAlignment"]), int(header["FileAlignment"])
        if not 0 < in_file <= in_memory or in_file & (in_file - 1) or in_memory & (in_memory - 1):
            raise damaged("its alignments are impossible")
        if not self.headers_end <= int(header["SizeOfHeaders"]) <= len(self.data):
            raise damaged("its headers have an impossible size")
        sections: list[Section] = []
        free = round_up(int(header["SizeOfHeaders"]), in_memory)
        for name, size, start, stored, offset, _, flags in self.section_headers.tolist():
            if start != free:
                raise damaged("its sections overlap or leave a gap")
            if stored and offset + stored > len(self.data):
                raise damaged("a section runs past the end of the file")
            size = size or stored
            sections.append(Section(name, start, start + size, offset, min(size, stored), flags))
            free = round_up(start + size, in_memory)
        if sum(section.stored for section in sections) > len(self.data):
            raise damaged("its sections overlap in the file")
        if free != round_up(int(header["SizeOfImage"]), in_memory):
            raise damaged("its sections do not add up to its size")
        return sections

    def _check_directories(self) -> None:
        for index, (address, size) in enumerate(self.directories.tolist()):
            if index == c.IMAGE_DIRECTORY_ENTRY_SECURITY:
                if size and address + size > len(self.data):
                    raise damaged("its signature runs past the end of the file")
            elif address and address + size > int(self.header["SizeOfImage"]):
                raise damaged("a data directory lies outside the image")
        entry = int(self.header["AddressOfEntryPoint"])
        if entry and not self.is_code(entry):
            raise damaged("its entry point is not code")

    def directory(self, index: int) -> tuple[int, int]:
        """Its address and size, or zeros."""
        address, size = (
            self.directories[index].tolist() if index < len(self.directories) else (0, 0)
        )
        return (address, size) if address else (0, 0)

    def section(self, address: int) -> Section | None:
        index = bisect_right(self._starts, address)
        return (
            self.sections[index - 1] if index and address < self.sections[index - 1].end else None
        )

    def is_code(self, address: int) -> bool:
        section = self.section(address)
        return bool(section and section.is_code)

    def is_writable(self, address: int) -> bool:
        section = self.section(address)
        return bool(section and section.is_writable)

    def span(self, address: int) -> tuple[int, int]:
        """The file offsets from this address to the end of its section."""
        section = self.section(address)
        if section is None or address - section.start >= section.stored:
            return 0, 0
        return section.offset + address - section.start, section.offset + section.stored

    def read(self, address: int, size: int) -> bytes:
        """As many of these bytes as the file holds."""
        start, end = self.span(address)
        return bytes(self.data[start : min(start + size, end)])

    def table(self, kind: np.dtype[Any], address: int, count: int, what: str) -> Table:
        start, end = self.span(address)
        if start + count * kind.itemsize > end:
            raise damaged(f"{what} lies outside its section")
        return np.frombuffer(self.data, kind, count, start)

    def unpack(self, layout: str, address: int, what: str) -> tuple[int, ...]:
        start, end = self.span(address)
        if start + struct.calcsize(layout) > end:
            raise damaged(f"{what} lies outside its section")
        return struct.unpack_from(layout, self.data, start)

    def write(self, address: int, content: bytes) -> None:
        self.table(np.dtype("u1"), address, len(content), "an edit")[:] = list(content)

    def string(self, address: int, what: str) -> str:
        start, end = self.span(address)
        stop = self.data.find(b"\0", start, end)
        if stop < 0:
            raise damaged(f"{what} lies outside its section")
        self._text_left -= stop - start
        if self._text_left < 0:
            raise damaged("its names overlap far more than a linker makes them")
        return self.data[start:stop].decode("latin-1")

    @cached_property
    def relocations(self) -> dict[int, int]:
        """Each word that holds an absolute address, and the address of its relocation entry."""
        what = "a relocation block"
        block, size = self.directory(c.IMAGE_DIRECTORY_ENTRY_BASERELOC)
        end, found = block + size, {}
        while block < end:
            page, length = self.unpack("<II", block, what)
            if length < 8 or length % 2 or block + length > end:
                raise damaged(f"{what} has an impossible size")
            entries = self.table(c.WORD, block, length // 2, what)[4:].tolist()
            for index, entry in enumerate(entries):
                if entry >> 12 == c.IMAGE_REL_BASED_DIR64:
                    found[page + (entry & 0xFFF)] = block + 8 + 2 * index
                elif entry >> 12 != c.IMAGE_REL_BASED_ABSOLUTE:
                    raise damaged("a relocation is not of the one kind that x64 has")
            block += length
        return found

    def pointer(self, place: int) -> int | None:
        """Where the absolute address stored here leads, unless it is null."""
        (value,) = self.unpack("<Q", place, "a pointer")
        return value - self.base if value else None
