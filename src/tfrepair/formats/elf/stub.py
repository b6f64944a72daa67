"""Writing a library that holds nothing, and leads to another.

It lists that library's versions for the loader's check. If it takes the library's path, it lists
its exports too, for linkers. Its hash table is empty, so no lookup ends in it.
"""

import struct

import numpy as np

from tfrepair.formats import Data, Table, round_up
from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.dynamic import Dynamic
from tfrepair.formats.elf.file import ElfFile
from tfrepair.formats.listing import Mask
from tfrepair.model import Stub

_PT_GNU_STACK = 0x6474E551  # without it, glibc makes every stack executable
_ALIGNMENT = 0x10000  # the largest page of either architecture
_SEGMENTS = 3
_VERDEF = struct.Struct("<4H3I2I")  # with its one Verdaux
_SYMBOLS, _STRINGS, _DYNAMIC = 1, 2, 3  # the numbers of these sections


class _Strings(bytearray):
    def add(self, text: str | bytes) -> int:
        start = len(self)
        self.extend(text.encode(errors="surrogateescape") if isinstance(text, str) else text)
        self.append(0)
        return start


def stub_for(library: Data, stub: Stub) -> bytes:
    """Return the stub's content. `library` is the file that it leads to."""
    strings, dynamic = _Strings(1), Dynamic(ElfFile(library))
    listed = dynamic.symbols.exported & (not stub.auxiliary)
    arch, symbols = dynamic.elf.arch, _exports(dynamic, listed, strings)
    indices, definitions = _versions(dynamic, listed, strings)
    texts = {
        c.DT_NEEDED: stub.needed,
        c.DT_AUXILIARY: stub.auxiliary,
        c.DT_SONAME: stub.soname,
        c.DT_RUNPATH: stub.runpath,
    }
    tags = {tag: strings.add(text) for tag, text in texts.items() if text}
    tags |= {c.DT_STRSZ: len(strings), c.DT_SYMENT: c.Sym.itemsize}
    hashes = struct.pack("<2I", 1, len(symbols)) + bytes(4 + 4 * len(symbols))  # an empty bucket
    count = len(definitions) // _VERDEF.size
    tags |= {c.DT_VERDEFNUM: count} if count else {}
    sections = [  # each one's name, tag, content, type, link, info and size of an entry
        (".dynsym", c.DT_SYMTAB, symbols.tobytes(), c.SHT_DYNSYM, _STRINGS, 1, c.Sym.itemsize),
        (".dynstr", c.DT_STRTAB, bytes(strings), c.SHT_STRTAB, 0, 0, 0),
        (".dynamic", c.DT_NULL, b"", c.SHT_DYNAMIC, _STRINGS, 0, c.Dyn.itemsize),
        (".hash", c.DT_HASH, hashes, c.SHT_HASH, _SYMBOLS, 0, 4),
        (".gnu.version", c.DT_VERSYM, indices, c.SHT_GNU_versym, _SYMBOLS, 0, 2),
        (".gnu.version_d", c.DT_VERDEF, definitions, c.SHT_GNU_verdef, _STRINGS, count, 0),
    ]
    return _file(arch, tags, sections if count else sections[:-2])


def _exports(dynamic: Dynamic, chosen: Mask, strings: _Strings) -> Table:
    symbols = dynamic.symbols
    table = np.zeros(int(chosen.sum()) + 1, c.Sym)
    table[1:] = symbols.entries[chosen]
    table["name"][1:] = list(map(strings.add, symbols.raw_names(chosen)))
    table["shndx"][1:] = _DYNAMIC
    binding = np.where(symbols.binding == c.STB_GLOBAL, c.STB_GLOBAL, c.STB_WEAK)
    kind = np.where(symbols.type == c.STT_GNU_IFUNC, c.STT_FUNC, symbols.type)
    table["info"][1:] = (binding << 4 | kind)[chosen]
    return table


def _versions(dynamic: Dynamic, chosen: Mask, strings: _Strings) -> tuple[bytes, bytes]:
    """Return the tables of DT_VERSYM and DT_VERDEF."""
    if not (defined := dynamic.defined_versions()) or not len(dynamic.version_indices):
        return b"", b""
    records = b""
    for number, (flags, index, digest, name) in enumerate(defined, 1):
        following = _VERDEF.size * (number < len(defined))
        records += _VERDEF.pack(1, flags, index, 1, digest, 20, following, strings.add(name), 0)
    return bytes(2) + dynamic.version_indices[chosen].tobytes(), records


def _file(
    arch: str, tags: dict[int, int], sections: list[tuple[str, int, bytes, int, int, int, int]]
) -> bytes:
    start = c.Ehdr.itemsize + _SEGMENTS * c.Phdr.itemsize
    labels, headers, body = _Strings(1), [(0,) * 10], bytearray()
    dynamic_size = (len(tags) + len(sections)) * c.Dyn.itemsize
    for name, tag, content, kind, link, info, entry in sections:
        content, at = content or bytes(dynamic_size), start + len(body)
        flags = c.SHF_ALLOC | c.SHF_WRITE * (kind == c.SHT_DYNAMIC)
        headers.append((labels.add(name), kind, flags, at, at, len(content), link, info, 8, entry))
        tags |= {tag: at} if tag != c.DT_NULL else {}
        body += content.ljust(round_up(len(content), 8), b"\0")
    dynamic, end = headers[_DYNAMIC][3], start + len(body)
    entries = np.array([*tags.items(), (c.DT_NULL, 0)], c.Dyn).tobytes()
    body[dynamic - start : dynamic - start + dynamic_size] = entries
    label = labels.add(".shstrtab")
    headers.append((label, c.SHT_STRTAB, 0, 0, end, len(labels), 0, 0, 1, 0))
    body += labels.ljust(round_up(len(labels), 8), b"\0")
    access = c.PF_R | c.PF_W
    segments = [
        (c.PT_LOAD, access, 0, 0, 0, end, end, _ALIGNMENT),
        (c.PT_DYNAMIC, access, dynamic, dynamic, dynamic, dynamic_size, dynamic_size, 8),
        (_PT_GNU_STACK, access, 0, 0, 0, 0, 0, 16),
    ]
    machine = next(number for number, known in c.MACHINES.items() if known == arch)
    header = (
        *(c.IDENT.ljust(16, b"\0"), c.ET_DYN, machine, 1, 0, c.Ehdr.itemsize, start + len(body), 0),
        *(c.Ehdr.itemsize, c.Phdr.itemsize, _SEGMENTS),
        *(c.Shdr.itemsize, len(headers), len(headers) - 1),
    )
    head = np.array([header], c.Ehdr).tobytes() + np.array(segments, c.Phdr).tobytes()
    return head + body + np.array(headers, c.Shdr).tobytes()
