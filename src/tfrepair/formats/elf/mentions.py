"""Whether anything in an ELF library calls or points to some functions, by a search of its bytes.

Nothing is disassembled, so bytes that only look like a reference count as one.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.file import ElfFile

Addresses = NDArray[np.int64]

_STEP = 1 << 20  # bytes that are searched at once, which bounds the memory
_PAIR = 64  # instructions searched for the `add` of an `adrp`; compilers keep the two close


def mentions_any(elf: ElfFile, functions: Addresses) -> bool:
    """Return whether a call, a jump, an address computation or a pointer leads to one of them."""
    targets = _x86_64 if elf.arch == "x86_64" else _aarch64
    for section in elf.sections if len(functions) else ():
        if not section.flags & c.SHF_ALLOC or section.type == c.SHT_NOBITS:
            continue
        end = min(section.addr + section.size, 1 << 62)
        for start in range(section.addr, end, _STEP):
            if not (content := elf.read(start, min(_STEP + 4 * _PAIR, end - start))):
                break
            if section.flags & c.SHF_EXECINSTR:
                found = np.concatenate([*targets(content, start)])
            else:  # a relocation's addend, or with DT_RELR the pointer itself
                found = np.frombuffer(content, "<i8", len(content) // 8)
            if np.isin(found, functions).any():
                return True
    return False


def _x86_64(content: bytes, address: int) -> Iterator[Addresses]:
    code = np.frombuffer(content + bytes(4), np.uint8)
    lead = code[: len(content)]
    # Before a 32-bit distance: call, jmp, the end of jcc's opcode, or the ModRM byte for %rip.
    near = np.flatnonzero((lead & 0xFE == 0xE8) | (lead & 0xF0 == 0x80) | (lead & 0xC7 == 0x05))
    distances = code[near[:, None] + np.arange(1, 5)].view("<i4")[:, 0]
    yield address + near + 5 + distances
    short = np.flatnonzero(lead == 0xEB)
    yield address + short + 2 + code[short + 1].view(np.int8)


def _aarch64(content: bytes, address: int) -> Iterator[Addresses]:
    words = np.frombuffer(content, "<u4", len(content) // 4).astype(np.int64)
    places = address + 4 * np.arange(len(words))
    yield (places + 4 * _signed(words, 26))[words & 0x7C000000 == 0x14000000]  # b, bl
    distances = _signed((words >> 3 & ~3) | (words >> 29 & 3), 21)
    yield (places + distances)[words & 0x9F000000 == 0x10000000]  # adr
    rows = np.flatnonzero(words & 0x9F000000 == 0x90000000)  # adrp
    pages = (places[rows] & ~0xFFF) + (distances[rows] << 12)
    for step in range(1, _PAIR):
        later = words[np.minimum(rows + step, len(words) - 1)]
        adds = (later & 0xFFC00000 == 0x91000000) & (later >> 5 & 31 == words[rows] & 31)
        yield (pages + (later >> 10 & 0xFFF))[adds]


def _signed(fields: Addresses, bits: int) -> Addresses:
    return fields << (64 - bits) >> (64 - bits)
