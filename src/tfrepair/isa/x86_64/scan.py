"""x86_64: finding references."""

import struct
from functools import cache

import capstone

from tfrepair.isa.x86_64.common import STEP
from tfrepair.model.references import Code, Reference, Scan, Use
from tfrepair.support.patterns import regex

RIP = regex(r"\[rip(?: ([+-]) (\w+))?\]")
LONGEST = 15  # bytes in an instruction
# Instructions that do not write their first operand. `bts`, `btr` and `btc` do.
_ONLY_READS = regex(
    r"cmp|cmps[bwdq]|test|push|call|jmp|bt|prefetch.*|fi?ld.*|mul|i?div|v?u?comis[sd]|v?ptest"
)
_BYTE, _WORD = struct.Struct("<b"), struct.Struct("<i")
_KINDS = {
    "short": (Use.BRANCH, _BYTE),
    "near": (Use.BRANCH, _WORD),
    "lea": (Use.ADDRESS, _WORD),
    "load": (Use.LOAD, _WORD),
}


@cache
def disassembler(detail: bool = False) -> capstone.Cs:
    disassembler = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    disassembler.detail = detail
    return disassembler


def only_reads(operation: str) -> bool:
    return bool(_ONLY_READS.fullmatch(operation))


def scan(image: Code, start: int, end: int) -> Scan:
    """Return what the code from `start` to `end` refers to, apart from its own branches."""
    references = []
    code = image.read(start, end - start)
    position = 0
    while position < len(code):
        step = STEP.match(code, position)
        if step and (kind := step.lastgroup):
            site, position = step.span(kind)
            use, field = _KINDS[kind]
            target = start + position + field.unpack_from(code, position - field.size)[0]
            if use is not Use.BRANCH or not start <= target < end:
                references.append(Reference(start + site, position - site, use, target))
        elif step and step.end() > position:
            position = step.end()
        elif decoded := decode(code[position : position + LONGEST], start + position):
            size, reference = decoded
            position += size
            if reference and (
                reference.use is not Use.BRANCH or not start <= reference.target < end
            ):
                references.append(reference)
        else:
            break
    padding = not code[position:].strip(b"\0")
    return Scan(references, None if padding else start + position)


def decode(code: bytes, site: int) -> tuple[int, Reference | None] | None:
    """The size of the instruction that `code` starts with, and what it refers to."""
    for _, size, mnemonic, operands in disassembler().disasm_lite(code, site, 1):
        operation = mnemonic.rpartition(" ")[2]
        if match := RIP.search(operands):
            target = site + size + (int(match[1] + match[2], 0) if match[1] else 0)
            reads = only_reads(operation) or "," in operands[: match.start()]
            use = Use.LOAD if reads else Use.STORE
            return size, Reference(site, size, Use.ADDRESS if operation == "lea" else use, target)
        if operands[:2] == "0x" and operation.startswith(("j", "call")):
            return size, Reference(site, size, Use.BRANCH, int(operands, 16))
        return size, None
    return None


def stub_slot(image: Code, address: int) -> int | None:
    """The slot that the code here does nothing but jump through, as a PLT entry does."""
    code = image.read(address, 20)
    for site, size, mnemonic, operands in disassembler().disasm_lite(code, address, 3):
        if mnemonic.endswith("jmp") and (match := RIP.search(operands)) and match[1]:
            return int(site + size + int(match[1] + match[2], 0))
        # lld's retpoline entries load their slot, and leave the jump to a thunk.
        if mnemonic == "mov" and operands.startswith("r11, ") and (match := RIP.search(operands)):
            jumps = code[site + size - address :][:1] in (b"\xe8", b"\xe9")
            return int(site + size + int(match[1] + match[2], 0)) if jumps and match[1] else None
        # mold's entries first load their own number, for lazy binding.
        if mnemonic != "endbr64" and not (mnemonic == "mov" and operands.startswith("r11d, ")):
            break
    return None
