"""Instructions as text, for comparing and recognising code."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from tfrepair.support.patterns import regex

_RIP = regex(r"rip ([+-]) (\w+)")
_BRANCH = regex(r"call|j\w+|b|bl|b\.\w+|cbn?z|tbn?z|adrp?")
_LAST_NUMBER = regex(r"#?(0x[0-9a-f]+|\d+)$")


class Instruction(NamedTuple):
    address: int
    mnemonic: str
    operands: str  # without any address, so that they do not depend on where the code was put
    target: int | None  # the address that was taken out


@cache
def _disassembler(arch: str) -> Any:
    import capstone  # slow to import

    if arch == "x86_64":
        return capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    return capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)


def instructions(arch: str, code: bytes, address: int) -> Iterator[Instruction]:
    """Yield the instructions, up to the first that cannot be decoded."""
    for at, size, mnemonic, operands in _disassembler(arch).disasm_lite(code, address):
        target = None
        if relative := _RIP.search(operands):
            target = at + size + int(relative[1] + relative[2], 0)
            operands = operands.replace(relative[0], "rip")
        elif _BRANCH.fullmatch(mnemonic) and (number := _LAST_NUMBER.search(operands)):
            if not operands[: number.start()][-1:].isalpha():  # or else it is a register's
                target, operands = int(number[1], 0), operands[: number.start()]
        yield Instruction(at, mnemonic, operands, target)
