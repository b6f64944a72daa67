"""The constants with which code can put a short string together, in place of pointing to one.

Compilers do so for a `std::string` or an array of char, and then drop the string itself. Code is
searched and not decoded, so some of what is found is chance.
"""

import numpy as np
from numpy.typing import NDArray

_Codes = NDArray[np.uint8]
_Places = NDArray[np.intp]
_ROOM = 16  # bytes around the code, so that every offset below can be read
# For `mov imm32` to memory, by its ModRM byte: how far the immediate is from the opcode.
_MODRM = np.arange(256)
_STORE_DISTANCE = np.where(
    (_MODRM & 0x38 == 0) & (_MODRM < 0xC0),
    2 + (_MODRM & 7 == 4) + (_MODRM >> 6 == 1) + 4 * ((_MODRM >> 6 == 2) | (_MODRM == 5)),
    0,
)
_VECTOR_LOADS = np.isin(np.arange(256), (0x10, 0x28, 0x6F, 0x7E))  # movups, movaps, movdqa, movq


def immediates(arch: str, code: bytes, address: int) -> tuple[NDArray[np.uint64], list[int]]:
    """Return the numbers that it moves, and the addresses from which it loads vectors."""
    if arch != "x86_64":
        instructions = np.frombuffer(code, "<u4", len(code) // 4)
        return _assembled(instructions), _paged_loads(instructions, address)
    padded = bytes(_ROOM) + code + bytes(_ROOM)
    codes = np.frombuffer(padded, np.uint8)
    words: NDArray[np.uint64] = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    moves, stores = np.flatnonzero(codes & 0xF8 == 0xB8), np.flatnonzero(codes == 0xC7)
    is_wide = codes[moves - 1] & 0xFE == 0x48
    distances = _STORE_DISTANCE[codes[stores + 1]]
    narrow = np.concatenate([moves[~is_wide] + 1, (stores + distances)[distances > 0]])
    numbers = np.concatenate([words[moves[is_wide] + 1], words[narrow] & np.uint64(0xFFFFFFFF)])
    loads = _vector_loads(codes)
    targets = address - _ROOM + loads + 5 + words[loads + 1].astype(np.uint32).view(np.int32)
    return numbers, sorted(set(targets.tolist()))


def _vector_loads(codes: _Codes) -> _Places:
    """Return the ModRM byte of each that is relative to %rip, in SSE's or AVX's encoding."""
    places = np.flatnonzero(codes & 0xC7 == 5)
    places = places[_VECTOR_LOADS[codes[places - 1]]]
    loads: _Places = places[(codes[places - 2] == 0x0F) | (codes[places - 3] == 0xC5)]
    return loads


def _assembled(words: NDArray[np.uint32]) -> NDArray[np.uint64]:
    """Return what aarch64's `movz` and the `movk`s after it leave in a register."""
    numbers: list[int] = []
    open_in: dict[int, int] = {}
    for word in words[words & 0x5F800000 == 0x52800000].tolist():
        register, half = word & 31, (word >> 5 & 0xFFFF) << 16 * (word >> 21 & 3)
        if not word >> 29 & 1:
            open_in[register] = len(numbers)
            numbers.append(half)
        elif register in open_in:
            numbers[open_in[register]] |= half
    return np.array(numbers, np.uint64)


def _paged_loads(words: NDArray[np.uint32], address: int) -> list[int]:
    """Return where each `ldr` of a d or q register reads, by the last `adrp` to its base."""
    is_wide = words & 0xFFC00000 == 0x3DC00000
    loads = np.flatnonzero(is_wide | (words & 0xFFC00000 == 0xFD400000))
    pages = np.flatnonzero(words & 0x9F000000 == 0x90000000)
    if not len(pages):
        return []
    bases, count = (words[loads] >> 5 & 31).astype(np.intp), len(words)
    by_register = np.sort((words[pages] & 31).astype(np.intp) * count + pages)
    last = by_register[by_register.searchsorted(bases * count + loads) - 1] % count
    adrp, ldr = words[last].astype(np.int64), words[loads].astype(np.int64)
    distance = ((adrp >> 3 & 0x1FFFFC | adrp >> 29 & 3) ^ 1 << 20) - (1 << 20)
    page = (address + 4 * last >> 12) + distance << 12
    targets = page + (ldr >> 10 & 0xFFF) * np.where(is_wide[loads], 16, 8)
    return sorted(set(targets[adrp & 31 == bases].tolist()))
