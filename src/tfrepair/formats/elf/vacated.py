"""Dropping the segments that an edit has emptied.

patchelf and our own extension move tables out of segments that an earlier tool added for them. GNU
strip lays a file out by its sections, and gives a segment without any an offset that cannot load.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tfrepair.formats import mapped
from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.file import ElfFile, Segment


@contextmanager
def dropping_vacated(file: Path) -> Iterator[None]:
    """A segment that had no section before the edit may hold anything, and stays."""
    with mapped(file) as data:
        unknown = {segment.vaddr for segment in _without_sections(ElfFile(data))}
    yield
    with mapped(file, writable=True) as data:
        elf = ElfFile(data)
        vacated = [segment for segment in _without_sections(elf) if segment.vaddr not in unknown]
        if not vacated or not elf.sections:
            return
        kept = [segment for segment in elf.segments if segment not in vacated]
        size = len(kept) * c.Phdr.itemsize
        kept = [s._replace(filesz=size, memsz=size) if s.type == c.PT_PHDR else s for s in kept]
        elf.table(c.Phdr, int(elf.header["phoff"]), len(kept), "the program headers")[:] = kept
        elf.header["phnum"] = len(kept)


def _without_sections(elf: ElfFile) -> list[Segment]:
    """The loaded segments that no section and no other segment touches, nor a header."""
    used = [(s.addr, s.size) for s in elf.sections if s.flags & c.SHF_ALLOC]
    used += [(s.vaddr, s.memsz) for s in elf.segments if s.type != c.PT_LOAD]
    return [
        load
        for load in elf.loads[1:]
        if not load.offset <= int(elf.header["phoff"]) < load.offset + load.filesz
        if not any(n and at < load.vaddr + load.memsz and load.vaddr < at + n for at, n in used)
    ]
