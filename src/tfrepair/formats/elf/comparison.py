"""Whether two libraries' definitions of one symbol are the same, wherever each was put."""

import re
from enum import IntEnum

from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.contents import Contents
from tfrepair.isa.listing import Instruction, instructions
from tfrepair.support.patterns import regex

_MOST_BYTES = 4096  # of one definition
_NUMBER = regex(r"\b(?:0x[0-9a-f]+|\d+)\b")
_FRAME = regex(r"\b(?:rsp|rbp|sp|x29)\b")
_PAGE_OFFSET = ("add", "ldr", "str", "ldrb", "strb")  # aarch64 completes an address in these
_WIDTHS = {"byte": 1, "word": 2, "dword": 4, "qword": 8, "xmmword": 16}


class Difference(IntEnum):
    NONE = 0
    CODE = 1  # other instructions: another source, or only another compiler
    VALUE = 2  # other data, or the same instructions with other constants: another source
    SIZE = 3  # a variable or virtual table of another size: another layout


def compare(one: Contents, row: int, other: Contents, other_row: int) -> Difference:
    """Return how two dynamic symbols' definitions differ."""
    *_, address, size = one.symbols.entries[row].item()
    *_, other_address, other_size = other.symbols.entries[other_row].item()
    kind = one.symbols.type[row]
    is_data = kind in (c.STT_OBJECT, c.STT_TLS)
    if size != other_size:
        return Difference.SIZE if is_data and size and other_size else Difference.CODE
    if kind == c.STT_TLS:
        return Difference.NONE
    size = min(size, _MOST_BYTES)
    if is_data:
        same = _value(one, address, size) == _value(other, other_address, size)
        return Difference.NONE if same else Difference.VALUE
    ours, theirs = _code(one, address, size), _code(other, other_address, size)
    if [_shape(i) for i in ours] != [_shape(i) for i in theirs]:
        return Difference.CODE
    same = _constants(one, ours) == _constants(other, theirs)
    return Difference.NONE if same else Difference.VALUE


def _value(library: Contents, address: int, size: int) -> tuple[bytes, list[str | None]]:
    """Return a variable's first bytes without its pointers, and the strings that those point to."""
    content = bytearray(library.elf.read(address, size).ljust(size, b"\0"))
    texts = []
    for place, target in library.pointers(address, size).items():
        content[place - address : place - address + 8] = bytes(8)
        texts.append(_string(library, target))
    return bytes(content), texts


def _string(library: Contents, address: int | None) -> str | None:
    """A path is left out: it tells where a library was built, and not from what."""
    named = zip(library.elf.sections, library.elf.section_names, strict=True)
    if address and any(n == ".rodata" and s.addr <= address < s.addr + s.size for s, n in named):
        text = library.text(address)
        return text if text and "/" not in text else None
    return None


def _code(library: Contents, address: int, size: int) -> list[Instruction]:
    return list(instructions(library.elf.arch, library.elf.read(address, size), address))


def _shape(instruction: Instruction) -> tuple[str, str]:
    return instruction.mnemonic, _NUMBER.sub("", instruction.operands)


def _constants(library: Contents, code: list[Instruction]) -> list[object]:
    """Return what the code computes with. Its stack frame is the compiler's choice."""
    found: list[object] = []
    paged = any(instruction.mnemonic == "adrp" for instruction in code)
    for _, mnemonic, operands, target in code:
        if target is not None and "rip" in operands:
            found.append(_referred(library, mnemonic, operands, target))
        if not _FRAME.search(operands) and not (paged and mnemonic in _PAGE_OFFSET):
            found.append(operands)
    return found


def _referred(library: Contents, mnemonic: str, operands: str, address: int) -> object:
    width = re.search(r"(\w+) ptr", operands)
    if mnemonic == "lea" or not width:
        return _string(library, address)
    return _value(library, address, _WIDTHS.get(width[1], 4))
