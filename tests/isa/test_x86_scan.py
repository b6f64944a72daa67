"""The quick scan of common instructions must read exactly what the disassembler reads."""

import subprocess
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import lief
import pytest

from tfrepair.isa.x86_64.common import STEP
from tfrepair.isa.x86_64.scan import decode, scan
from tfrepair.model.references import Scan, Use

BASE = 1 << 32
# No instruction starts with this byte, so a length that is wrong either way is noticed.
INVALID = b"\xd6"
PREFIXES = (b"", b"\x64", b"\x66", b"\xf2", b"\xf3", b"\x66\x2e", b"\x66" * 6 + b"\x2e")


def quickly(code):
    return scan(SimpleNamespace(read=lambda start, size: code), BASE, BASE + len(code))


def by_disassembler(code):
    references, position = [], 0
    while decoded := decode(code[position : position + 15], BASE + position):
        position += decoded[0]
        if found := decoded[1]:
            if found.use is not Use.BRANCH or not BASE <= found.target < BASE + len(code):
                references.append(found)
    return Scan(references, BASE + position if code[position:].strip(b"\0") else None)


def compared(starts):
    """Try each opcode and operand form after these bytes; count those that the expression took."""
    taken = 0
    for start, opcode, modrm in product(starts, range(256), range(256)):
        for sib in (0x24, 0x25, 0xCD, 0xFA) if modrm & 7 == 4 else (0xD6,):
            code = start + bytes([opcode, modrm, sib]) + INVALID * 16
            if STEP.match(code).end():
                taken += 1
                assert quickly(code) == by_disassembler(code), code.hex()
    return taken


@pytest.mark.parametrize(
    "rex",
    [
        pytest.param(b"", id="none", marks=pytest.mark.slow),
        *(
            pytest.param(
                bytes([rex]),
                id=hex(rex),
                marks=[pytest.mark.corpus, *[pytest.mark.sample] * (rex in (0x41, 0x4C))],
            )
            for rex in range(0x40, 0x50)
        ),
    ],
)
def test_every_encoding_that_the_expression_takes(rex):
    starts = (prefix + rex + escape for prefix in PREFIXES for escape in (b"", b"\x0f"))
    assert compared(starts) > 30_000


@pytest.mark.slow
def test_every_vex_encoding_that_the_expression_takes():
    starts = [bytes([0xC5, byte]) for byte in range(256)]
    starts += [bytes([0xC4, *pair]) for pair in product(range(256), repeat=2)]
    known = (
        start
        for start in starts
        if any(STEP.match(start + bytes([opcode, 0xC0])).end() for opcode in (0x10, 0x77))
    )
    assert compared(known) > 20_000


@pytest.mark.parametrize("cut", range(1, 7))
def test_an_instruction_cut_short_is_undecoded(cut):
    lea = bytes.fromhex("488d3d11223344")
    assert quickly(b"\x55" + lea[:cut]) == Scan([], BASE + 1)


def test_a_run_longer_than_one_step():
    (call,) = quickly(b"\x48\x89\xe5" * 1000 + b"\xe8\x10\0\0\0").references
    assert (call.site, call.size, call.target) == (BASE + 3000, 5, BASE + 3005 + 0x10)


@pytest.mark.slow
def test_every_function_of_the_cxx_runtime():
    command = ["x86_64-linux-gnu-g++", "-print-file-name=libstdc++.so"]
    path = Path(subprocess.check_output(command, text=True).strip())
    library = lief.ELF.parse(path)
    functions = {(s.value, s.size) for s in library.dynamic_symbols if s.is_function and s.size}
    references = 0
    for address, size in functions:
        code = bytes(library.get_content_from_virtual_address(address, size))
        found = quickly(code)
        assert found == by_disassembler(code), hex(address)
        references += len(found.references)
    assert references > 10_000
