"""aarch64: rewriting a reference to go through a slot. Encodings are from the Arm ARM, C6.2."""

import re
import struct

from tfrepair.isa.aarch64.scan import disassembler
from tfrepair.model.references import Reference, Use
from tfrepair.support.errors import UnsafeRepair

_B, _BR_X17 = 0x14000000, 0xD61F0220
_SP = 31
# LDR (literal) by its top byte, and the same load from a register.
_LITERAL_LOADS = {
    0x18: 0xB9400000,
    0x58: 0xF9400000,
    0x98: 0xB9800000,
    0x1C: 0xBD400000,
    0x5C: 0xFD400000,
    0x9C: 0x3DC00000,
}
# Apple's ABI lets a function keep data in the 128 bytes below its stack pointer.
_FRAME = 128 + 16


def words(*instructions: int) -> bytes:
    return struct.pack(f"<{len(instructions)}I", *instructions)


def _branch(target: int, at: int, opcode: int = _B) -> int:
    if not -(1 << 27) <= target - at < 1 << 27:
        raise UnsafeRepair("the library is too large for a branch to reach its end")
    return opcode | (target - at) >> 2 & 0x3FFFFFF


def _adrp(register: int, target: int, at: int) -> int:
    pages = (target >> 12) - (at >> 12)
    if not -(1 << 20) <= pages < 1 << 20:
        raise UnsafeRepair("the library is too large for adrp to reach its end")
    return 0x90000000 | (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5 | register


def _load_slot(register: int, slot: int, at: int) -> list[int]:
    load = 0xF9400000 | (slot & 0xFFF) >> 3 << 10 | register << 5 | register
    return [_adrp(register, slot, at), load]


def address(register: int, target: int, at: int) -> list[int]:
    add = 0x91000000 | (target & 0xFFF) << 10 | register << 5 | register
    return [_adrp(register, target, at), add]


def jump_through(slot: int, at: int) -> bytes:
    """Any call may change x17, and a `bti c` landing pad accepts a jump through it."""
    return words(*_load_slot(17, slot, at), _BR_X17)


def rewrite(
    code: bytes, reference: Reference, slot: int, at: int
) -> tuple[dict[int, bytes], bytes]:
    """The patches, and the stub to put `at`, that make `code` use the address in `slot`."""
    (word,) = struct.unpack("<I", code)
    site = reference.site
    _, _, mnemonic, operands = next(disassembler().disasm_lite(code, site))
    if mnemonic in ("b", "bl"):
        return {site: words(_branch(at, site, word & 0xFC000000))}, jump_through(slot, at)
    if mnemonic == "adr":
        stub = _load_slot(word & 31, slot, at)
        return {site: words(_branch(at, site))}, words(*stub, _branch(site + 4, at + 8))
    used = {int(number) for number in re.findall(r"\b[xw](\d+)", operands)}
    scratch = next(register for register in (16, 17, 15) if register not in used)
    save = [0xD1000000 | _FRAME << 10 | _SP << 5 | _SP, 0xF9000000 | _SP << 5 | scratch]
    restore = [0xF9400000 | _SP << 5 | scratch, 0x91000000 | _FRAME << 10 | _SP << 5 | _SP]
    if load := _LITERAL_LOADS.get(word >> 24):
        stub = [
            *save,
            *_load_slot(scratch, slot, at + 8),
            load | scratch << 5 | word & 31,
            *restore,
        ]
        return {site: words(_branch(at, site))}, words(*stub, _branch(site + 4, at + 28))
    unsigned_offset = word & 0x3B000000 == 0x39000000
    if reference.base is None or not (unsigned_offset or reference.use is Use.ADDRESS):
        raise UnsafeRepair(f"`{mnemonic} {operands}` cannot be rewritten")

    # The scan knows only that the base register may hold the page, so the stub checks. If it
    # holds anything else, the instruction runs as it was.
    base = word >> 5 & 31
    stub = [
        *save,
        _adrp(scratch, reference.base, at + 8),
        0xCB000000 | scratch << 16 | base << 5 | scratch,  # sub scratch, base, scratch
        0xB5000000 | 7 << 5 | scratch,  # cbnz scratch, past the next six
        *_load_slot(scratch, slot, at + 20),
        word & ~0x3FFFE0 | scratch << 5,  # the instruction, on scratch and with no offset
        *restore,
        _branch(site + 4, at + 40),
        *restore,
        word,
        _branch(site + 4, at + 56),
    ]
    return {site: words(_branch(at, site))}, words(*stub)
