"""Functions that do nothing but return a number."""

import re
import struct

from tfrepair.support.patterns import regex

LONGEST = 20  # bytes of such a function
# [endbr64] [push rbp] [mov rbp, rsp] mov eax, N [mov rbp, rsp] [pop rbp] ret
_X86_64 = regex(
    rb"(?:\xf3\x0f\x1e\xfa)?\x55?(?:\x48\x89\xe5)?\xb8(.{4})(?:\x48\x89\xe5)?\x5d?\xc3", re.DOTALL
)
_BTI_C, _RET = 0xD503245F, 0xD65F03C0
_MOVZ_W0, _MOVK_W0, _OPCODE = 0x52800000, 0x72800000, 0xFFC0001F


def returned_number(arch: str, code: bytes) -> int | None:
    """Return the 32-bit result of the function that starts `code`, or None if it does more."""
    if arch == "x86_64":
        match = _X86_64.match(code)
        return int.from_bytes(match[1], "little") if match else None
    number = None
    for (word,) in struct.iter_unpack("<I", code[: len(code) // 4 * 4]):
        half, shift = word >> 5 & 0xFFFF, 16 * (word >> 21 & 1)
        if word == _RET:
            return number
        if word & _OPCODE == _MOVZ_W0:
            number = half << shift
        elif word & _OPCODE == _MOVK_W0 and number is not None:
            number = number & ~(0xFFFF << shift) | half << shift
        elif word != _BTI_C:
            break
    return None
