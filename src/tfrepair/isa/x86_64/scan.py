"""x86_64: finding references."""

import re
import struct
from functools import cache

import capstone

from tfrepair.isa.x86_64.common import STEP
from tfrepair.model.references import Code, Reference, Scan, Use

RIP = re.compile(r"\[rip(?: ([+-]) (\w+))?\]")
_ONLY_READS = ("cmp", "test", "push", "call", "jmp", "bt", "prefetch", "fld", "mul", "div", "idiv")
_LONGEST = 15  # bytes in an instruction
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


def scan(image: Code, start: int, end: int) -> Scan:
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
        elif decoded := decode(code[position : position + _LONGEST], start + position):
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
            reads = operation.startswith(_ONLY_READS) and "xchg" not in operation
            use = Use.LOAD if reads or "," in operands[: match.start()] else Use.STORE
            return size, Reference(site, size, Use.ADDRESS if operation == "lea" else use, target)
        if operands[:2] == "0x" and operation.startswith(("j", "call")):
            return size, Reference(site, size, Use.BRANCH, int(operands, 16))
        return size, None
    return None


def stub_slot(image: Code, address: int) -> int | None:
    """The slot that the code here does nothing but jump through, as a PLT entry does."""
    code = image.read(address, 16)
    for site, size, mnemonic, operands in disassembler().disasm_lite(code, address, 2):
        if mnemonic.endswith("jmp") and (match := RIP.search(operands)) and match[1]:
            return int(site + size + int(match[1] + match[2], 0))
        if mnemonic != "endbr64":
            break
    return None
