"""x86_64: references found without the scan, for looking backwards and for checking it."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from tfrepair.isa.x86_64.scan import disassembler
from tfrepair.support.patterns import regex

# A displacement counts from the instruction's end, and up to four bytes of constant follow it.
SLACK = 4
_BRANCH = regex(r"\b(?:j|call|loop|xbegin)")


def suspects(code: bytes, start: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the sites and targets of every reference, among many that are none.

    Any byte that could be a ModRM for %rip, or the opcode of a call or jump, is taken for one.
    """
    raw = np.frombuffer(code + bytes(5), np.uint8)
    words: NDArray[np.int32] = np.ndarray(len(code) + 1, "<i4", raw, strides=(1,))
    byte = raw[: len(code)]
    near = (byte & 0xC7 == 0x05) | (byte & 0xFE == 0xE8)
    near[1:] |= (byte[:-1] == 0x0F) & (byte[1:] & 0xF0 == 0x80)
    wide, short = np.flatnonzero(near), np.flatnonzero(byte == 0xEB)
    targets = (wide + 5 + words[wide + 1], short + 2 + raw[short + 1].view(np.int8))
    return np.concatenate([wide, short]) + start, np.concatenate(targets) + start


def plain_references(code: bytes, start: int) -> Iterator[tuple[int, int]]:
    """Yield a function's sites and targets, as capstone alone decodes it."""
    for site, size, mnemonic, operands in disassembler().disasm_lite(code, start):
        if "[rip" in operands:
            distance = operands.partition("[rip")[2].partition("]")[0].replace(" ", "")
            yield site, site + size + int(distance or "0", 0)
        elif operands[:2] == "0x" and _BRANCH.search(mnemonic):
            yield site, int(operands, 16)


def wide_constants(code: bytes) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the offset and the constant of whatever could be a `movabs` into a register."""
    raw = np.frombuffer(code + bytes(10), np.uint8)
    constants: NDArray[np.int64] = np.ndarray(len(code), "<i8", raw[2:], strides=(1,))
    prefixed = raw[: len(code)] & 0xFE == 0x48
    sites = np.flatnonzero(prefixed & (raw[1 : len(code) + 1] & 0xF8 == 0xB8))
    return sites, constants[sites]


def computes_base(code: bytes, start: int, bases: Iterable[int]) -> int | None:
    """Return a site that may compute one of `bases` from a 64-bit distance, as `movabs` does.

    The distance counts from a label in the function's prologue, just before it.
    """
    sites, constants = wide_constants(code)
    for base in bases:
        for site in sites[np.abs(base - constants - sites - start) <= 64].tolist():
            return int(site + start)
    return None
