"""A library that holds nothing, and depends on one beside it.

It stands at the old path of a renamed library. dlsym on its handle searches its dependencies, and
RTLD_GLOBAL applies to them too. It has no soname, so opening it by path takes no name.

It lists that library's exports, or a linker that is given its path would drop it as unneeded. Its
hash table is empty, so the loader finds none of them there.
"""

import struct
from pathlib import Path

import numpy as np

from tfrepair.formats import Table, mapped, round_up
from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.dynamic import Dynamic
from tfrepair.formats.elf.file import ElfFile

_PT_GNU_STACK = 0x6474E551  # without it, glibc makes every stack executable
_ALIGNMENT = 0x10000  # the largest page of either architecture
_SEGMENTS, _ENTRIES = 3, 8
_DYNAMIC_SECTION = 4


def _exports(dynamic: Dynamic, strings: bytes) -> tuple[Table, bytes]:
    """Return a table of each export's default version, and `strings` with their names."""
    symbols = dynamic.symbols
    chosen = symbols.exported
    if len(dynamic.version_indices):
        chosen &= dynamic.version_indices >> 15 == 0
    names = [name + b"\0" for name in symbols.raw_names(chosen)]
    table = np.zeros(len(names) + 1, c.Sym)
    table[1:] = symbols.entries[chosen]
    table["name"][1:] = np.cumsum([len(strings), *map(len, names)])[:-1]
    table["shndx"][1:] = _DYNAMIC_SECTION
    binding = np.where(symbols.binding == c.STB_GLOBAL, c.STB_GLOBAL, c.STB_WEAK)
    kind = np.where(symbols.type == c.STT_GNU_IFUNC, c.STT_FUNC, symbols.type)
    table["info"][1:] = (binding << 4 | kind)[chosen]
    return table, strings + b"".join(names)


def forwarder(library: Path, name: str) -> bytes:
    """Return a library whose only dependency is `library`, as the file `name` in its own folder."""
    with mapped(library) as data:
        elf = ElfFile(data)
        paths = b"\0$ORIGIN\0" + name.encode(errors="surrogateescape") + b"\0"
        arch, (table, strings) = elf.arch, _exports(Dynamic(elf), paths)
    labels = b"\0.hash\0.dynsym\0.dynstr\0.dynamic\0.shstrtab\0"
    contents = [
        struct.pack("<2I", 1, len(table)) + bytes(4 + 4 * len(table)),  # one bucket, which is empty
        table.tobytes(),
        strings,
        bytes(_ENTRIES * c.Dyn.itemsize),
        labels,
    ]
    places = [c.Ehdr.itemsize + _SEGMENTS * c.Phdr.itemsize]
    for content in contents:
        places.append(round_up(places[-1] + len(content), 8))
    hashes, symbols, names, dynamic, end, headers = places
    tags = [
        *((c.DT_NEEDED, strings.index(b"\0", 1) + 1), (c.DT_RUNPATH, 1), (c.DT_HASH, hashes)),
        *((c.DT_STRTAB, names), (c.DT_STRSZ, len(strings))),
        *((c.DT_SYMTAB, symbols), (c.DT_SYMENT, c.Sym.itemsize), (c.DT_NULL, 0)),
    ]
    contents[3] = np.array(tags, c.Dyn).tobytes()

    kinds = [  # each section's type, flags, link, info and size of an entry
        (c.SHT_HASH, c.SHF_ALLOC, 2, 0, 4),
        (c.SHT_DYNSYM, c.SHF_ALLOC, 3, 1, c.Sym.itemsize),
        (c.SHT_STRTAB, c.SHF_ALLOC, 0, 0, 0),
        (c.SHT_DYNAMIC, c.SHF_ALLOC | c.SHF_WRITE, 3, 0, c.Dyn.itemsize),
        (c.SHT_STRTAB, 0, 0, 0, 0),
    ]
    sections, label, body = [(0,) * 10], 0, b""
    for (kind, flags, link, info, entry), at, content in zip(kinds, places, contents, strict=False):
        label = labels.index(b".", label + 1)
        sections.append(
            (label, kind, flags, at * bool(flags), at, len(content), link, info, 8, entry)
        )
        body += content + bytes(-len(content) % 8)
    access, size = c.PF_R | c.PF_W, end - dynamic
    segments = [
        (c.PT_LOAD, access, 0, 0, 0, end, end, _ALIGNMENT),
        (c.PT_DYNAMIC, access, dynamic, dynamic, dynamic, size, size, 8),
        (_PT_GNU_STACK, access, 0, 0, 0, 0, 0, 16),
    ]
    machine = next(number for number, known in c.MACHINES.items() if known == arch)
    header = (
        *(c.IDENT.ljust(16, b"\0"), c.ET_DYN, machine, 1, 0, c.Ehdr.itemsize, headers, 0),
        *(c.Ehdr.itemsize, c.Phdr.itemsize, _SEGMENTS, c.Shdr.itemsize, len(sections), len(kinds)),
    )
    head = np.array([header], c.Ehdr).tobytes() + np.array(segments, c.Phdr).tobytes()
    return head + body + np.array(sections, c.Shdr).tobytes()
