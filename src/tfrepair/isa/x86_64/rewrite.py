"""x86_64: rewriting a reference to go through a slot."""

import re
import struct

import capstone

from tfrepair.isa.x86_64.scan import RIP, disassembler
from tfrepair.model.references import Reference, Use
from tfrepair.support.errors import UnsafeRepair

# The number in ModRM, and every name, of the registers that a trampoline may borrow.
_SCRATCH = ((6, "si"), (7, "di"), (3, "b"))
_RED_ZONE = 128
_MOV = 0x8B


def relative(target: int, end: int) -> bytes:
    if not -(1 << 31) <= target - end < 1 << 31:
        raise UnsafeRepair("the library is too large for a 32-bit displacement")
    return struct.pack("<i", target - end)


def jump_through(slot: int, at: int) -> bytes:
    return b"\xff\x25" + relative(slot, at + 6) + b"\xcc\xcc"


def retarget(code: bytes, reference: Reference, target: int) -> bytes:
    """The same instruction, with its PC-relative operand moved."""
    instruction = next(disassembler(True).disasm(code, reference.site))
    field = instruction.disp_offset
    return code[:field] + relative(target, reference.site + len(code)) + code[field + 4 :]


def rewrite(
    code: bytes, reference: Reference, slot: int, at: int
) -> tuple[dict[int, bytes], bytes]:
    """The patches, and the stub to put `at`, that make `code` use the address in `slot`."""
    site, end = reference.site, reference.site + reference.size
    if reference.use is Use.BRANCH:
        if reference.size >= 5:
            return {end - 4: relative(at, end)}, jump_through(slot, at)
        # A short jump cannot reach the stub, so the function that it reaches jumps on.
        onward = b"\xe9" + relative(at, reference.target + 5)
        return {reference.target: onward}, jump_through(slot, at)
    instruction = next(disassembler(True).disasm(code, site))
    modrm = instruction.modrm_offset
    if reference.use is Use.ADDRESS:
        # lea sym(%rip), %reg  ->  mov slot(%rip), %reg
        load = bytearray(retarget(code, reference, slot))
        load[modrm - 1] = _MOV
        return {site: bytes(load)}, b""
    operation = instruction.mnemonic.rpartition(" ")[2]
    if operation in ("call", "jmp"):
        # The return address stays where the unwind tables expect it. No call preserves %r11.
        branch = (b"\xe8" if operation == "call" else b"\xe9") + relative(at, end)
        stub = b"\x4c\x8b\x1d" + relative(slot, at + 7) + b"\x41\xff\x23"
        return {site: branch.rjust(reference.size, b"\x90")}, stub
    stub = _through_register(instruction, slot, at)
    stub += b"\xe9" + relative(end, at + len(stub) + 5)
    # Windows's unwinder would take a jump at a return address for an epilogue, so it comes last.
    return {site: (b"\xe9" + relative(at, end)).rjust(reference.size, b"\x90")}, stub


def _through_register(instruction: capstone.CsInsn, slot: int, at: int) -> bytes:
    """The instruction with a borrowed register in place of %rip. Flags and red zone are kept."""
    read, written = instruction.regs_access()
    used = {instruction.reg_name(register) for register in (*read, *written)}
    for number, letters in _SCRATCH:
        names = re.compile(f"[re]?{letters}[xlh]?")
        moved = bytearray(instruction.bytes)
        moved[instruction.modrm_offset] = moved[instruction.modrm_offset] & 0x38 | 0x80 | number
        moved[instruction.disp_offset : instruction.disp_offset + 4] = bytes(4)
        register = "rbx" if letters == "b" else "r" + letters
        # Decoding it again shows that no prefix gave the register field another meaning.
        again = next(disassembler().disasm_lite(bytes(moved), 0), None)
        expected = (len(moved), instruction.mnemonic, RIP.sub(f"[{register}]", instruction.op_str))
        if "rsp" in used or any(map(names.fullmatch, used)) or not again or again[1:] != expected:
            continue
        before = b"\x48\x8d\x64\x24" + struct.pack("<b", -_RED_ZONE) + bytes([0x50 | number])
        before += bytes([0x48, _MOV, number << 3 | 5]) + relative(slot, at + len(before) + 7)
        after = bytes([0x58 | number]) + b"\x48\x8d\xa4\x24" + struct.pack("<i", _RED_ZONE)
        return before + bytes(moved) + after
    raise UnsafeRepair(f"`{instruction.mnemonic} {instruction.op_str}` cannot be rewritten")
