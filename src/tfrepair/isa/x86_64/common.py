"""x86_64: the commonest instructions, as one regular expression.

Nine instructions in ten refer to no address. The expression steps over a run of those at the speed
of C, and leaves whatever it does not know to the disassembler. Encodings are from Intel's manual,
volume 2, chapter 2 and appendix A; a test compares every one with the disassembler's reading.
"""

import re
from collections.abc import Collection, Iterable

from tfrepair.support.patterns import regex

_ANY_REGISTER = range(8)
_ARITHMETIC = range(0, 0x40, 8)  # add, or, adc, sbb, and, sub, xor, cmp
_REX = rb"[\x40-\x4f]?"


def _any_of(*groups: Iterable[int]) -> bytes:
    return b"[%s]" % re.escape(bytes(byte for group in groups for byte in group))


def _modrm(registers: Collection[int] = _ANY_REGISTER, modes: Collection[int] = range(4)) -> bytes:
    """A ModRM byte and what it brings with it, in every form but the one relative to %rip."""

    def first(mode: int, *bases: int) -> list[int]:
        return [mode << 6 | r << 3 | base for r in registers for base in bases if mode in modes]

    without_sib = (0, 1, 2, 3, 5, 6, 7)
    no_base = range(5, 256, 8)  # such a SIB byte is followed by 32 bits in mode 0
    forms = (
        (first(3, *range(8)) + first(0, 0, 1, 2, 3, 6, 7), b""),
        (first(1, *without_sib), b"."),
        (first(1, 4), b".."),
        (first(2, *without_sib), b"...."),
        (first(2, 4), b"....."),
        (first(0, 4), b"(?:%s....|%s)" % (_any_of(no_base), _any_of({*range(256)} - {*no_base}))),
    )
    return b"(?:%s)" % b"|".join(_any_of(starts) + rest for starts, rest in forms if starts)


def _plain() -> bytes:
    operand, memory = _modrm(), _modrm(modes=range(3))
    arithmetic = [opcode + form for opcode in _ARITHMETIC for form in range(4)]
    vector = _any_of(b"\x10\x11\x28\x29\x54\x56\x57\x58\x59\x5c\x5e")
    two_byte = _any_of(range(0x40, 0x50), range(0x90, 0xA0), b"\xaf\xb6\xb7\xbe\xbf")
    unprefixed = (
        _any_of(arithmetic, range(0x84, 0x8C)) + operand,  # and test, xchg, mov
        _any_of(range(0x50, 0x60), b"\x98\x99\xc3\xc9\xcc"),  # push, pop, cltq, cltd, ret, ...
        rb"\x8d" + memory,  # lea
        rb"[\x80\x83\x6b\xc0\xc1]" + operand + b".",
        rb"\x0f(?:%s%s|%s%s|\x1f%s)" % (two_byte, operand, vector, operand, _modrm([0], range(3))),
        rb"[\x81\x69]" + operand + b"....",
        rb"\xc7" + _modrm([0]) + b"....",
        rb"\xc6" + _modrm([0]) + b".",
        rb"\xff" + _modrm([0, 1, 2, 4, 6]),  # inc, dec, indirect call and jump, push
        rb"\xf6" + _modrm([0]) + b".",
        rb"[\xf6\xf7]" + _modrm(range(2, 8)),
        rb"[\xd0-\xd3]" + operand,
        _any_of((opcode + 4 for opcode in _ARITHMETIC), range(0xB0, 0xB8), b"\xa8") + b".",
    )
    return b"|".join(
        (
            _REX + b"(?:%s)" % b"|".join(unprefixed),
            # REX.W gives `mov` to a register a 64-bit constant.
            rb"[\x40-\x47]?[\xb8-\xbf]....|[\x48-\x4f](?:[\xb8-\xbf]........|\x63%s)" % operand,
            _any_of((opcode + 5 for opcode in _ARITHMETIC), b"\xa9") + b"....",
            rb"\x66%s\x0f[\x6e\x6f\x7e\x7f\xd6\xef]%s" % (_REX, operand),
            rb"[\xf2\xf3]%s\x0f[\x10\x11]%s|\xf3%s\x0f[\x6f\x7e\x7f]%s" % (2 * (_REX, operand)),
            rb"\x90|\x66\x90|\xf3\x0f\x1e\xfa|\x66{1,6}\x2e?\x0f\x1f" + _modrm([0], range(3)),
            # VEX, with no register in its own operand field: vmovups, vmovaps and vzeroupper.
            rb"(?:\xc5[\x78\x7c\xf8\xfc]|\xc4%s[\x78\x7c])[\x10\x11\x28\x29]%s|\xc5\xf8\x77"
            % (_any_of(range(1, 256, 32)), operand),
            rb"\x64[\x48\x4c]\x8b" + operand,  # mov from %fs, as the stack protector does
        )
    )


_RELATIVE_TO_RIP = _any_of(register << 3 | 5 for register in _ANY_REGISTER)

# A run of instructions that refer to nothing, and then at most one that does. That one ends in a
# signed displacement from its own end, and its group is the last to match. The matcher keeps state
# for each repeat, so a run has a limit.
STEP = regex(
    b"(?:%s){0,256}" % _plain()
    + rb"(?:(?P<short>[\x70-\x7f\xeb].)|(?P<near>(?:[\xe8\xe9]|\x0f[\x80-\x8f])....)"
    + rb"|(?P<lea>%s\x8d%s....)|(?P<load>%s\x8b%s....))?" % (2 * (_REX, _RELATIVE_TO_RIP)),
    re.DOTALL,
)
