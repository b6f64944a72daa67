"""The C++ types that a pybind11 module registers for the whole process.

`class_<T>` fills a `type_record` with `&typeid(T)` and passes it to `generic_type::initialize`
(pybind11.h). A module that only uses T has its type information too, so the code is read.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.contents import Contents
from tfrepair.formats.elf.functions import function_starts
from tfrepair.isa.listing import Instruction, instructions

_COMPLAINT = b'" is already registered!'
_TYPE_INFORMATION = "_ZTVN10__cxxabiv1"
_WINDOW = 1500  # bytes before the call, in which the record is filled
_CALL, _LEA = (0xE8, 1), (0x8D, 2)  # an opcode, and how far from it the displacement starts
_LEAST_STORES = 3  # the record has eight fields to set, which may be written two at a time
_SMALL_OPERAND = re.compile(r"(?:e\w+|r\d+[bd]|\w+l|byte ptr .*), (0x[0-9a-f]+|\d+)")


def type_names(library: Contents) -> dict[int, str]:
    """Return the mangled name of each class and enumeration, by its type information's address."""
    rows = np.flatnonzero(library.symbols.starting(_TYPE_INFORMATION))
    named = zip(rows.tolist(), library.names(rows), strict=True)
    kinds = [row for row, name in named if "class_type" in name or "enum_type" in name]
    table = library.dynamic.relocations[0]
    addresses = table["offset"][np.isin(table["sym"], kinds)].astype(np.int64)
    names = library.texts(library.targets(addresses + 8))
    # GCC puts a star before a name that is compared by its address.
    return {a: n for a, n in zip(addresses.tolist(), names, strict=True) if n and n[0] != "*"}


def registered(library: Contents, types: dict[int, str]) -> set[str]:
    """Return those of the `type_names` that an x86_64 module registers, and not as module_local."""
    starts = [0, *function_starts(library.elf).tolist()]
    complainers = {
        starts[bisect_right(starts, place) - 1]
        for place in _references(library, set(_complaints(library)), _LEA)
    }
    # Version 3 of pybind11, with its newer registry, has one flag less before module_local.
    bit = (
        3 if library.has_text(b"__pybind11_native_enum") or library.has_text(b"smart_holder") else 4
    )
    found, previous = set(), 0
    for call in _references(library, complainers | _stubs(library, complainers), _CALL):
        start = starts[bisect_right(starts, call) - 1]
        first = previous if previous > start else start
        code = list(instructions("x86_64", library.elf.read(first, call - first), first))
        code, previous = [i for i in code if i.address > call - _WINDOW], call
        name, filling = _filling(library, code, types)
        if name and not _sets_flag(filling, bit):
            found.add(name)
    return found - _local_by_name(library, found)


def _complaints(library: Contents) -> Iterator[int]:
    for start, end in library.spans(".rodata"):
        yield from map(library.address_of, _places(library, _COMPLAINT, start, end))


def _places(library: Contents, text: bytes, start: int, end: int) -> Iterator[int]:
    while (start := library.data.find(text, start, end)) >= 0:
        yield start
        start += 1


def _references(library: Contents, targets: set[int], opcode: tuple[int, int]) -> list[int]:
    """Return the end of each instruction with this opcode whose displacement gives a target."""
    found = []
    for start, end in library.spans(".text") if targets else ():
        base = library.address_of(start) - start
        codes = np.frombuffer(library.data, np.uint8, max(end - start - 5, 0), start)
        places = np.flatnonzero(codes == opcode[0]) + opcode[1] + start
        words = np.ndarray(len(library.data) - 3, "<i4", library.data, strides=(1,))
        ends = places + 4 + base
        found += ends[np.isin(ends + words[places], list(targets))].tolist()
    return found


def _stubs(library: Contents, functions: set[int]) -> set[int]:
    """Return the PLT entries of those of these functions that the module exports."""
    lazy, found = library.dynamic.relocations[1], set()
    values = library.symbols.entries["value"][lazy["sym"]]
    slots = set(lazy["offset"][np.isin(values, list(functions))].tolist())
    for section, name in zip(library.elf.sections, library.elf.section_names, strict=True):
        if slots and name.startswith(".plt"):
            code = instructions(
                "x86_64", library.elf.read(section.addr, section.size), section.addr
            )
            found |= {i.address & ~15 for i in code if i.target in slots}
    return found


def _filling(
    library: Contents, code: list[Instruction], types: dict[int, str]
) -> tuple[str | None, list[Instruction]]:
    """Return the type that goes into the record, and the code from where the record is filled.

    No call interrupts that. Base classes follow it, each as the argument of a call.
    """
    edges = [0, *(n + 1 for n, i in enumerate(code) if i.mnemonic == "call"), len(code)]
    runs = [(first, code[first:last]) for first, last in pairwise(edges)][::-1]
    stores = [(first, run) for first, run in runs if sum(map(_is_store, run)) >= _LEAST_STORES]
    for first, run in stores + runs:
        for _, mnemonic, operands, target in run:
            if target is not None and "rip" in operands:
                target = target if mnemonic == "lea" else library.pointers(target, 8).get(target)
                if target in types:
                    return types[target], code[first:]
    return None, []


def _is_store(instruction: Instruction) -> bool:
    return instruction.mnemonic.startswith(("mov", "vmov")) and "], " in instruction.operands


def _sets_flag(code: list[Instruction], bit: int) -> bool:
    """Return whether the code sets this bit of a byte, or shifts an argument there."""
    for _, mnemonic, operands, _ in code:
        if number := _SMALL_OPERAND.fullmatch(operands):
            value = int(number[1], 0)
            if mnemonic == "shl" and value == bit:
                return True
            is_flags = mnemonic == "or" or (mnemonic == "mov" and operands.startswith("byte"))
            if is_flags and value < 0x80 and value >> bit & 1:
                return True
    return False


def _local_by_name(library: Contents, names: set[str]) -> set[str]:
    """Without optimisation the flag is set elsewhere, but the constructor has a symbol."""
    found: set[str] = set()
    for table in (s for s in library.elf.sections if s.type == c.SHT_STRTAB and names):
        for place in _places(library, b"12module_local", table.offset, table.offset + table.size):
            symbol = library.data[library.data.rfind(b"\0", table.offset, place) + 1 : place]
            arguments = symbol.decode("latin-1").partition("_ZN8pybind116class_I")[2]
            found.update(name for name in names if arguments.startswith(name))
    return found
