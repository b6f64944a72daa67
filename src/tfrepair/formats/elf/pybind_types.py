"""The C++ types that a pybind11 module registers for the whole process.

`class_<T>` fills a `type_record` with `&typeid(T)` and passes it to `generic_type::initialize`
(pybind11.h), which may be inlined. The constructor of `native_enum<T>` does its own registering
(native_enum.h). Each is found by its complaint about a type that is registered already.

A module that only uses T has its type information too, so the code is read.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice, pairwise

import numpy as np

from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.contents import Contents
from tfrepair.formats.elf.functions import function_starts
from tfrepair.formats.elf.registry import keys_in
from tfrepair.isa.listing import Instruction, instructions
from tfrepair.support.patterns import regex

_COMPLAINT = b'" is already registered!'
_ENUM_COMPLAINT = b'") is already registered!'
_NEW_RECORD = 8  # from this version of the registry on, one flag less comes before module_local
_TYPE_INFORMATION = "_ZTVN10__cxxabiv1"
_WINDOW = 1500  # bytes before the call, in which the record is filled
_CALL, _LEA = (0xE8, 1), (0x8D, 2)  # an opcode, and how far from it the displacement starts
_LEAST_STORES = 3  # the record has eight fields to set, which may be written two at a time
_SMALL_OPERAND = regex(r"(?:e\w+|r\d+[bdw]|\w+l|[a-d]x|(?:byte|word) ptr .*), (0x[0-9a-f]+|\d+)")


def type_names(library: Contents, kinds: tuple[str, ...] = ("class", "enum")) -> dict[int, str]:
    """Return the mangled name of each class and enumeration, by its type information's address."""
    rows = np.flatnonzero(library.symbols.starting(_TYPE_INFORMATION))
    named = zip(rows.tolist(), library.names(rows), strict=True)
    tables = [row for row, name in named if any(f"{kind}_type" in name for kind in kinds)]
    table = library.dynamic.relocations[0]
    addresses = table["offset"][np.isin(table["sym"], tables)].astype(np.int64)
    names = library.texts(library.targets(addresses + 8))
    # GCC puts a star before a name that is compared by its address.
    return {a: n for a, n in zip(addresses.tolist(), names, strict=True) if n and n[0] != "*"}


def registered(library: Contents, types: dict[int, str]) -> set[str]:
    """Return those of the `type_names` that an x86_64 module registers, and not as module_local."""
    starts = [0, *function_starts(library.elf).tolist()]

    def functions(complaint: bytes) -> set[int]:
        places = _references(library, set(_addresses(library, complaint)), _LEA)
        return {starts[bisect_right(starts, place) - 1] for place in places}

    def body(start: int) -> list[Instruction]:
        end = starts[min(bisect_right(starts, start), len(starts) - 1)]
        return list(instructions("x86_64", library.elf.read(start, end - start), start))

    complainers, keys = functions(_COMPLAINT), keys_in(library.elf).values()
    versions = (int(number) for key in keys for number in re.findall(r"_v(\d+)", key)[:1])
    bit = 3 if max(versions, default=0) >= _NEW_RECORD else 4
    found, previous = set(), 0
    for call in _references(library, complainers | _stubs(library, complainers), _CALL):
        start = starts[bisect_right(starts, call) - 1]
        first = previous if previous > start else start
        code = list(instructions("x86_64", library.elf.read(first, call - first), first))
        code, previous = [i for i in code if i.address > call - _WINDOW], call
        name, filling = _filling(library, code, types)
        if name and not _sets_flag(filling, bit):
            found.add(name)
    for run in (run for start in complainers for _, run in _runs(body(start))):
        if _fills(run) and not _sets_flag(run, bit):
            found.update(islice(_types_in(library, run, types), 1))
    for start in functions(_ENUM_COMPLAINT):
        found.update(_types_in(library, body(start), type_names(library, ("enum",))))
    return found - _local_by_name(library, found)


def _addresses(library: Contents, text: bytes) -> Iterator[int]:
    for start, end in library.spans(".rodata"):
        yield from map(library.address_of, _places(library, text, start, end))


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
    runs = _runs(code)[::-1]
    for first, run in [(first, run) for first, run in runs if _fills(run)] + runs:
        if name := next(_types_in(library, run, types), None):
            return name, code[first:]
    return None, []


def _runs(code: list[Instruction]) -> list[tuple[int, list[Instruction]]]:
    """Return the code up to each call, with its position."""
    edges = [0, *(n + 1 for n, i in enumerate(code) if i.mnemonic == "call"), len(code)]
    return [(first, code[first:last]) for first, last in pairwise(edges)]


def _fills(run: list[Instruction]) -> bool:
    return sum(map(_is_store, run)) >= _LEAST_STORES


def _types_in(library: Contents, code: list[Instruction], types: dict[int, str]) -> Iterator[str]:
    for _, mnemonic, operands, target in code:
        if target is not None and "rip" in operands:
            target = target if mnemonic == "lea" else library.pointers(target, 8).get(target)
            if target in types:
                yield types[target]


def _is_store(instruction: Instruction) -> bool:
    return instruction.mnemonic.startswith(("mov", "vmov")) and "], " in instruction.operands


def _sets_flag(code: list[Instruction], bit: int) -> bool:
    """Return whether the code sets this bit of a byte, or shifts an argument there."""
    for _, mnemonic, operands, _ in code:
        if number := _SMALL_OPERAND.fullmatch(operands):
            value = int(number[1], 0)
            if mnemonic == "shl" and value == bit:
                return True
            is_flags = mnemonic == "or" or (mnemonic == "mov" and "ptr" in operands)
            # The next byte has one more flag, which may be written along with these.
            if is_flags and value & ~0x100 < 0x80 and value >> bit & 1:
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
