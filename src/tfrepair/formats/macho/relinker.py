"""Writing a proven `Relinking` into a Mach-O file."""

import struct
from collections.abc import Collection, Mapping

from tfrepair.formats.macho import constants as c
from tfrepair.formats.macho.draft import Draft
from tfrepair.formats.macho.encoding import signed
from tfrepair.formats.macho.fixups import Bind, Fixups
from tfrepair.formats.macho.memory import ADDRESS_BITS, INITIALISERS
from tfrepair.isa.stubs import write_stubs
from tfrepair.model import Names
from tfrepair.model.relinking import Relinking


def relink(
    draft: Draft,
    fixups: Fixups,
    exported: Names,
    relinking: Relinking,
    providers: Mapping[str, int],
) -> None:
    """`fixups` already binds to `providers` whatever dyld looked up; this does the rest."""
    _make_optional(fixups, exported - relinking.needed)
    for place, (name, addend) in relinking.data.items():
        tag = fixups.rebases.pop(place) & ~ADDRESS_BITS
        fixups.binds[place] = Bind(name, providers[name], signed(addend + tag))
    _retire(draft, fixups, relinking.retired)
    if relinking.slots:
        table = bytes(8 * len(relinking.slots))
        start = draft.add_segment("__TFR_SLOTS", "__slots", table, code=False)
        slots = {target: start + 8 * index for index, target in enumerate(relinking.slots)}
        for (name, addend), place in slots.items():
            fixups.binds[place] = Bind(name, providers[name], addend)
        arch, start = draft.macho.arch, draft.next_address
        stubs, patches = write_stubs(arch, draft.read, relinking.code, slots, start)
        if stubs:
            draft.add_segment("__TFR_STUBS", "__trampolines", stubs, code=True)
        for address, code in patches.items():
            draft.write(address, code)


def _make_optional(fixups: Fixups, names: Collection[str]) -> None:
    """Only the retired copy refers to these, so the library loads on a build that lacks one."""
    for table in (fixups.binds, fixups.lazy):
        for place, bind in table.items():
            if bind.name in names:
                table[place] = bind._replace(optional=True)


def _retire(draft: Draft, fixups: Fixups, retired: Collection[int]) -> None:
    """Move the routines that stay to the front of each list, and shorten it."""
    before = fixups.copy()
    for section in draft.macho.typed(*INITIALISERS, c.S_MOD_TERM_FUNC_POINTERS):
        width = 4 if section.type == c.S_INIT_FUNC_OFFSETS else 8
        listed = range(section.addr, section.end - width + 1, width)
        kept = [index for index, place in enumerate(listed) if place not in retired]
        if len(kept) == len(listed):
            continue
        entries = struct.unpack_from(
            f"{width}s" * len(listed), draft.read(section.addr, section.size)
        )
        draft.write(section.addr, b"".join(entries[i] for i in kept).ljust(section.size, b"\0"))
        for place in range(section.addr, section.end, width):
            fixups.clear(place)
        for new, old in enumerate(kept):
            fixups.move(before, section.addr + width * old, section.addr + width * new)
        draft.resize(section, width * len(kept))
