"""A library opened again, for the few symbols whose names and bytes a diagnosis needs."""

from __future__ import annotations

import mmap
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.dynamic import Dynamic
from tfrepair.formats.elf.file import ElfFile
from tfrepair.formats.elf.functions import unwound
from tfrepair.formats.elf.mentions import Addresses
from tfrepair.formats.elf.strings import names_at
from tfrepair.formats.elf.symbols import Symbols
from tfrepair.isa.listing import Instruction, instructions
from tfrepair.model.linkage import Rows
from tfrepair.support.patterns import regex

_LONGEST_TEXT = 1024
_PRINTABLE = regex(rb"([ -~]*)\0")
_BRANCH = regex(r"(?:\w+ )?(?:call|j\w+)|bl?")
_IN_PLACE = -1  # DT_RELR leaves a pointer's target in the word itself


class FileCode:
    """A `model.references.Code` for a file as it lies on disk."""

    exact_adr = False

    def __init__(self, elf: ElfFile) -> None:
        self.read = elf.read


class Contents:
    """It keeps the file mapped for as long as it lives."""

    def __init__(self, file: Path) -> None:
        with file.open("rb") as opened:
            self.data = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
        self.elf = ElfFile(self.data)
        self.dynamic = Dynamic(self.elf)
        self.symbols = self.dynamic.symbols
        self._names = self.elf.offset(self.dynamic.tags[c.DT_STRTAB], 0, "the names")

    def names(self, rows: Rows) -> list[str]:
        return names_at(self.data, self.symbols.entries["name"][rows], self._names)

    def some(self, rows: Rows) -> Symbols:
        return Symbols(self.symbols.entries[rows], self.symbols.strings)

    def callees(self, row: int) -> set[str]:
        """Return the symbols that a function reaches through slots, itself or in static helpers."""
        *_, first, size = self.symbols.entries[row].item()
        found: set[str] = set()
        sizes, order = {**self._function_sizes, first: size}, [first]
        for start in order:
            own = range(start, start + sizes[start])
            for each in instructions(self.elf.arch, self.elf.read(start, len(own)), start):
                is_helper = each.target in sizes and _BRANCH.fullmatch(each.mnemonic)
                found.update(() if is_helper else self.called_by(each, own))
                order += [each.target] if is_helper and each.target not in order else []
        return found

    @cached_property
    def _function_sizes(self) -> dict[int, int]:
        functions = unwound(self.elf)
        return dict(zip(functions.starts.tolist(), functions.sizes.tolist(), strict=True))

    def called_by(self, instruction: Instruction, own: range = range(0)) -> list[str]:
        """Return the symbol that a branch reaches through a slot, if it leaves `own` code."""
        from tfrepair.isa.machines import MACHINES  # slow to import

        slot = instruction.target
        if slot is None or slot in own or not _BRANCH.fullmatch(instruction.mnemonic):
            return []
        if "rip" not in instruction.operands:
            slot = MACHINES[self.elf.arch].stub_slot(FileCode(self.elf), slot)
        tables = self.dynamic.relocations if slot else ()
        rows = [row for table in tables for row in table["sym"][table["offset"] == slot].tolist()]
        return self.names(np.array(rows, np.intp))

    def text(self, address: int) -> str | None:
        """Return the printable C string at an address, if there is one."""
        return self.texts([address])[0]

    def texts(self, addresses: Sequence[int]) -> list[str | None]:
        """Return the `text` at each address."""
        found: list[str | None] = [None] * len(addresses)
        for _, _, offset, start, _, size, _, _ in reversed(self.elf.loads):
            shift, end = offset - start, start + size
            for n, address in enumerate(addresses):
                if start <= address < end:
                    last = min(address + _LONGEST_TEXT, end) + shift
                    match = _PRINTABLE.match(self.data, address + shift, last)
                    found[n] = match[1].decode() if match else None
        return found

    def has_text(self, text: bytes) -> bool:
        """Return whether these bytes are among its constants."""
        return any(self.data.find(text, start, end) >= 0 for start, end in self.spans(".rodata"))

    def spans(self, section: str) -> list[tuple[int, int]]:
        """Return where a section lies in the file; or all segments, if sections have no names."""
        named = zip(self.elf.sections, self.elf.section_names, strict=True)
        found = [(s.offset, s.offset + s.size) for s, name in named if name == section]
        return found or [(load.offset, load.offset + load.filesz) for load in self.elf.loads]

    def address_of(self, offset: int) -> int:
        """Return where a byte of the file is loaded; 0 if it is not."""
        loads = (s for s in self.elf.loads if s.offset <= offset < s.offset + s.filesz)
        return next((load.vaddr + offset - load.offset for load in loads), 0)

    @cached_property
    def _relocations(self) -> tuple[Addresses, Addresses]:
        """Each relocated place in order, and its target: 0 if that is in another library."""
        plain, lazy = self.dynamic.relocations
        places, symbols, addends = (
            np.concatenate([plain[field], lazy[field]]).astype(np.int64)
            for field in ("offset", "sym", "addend")
        )
        values = self.symbols.entries["value"].astype(np.int64)[symbols]
        targets = np.where(symbols == 0, addends, (values + addends) * (values != 0))
        packed = np.array(self.dynamic.packed_relocations(), np.uint64).astype(np.int64)
        places = np.concatenate([places, packed])
        order = np.argsort(places, kind="stable")
        return places[order], np.concatenate([targets, np.full(len(packed), _IN_PLACE)])[order]

    def pointers(self, address: int, size: int) -> dict[int, int]:
        """Return each relocated place in a range, and its target: 0 if not in this library."""
        places, _ = self._relocations
        first, last = np.searchsorted(places, (address, address + size))
        within = places[first:last]
        return dict(zip(within.tolist(), self.targets(within), strict=True))

    def targets(self, addresses: Addresses) -> list[int]:
        """Return where the pointer at each address points; 0 if not into this library."""
        places, targets = self._relocations
        if not len(places):
            return [0] * len(addresses)
        rows = np.searchsorted(places, addresses, "right") - 1
        found = np.where(places[rows] == addresses, targets[rows], 0).tolist()
        return [
            int.from_bytes(self.elf.read(place, 8), "little") if target == _IN_PLACE else target
            for place, target in zip(addresses.tolist(), found, strict=True)
        ]
