"""aarch64: references found without the scan, for looking backwards and for checking it.

The words are decoded here, from the Arm ARM's C4.1, and not by the disassembler.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Column = NDArray[np.int64]

# `adrp` gives a page. What lies on it may be a section anchor, from which a load reaches 32 KiB.
SLACK = 9 * 4096


def _signed(field: Column, bits: int) -> Column:
    return (field & (1 << bits) - 1 ^ 1 << bits - 1) - (1 << bits - 1)


def _relative(code: bytes, start: int) -> tuple[Column, Column, Column]:
    """The words, each one's target or -1, and each one's page or -1."""
    words = np.frombuffer(code, "<u4", len(code) // 4).astype(np.int64)
    sites = start + 4 * np.arange(len(words))
    split = _signed(words >> 3 & ~3 | words >> 29 & 3, 21)
    conditional = (words & 0xFF000010 == 0x54000000) | (words & 0x7E000000 == 0x34000000)
    forms = (
        (words & 0x7C000000 == 0x14000000, 4 * _signed(words, 26)),  # b, bl
        (conditional | (words & 0x3B000000 == 0x18000000), 4 * _signed(words >> 5, 19)),  # and ldr
        (words & 0x7E000000 == 0x36000000, 4 * _signed(words >> 5, 14)),  # tbz, tbnz
        (words & 0x9F000000 == 0x10000000, split),  # adr
    )
    targets = np.select([form[0] for form in forms], [sites + form[1] for form in forms], -1)
    pages = np.where(words & 0x9F000000 == 0x90000000, (sites >> 12) + split << 12, -1)
    return words, targets, pages


def suspects(code: bytes, start: int) -> tuple[Column, Column]:
    """Return the site and target of every relative instruction; for `adrp`, the page."""
    _, targets, pages = _relative(code, start)
    targets = np.maximum(targets, pages)
    rows = np.flatnonzero(targets >= 0)
    return start + 4 * rows, targets[rows]


def pages(code: bytes, start: int) -> set[int]:
    return set(_relative(code, start)[2].tolist()) - {-1}


def plain_references(code: bytes, start: int) -> Iterator[tuple[int, int]]:
    """Yield a function's sites and targets, pairing each `adrp` with what follows it in line."""
    held: dict[int, int] = {}
    rows = zip(*(column.tolist() for column in _relative(code, start)), strict=True)
    for number, (word, target, page) in enumerate(rows):
        site, base = start + 4 * number, held.get(word >> 5 & 31)
        if target >= 0:
            yield site, target
        elif base is not None and word & 0xFFC00000 == 0x91000000:  # add
            yield site, base + (word >> 10 & 0xFFF)
        elif base is not None and word & 0x3B000000 == 0x39000000:  # load or store, unsigned offset
            scale = 4 if word & 0x04800000 == 0x04800000 else word >> 30
            yield site, base + ((word >> 10 & 0xFFF) << scale)
        if word & 0x7C000000 == 0x14000000 or word & 0xFE000000 == 0xD6000000:  # b, bl, br, ret
            held.clear()
        held.pop(word & 31, None)
        if word & 0x3A000000 == 0x28000000:  # a pair has a second register
            held.pop(word >> 10 & 31, None)
        if page >= 0:
            held[word & 31] = page
