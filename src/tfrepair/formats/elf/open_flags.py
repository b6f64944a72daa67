"""Showing that a library never passes RTLD_GLOBAL to dlopen. What is not understood may pass it."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.contents import FileCode
from tfrepair.formats.elf.dynamic import Dynamic
from tfrepair.formats.elf.functions import in_code, unwound
from tfrepair.isa.listing import Instruction, instructions
from tfrepair.support.patterns import regex

_GLOBAL = 0x100  # in glibc and musl
_LARGEST = 8 << 20  # bytes of code, which take 0.1 s to search
_SUFFIX, _NAME_MAX = regex(rb"\.so[.\0]"), 255
_PAGE_MASK = ~0xFFF  # aarch64 finds a slot by its page
_STUB = 16  # bytes of a PLT entry up to its jump
# The register of a second argument, and an instruction that gives it a constant.
_REGISTER = regex(r"\b(?:[re]?sil?|[wx]1)\b")
_CONSTANT = regex(r"(?:[re]si|[wx]1), #?(0x[0-9a-f]+|\d+)")
_BRANCH = regex(r"(?:\w+ )?(?:call|j\w+|ret)|bl?r?|b\.\w+|[ct]bn?z")


def opens_only_locally(dynamic: Dynamic) -> bool:
    """Return whether it calls dlopen, and each call has constant flags without RTLD_GLOBAL."""
    elf, slots = dynamic.elf, _slots(dynamic)
    sections = [s for s in elf.sections if s.flags & c.SHF_EXECINSTR]
    if not slots or not sections or sum(section.size for section in sections) > _LARGEST:
        return False
    if any(section.addr >= 1 << 62 for section in sections):
        return False
    from tfrepair.isa.machines import MACHINES  # slow to import

    machine, entries = MACHINES[elf.arch], set(slots)
    spans = [range(section.addr, section.addr + section.size) for section in sections]
    top, found = max(*slots, *(span.stop for span in spans)), [(np.zeros(0, np.int64),) * 2]
    for sites, targets in machine.sweep(FileCode(elf), spans):
        inside = (targets >= 0) & (targets <= top)
        found.append((sites[inside], targets[inside]))
    sites, targets = map(np.concatenate, zip(*found, strict=True))
    to_slots = sites[np.isin(targets, [*slots, *(slot & _PAGE_MASK for slot in slots)])]
    for jump in to_slots[~in_code(elf, to_slots)].tolist():
        near = range(jump - _STUB, jump + 1)
        entries.update(a for a in near if machine.stub_slot(FileCode(elf), a) in slots)
    uses = sites[np.isin(targets, list(entries))]
    uses = uses[in_code(elf, uses)].tolist()
    functions = unwound(elf)
    for site in uses:
        row = int(np.searchsorted(functions.starts, site, "right")) - 1
        if row < 0 or site >= (start := int(functions.starts[row])) + functions.sizes[row]:
            return False
        size = int(functions.sizes[row])
        body = list(instructions(elf.arch, elf.read(start, size), start))
        joins = set(targets[(targets > start) & (targets < start + size)].tolist())
        if not _is_local_call(body, site, entries, joins):
            return False
    return bool(uses)


def named_libraries(dynamic: Dynamic, spans: Iterable[tuple[int, int]]) -> frozenset[str]:
    """Return each library's file name in these parts of the file, if it calls dlopen."""
    data, found = dynamic.elf.data, set()
    for first, last in spans if dynamic.symbols.starting("dlopen\0").any() else ():
        for end in (match.start() for match in _SUFFIX.finditer(data, first, last)):
            before = bytes(data[max(first, end - _NAME_MAX) : end])
            found.add(before.rpartition(b"\0")[2].rpartition(b"/")[2].decode("latin-1"))
    return frozenset(found)


def _slots(dynamic: Dynamic) -> set[int]:
    """Return the words through which it reaches dlopen; none if its uses cannot all be found."""
    symbols = dynamic.symbols
    rows = np.flatnonzero(symbols.starting("dlopen\0") & symbols.undefined)
    if not len(rows) or symbols.starting("dlmopen\0").any():
        return set()
    plain, lazy = (table[np.isin(table["sym"], rows)] for table in dynamic.relocations)
    # A pointer may be called from anywhere, and aarch64 reads its GOT in steps that lie apart.
    if len(plain) and (dynamic.elf.arch != "x86_64" or dynamic.types.ABS64 in plain["type"]):
        return set()
    return {*plain["offset"].tolist(), *lazy["offset"].tolist()}


def _is_local_call(body: list[Instruction], site: int, entries: set[int], joins: set[int]) -> bool:
    """Return whether one straight run of code sets the flags and makes the call at `site`."""
    branches = [i for i in body if _BRANCH.fullmatch(i.mnemonic)]
    if any(i.target is None and i.mnemonic.endswith(("jmp", "br")) for i in branches):
        return False  # a jump table may lead anywhere
    joins = joins.union(i.target for i in branches if i.target is not None)
    run = [instruction for instruction in body if instruction.address <= site][::-1]
    if not run or run[0] not in branches or run[0].target not in entries:
        return False
    for later, earlier in pairwise(run):
        if later.address in joins or earlier in branches:
            break
        if _REGISTER.search(earlier.operands):
            flags = _CONSTANT.fullmatch(earlier.operands)
            return bool(flags and earlier.mnemonic == "mov" and not int(flags[1], 0) & _GLOBAL)
    return False
