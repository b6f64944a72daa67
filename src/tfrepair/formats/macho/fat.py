"""Which architectures a file holds, and where in a universal file each one is."""

import struct
from itertools import pairwise
from typing import NamedTuple

from tfrepair.formats import LIBRARY_NAME, Data, round_up
from tfrepair.formats.macho import constants as c
from tfrepair.formats.macho.encoding import damaged
from tfrepair.support.errors import UnsafeRepair

_ENTRIES = {c.FAT_MAGIC: struct.Struct(">5I"), c.FAT_MAGIC_64: struct.Struct(">2I2QI4x")}
# A Java class has the same magic number, followed by a version of 45 or more.
_MOST_SLICES = 44
_LARGEST_ALIGNMENT = 15


class Slice(NamedTuple):
    cputype: int
    cpusubtype: int
    offset: int
    size: int
    align: int

    @property
    def arch(self) -> str | None:
        return arch_of(self.cputype, self.cpusubtype)


def arch_of(cputype: int, cpusubtype: int) -> str | None:
    """Python does not run as arm64e, so such code is only data."""
    arch = c.CPU_TYPES.get(cputype)
    return None if (arch, cpusubtype & 0xFF) == ("aarch64", c.CPU_SUBTYPE_ARM64E) else arch


def architectures(head: bytes, member: str) -> list[str]:
    if head[:4] in _ENTRIES:
        if listed := _listed(head):
            return list(dict.fromkeys(entry.arch for entry in listed if entry.arch))
    elif len(head) >= c.HEADER.size:
        _, cputype, cpusubtype, filetype, *_ = c.HEADER.unpack_from(head)
        arch = arch_of(cputype, cpusubtype)
        if arch and filetype in (c.MH_EXECUTE, c.MH_DYLIB, c.MH_BUNDLE):
            return [arch]
        if cputype in (*c.CPU_TYPES, c.CPU_TYPE_POWERPC64) and 0 < filetype <= c.MH_FILESET:
            return []
    if LIBRARY_NAME.search(member):
        raise damaged("its header is invalid or truncated")
    return []


def _listed(data: Data) -> list[Slice]:
    """Empty if this is no table of slices."""
    entry = _ENTRIES[bytes(data[:4])]
    count = int.from_bytes(data[4:8], "big")
    if count > _MOST_SLICES or len(data) < 8 + count * entry.size:
        return []
    return [Slice(*entry.unpack_from(data, 8 + index * entry.size)) for index in range(count)]


def _slices(data: Data) -> list[Slice]:
    slices = sorted(_listed(data), key=lambda entry: entry.offset)
    if not slices or any(entry.align > _LARGEST_ALIGNMENT for entry in slices):
        raise damaged("its table of architectures is invalid")
    if any(entry.offset + entry.size > len(data) for entry in slices):
        raise damaged("it is truncated: one of its architectures runs past the end")
    if any(first.offset + first.size > second.offset for first, second in pairwise(slices)):
        raise damaged("two of its architectures overlap")
    return slices


def locate(data: Data, arch: str) -> tuple[int, int]:
    """The offset and size of one architecture's file."""
    if bytes(data[:4]) not in _ENTRIES:
        return 0, len(data)
    for entry in _slices(data):
        if entry.arch == arch:
            return entry.offset, entry.size
    raise damaged(f"it has no code for {arch}")


def with_slice(data: bytes, arch: str, content: bytes) -> bytes:
    """The same file, with one architecture replaced and the others byte for byte."""
    if data[:4] not in _ENTRIES:
        return content
    slices, entry = _slices(data), _ENTRIES[data[:4]]
    if sum(old.arch == arch for old in slices) > 1:
        raise UnsafeRepair(
            f"it holds two variants of {arch}, and dyld may choose either",
            "remove one with lipo -remove",
        )
    table, body = bytearray(data[:8]), bytearray()
    start = 8 + len(slices) * entry.size
    for old in slices:
        part = content if old.arch == arch else data[old.offset : old.offset + old.size]
        offset = round_up(start + len(body), 1 << old.align)
        table += entry.pack(*old._replace(offset=offset, size=len(part)))
        body += bytes(offset - start - len(body)) + part
    return bytes(table + body)
