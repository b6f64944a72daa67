"""Proving a `Share`, and writing the result into a Mach-O file."""

import struct
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from tfrepair.formats.macho import constants as c
from tfrepair.formats.macho.attribution import Attribution
from tfrepair.formats.macho.draft import Draft
from tfrepair.formats.macho.encoding import signed
from tfrepair.formats.macho.fixups import Bind, Fixups
from tfrepair.formats.macho.image import ADDRESS_BITS, INITIALISERS, MachOImage
from tfrepair.formats.macho.linkage import Linkage
from tfrepair.formats.macho.symbols import full_table
from tfrepair.model import Share
from tfrepair.prove.sharing import Decision, decide, write_stubs


def share(
    draft: Draft,
    linkage: Linkage,
    fixups: Fixups,
    plan: Share,
    providers: Mapping[str, int],
    debug_files: Sequence[Path],
) -> Decision:
    """`fixups` already binds to `providers` whatever dyld looked up; this does the rest."""
    image = MachOImage(linkage, full_table(linkage.macho, linkage.symbols, debug_files))
    attribution = Attribution(image, plan)
    attribution.infer_units()
    decision = decide(image, plan)
    relinking = decision.relinking
    attribution.check(relinking)

    if relinking.needed is not None:
        _make_optional(fixups, plan.exported - relinking.needed)
    for place, (name, addend) in relinking.data.items():
        tag = fixups.rebases.pop(place) & ~ADDRESS_BITS
        fixups.binds[place] = Bind(name, providers[name], signed(addend + tag))
    _retire(draft, image, fixups, relinking.retired)
    if decision.slots:
        table = bytes(8 * len(decision.slots))
        start = draft.add_segment("__TFR_SLOTS", "__slots", table, code=False)
        slots = {target: start + 8 * index for index, target in enumerate(decision.slots)}
        for (name, addend), place in slots.items():
            fixups.binds[place] = Bind(name, providers[name], addend)
        stubs, patches = write_stubs(image, relinking, slots, draft.next_address)
        if stubs:
            draft.add_segment("__TFR_STUBS", "__trampolines", stubs, code=True)
        for address, code in patches.items():
            draft.write(address, code)
    return decision


def _make_optional(fixups: Fixups, names: Collection[str]) -> None:
    """Only the retired copy refers to these, so the library loads on a build that lacks one."""
    for table in (fixups.binds, fixups.lazy):
        for place, bind in table.items():
            if bind.name in names:
                table[place] = bind._replace(optional=True)


def _retire(draft: Draft, image: MachOImage, fixups: Fixups, routines: Collection[int]) -> None:
    """Move the routines that stay to the front of each list, and shorten it."""
    before = fixups.copy()
    for section in draft.macho.typed(*INITIALISERS, c.S_MOD_TERM_FUNC_POINTERS):
        listed = image.listed(section)
        kept = [index for index, address in enumerate(listed) if address not in routines]
        if len(kept) == len(listed):
            continue
        width = 4 if section.type == c.S_INIT_FUNC_OFFSETS else 8
        entries = struct.unpack_from(
            f"{width}s" * len(listed), draft.read(section.addr, section.size)
        )
        draft.write(section.addr, b"".join(entries[i] for i in kept).ljust(section.size, b"\0"))
        for place in range(section.addr, section.end, width):
            fixups.clear(place)
        for new, old in enumerate(kept):
            fixups.move(before, section.addr + width * old, section.addr + width * new)
        draft.resize(section, width * len(kept))
