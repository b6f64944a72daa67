"""What code for Windows does that the relinker's scan of relative operands cannot see."""

import re
import struct
from collections.abc import Iterator

from tfrepair.formats.pe.file import PeFile
from tfrepair.isa.x86_64.scan import disassembler
from tfrepair.support.patterns import regex

_LEA = regex(rb"[\x48\x4c]\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d](?=(.{4}))", re.DOTALL)
_INDIRECT_JUMP = regex(rb"\xff[\xe0-\xe7]")
_THREAD_BLOCKS = regex(rb"\x65.{3,4}\x25\x58\0\0\0", re.DOTALL)  # mov %gs:0x58, ...
_DISPLACEMENT = regex(r"\[(?!rip|rsp)[^]]* \+ (0x[0-9a-f]+)\]")


def _addresses_taken(code: bytes, start: int) -> set[int]:
    """By every `lea`, and by any other bytes that look like one."""
    return {start + lea.end() + 4 + struct.unpack("<i", lea[1])[0] for lea in _LEA.finditer(code)}


def image_offsets(code: bytes, start: int) -> Iterator[tuple[int, int]]:
    """Each site and displacement that may count from `__ImageBase`, as MSVC indexes arrays."""
    if 0 in _addresses_taken(code, start):
        for site, _, _, operands in disassembler().disasm_lite(code, start):
            if displacement := _DISPLACEMENT.search(operands):
                yield site, int(displacement[1], 16)


def thread_offsets(code: bytes, start: int) -> Iterator[tuple[int, int]]:
    """Each site and constant that may count from the library's thread-local block.

    A field that the linker filled in is 32 bits wide even when its value would fit in 8.
    """
    if not _THREAD_BLOCKS.search(code):
        return
    for instruction in disassembler(True).disasm(code, start):
        operands = instruction.op_str
        if instruction.mnemonic.startswith("nop") or re.search("rip|rsp|gs:", operands):
            continue
        if instruction.disp_size == 4:
            yield instruction.address, instruction.disp
        elif instruction.imm_size == 4 and instruction.mnemonic in ("mov", "add"):
            yield instruction.address, instruction.operands[-1].imm


def jump_tables(pe: PeFile, start: int, end: int) -> tuple[int, list[int]]:
    """Where the function's instructions end, and the tables that its `switch` statements use.

    Compilers put them among the code, after the function. MSVC's hold offsets from the image's
    base, and clang's from the table.
    """
    code = pe.read(start, end - start)
    if not _INDIRECT_JUMP.search(code):
        return end, []
    bases = {address: address for address in _addresses_taken(code, start)}
    bases |= {address: 0 for _, address in image_offsets(code, start)}
    tables = [
        table
        for table, base in bases.items()
        if table > start and pe.is_code(table) and _cases(pe, table, base, start, min(table, end))
    ]
    stop = min([end, *tables])
    # The instructions must end exactly there, and none may lead past it.
    position = start
    for site, size, mnemonic, operands in disassembler().disasm_lite(code[: stop - start], start):
        position = site + size
        if mnemonic.startswith("j") and operands[:2] == "0x" and stop <= int(operands, 16) < end:
            return end, []
    inside = (table for table in tables if table < end)
    if position != stop or not all(_cases(pe, t, bases[t], start, stop) for t in inside):
        return end, []
    return stop, tables


def _cases(pe: PeFile, table: int, base: int, start: int, end: int) -> bool:
    """Whether its first entries lead into this range."""
    entries = pe.read(table, 8)
    return len(entries) == 8 and all(
        start <= base + entry < end for entry in struct.unpack("<ii", entries)
    )
