"""Writing a proven `Relinking` into an ELF file."""

from collections.abc import Collection

import numpy as np

from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.dynamic import Dynamic
from tfrepair.formats.elf.extension import Extension
from tfrepair.formats.elf.tables import Tables
from tfrepair.isa.stubs import write_stubs
from tfrepair.isa.x86_64 import rewrite as x86
from tfrepair.model.relinking import Relinking
from tfrepair.support.errors import UnsafeRepair


def retire(dynamic: Dynamic, retired: Collection[int]) -> None:
    """Move the routines that stay to the front of each array, and shorten it."""
    table = dynamic.relocations[0]
    for start, size in ((c.DT_INIT_ARRAY, c.DT_INIT_ARRAYSZ), (c.DT_FINI_ARRAY, c.DT_FINI_ARRAYSZ)):
        address = dynamic.tags.get(start, 0)
        words = dynamic.array(c.Xword, start, size, "the initialisers")
        places = range(address, address + words.nbytes, 8)
        going = {place for place in retired if place in places}
        if not going:
            continue
        order = sorted(range(len(words)), key=lambda index: places[index] in going)
        explicit = np.flatnonzero((table["offset"] >= address) & (table["offset"] < places.stop))
        # DT_RELR relocates a place whatever it holds, so it cannot be mixed with entries that move.
        packed = sum(place in places for place in dynamic.packed_relocations())
        if packed and (len(explicit) or packed != len(words)):
            raise UnsafeRepair("its initialisers are relocated in two different ways")
        moved_to = {places[old]: places[new] for new, old in enumerate(order)}
        table["offset"][explicit] = [
            moved_to[place] for place in table["offset"][explicit].tolist()
        ]
        words[:] = words[order]
        dynamic.set(size, words.nbytes - 8 * len(going))


def drop(dynamic: Dynamic, places: Collection[int]) -> None:
    """Turn the relocations of these places into R_NONE."""
    table = dynamic.relocations[0]
    rows = np.isin(table["offset"], list(places))
    table["type"][rows] = table["sym"][rows] = 0


def redirect(dynamic: Dynamic, relinking: Relinking, tables: Tables, extension: Extension) -> None:
    types, elf = dynamic.types, dynamic.elf
    pairs = sorted(set(relinking.thread_bases.values()))
    start = extension.add_data(bytes(8 * len(relinking.slots) + 16 * len(pairs)))
    slots = {target: start + 8 * index for index, target in enumerate(relinking.slots)}
    bases = {target: start + 8 * len(slots) + 16 * index for index, target in enumerate(pairs)}

    def thread_pair(place: int, name: str, addend: int) -> None:
        symbol = tables.imported(name, c.STT_TLS)
        tables.relocate(place, types.DTPMOD, symbol, 0)
        tables.relocate(place + 8, types.DTPOFF, symbol, addend)

    for (name, addend), place in slots.items():
        tables.relocate(place, types.ABS64, tables.imported(name), addend)
    for (name, addend), place in bases.items():
        thread_pair(place, name, addend)
    kinds: dict[int, int] = {}
    for table in dynamic.relocations:
        rows = np.isin(table["offset"], list(relinking.data)) & (table["type"] != 0)
        kinds.update(zip(table["offset"][rows].tolist(), table["type"][rows].tolist(), strict=True))
    for place, (name, addend) in sorted(relinking.data.items()):
        kind = kinds.get(place, types.RELATIVE)
        if kind == types.DTPMOD:
            thread_pair(place, name, addend)
        elif kind in (types.TPOFF, types.TLSDESC, types.DTPOFF):
            tables.relocate(place, kind, tables.imported(name, c.STT_TLS), addend)
        else:
            tables.relocate(place, types.ABS64, tables.imported(name), addend)

    stubs, patches = write_stubs(elf.arch, elf.read, relinking.code, slots, extension.next_address)
    for reference, target in relinking.thread_bases.items():
        code = elf.read(reference.site, reference.size)
        patches[reference.site] = x86.retarget(code, reference, bases[target])
    extension.add_code(stubs)
    for address, code in patches.items():
        elf.table_at(np.dtype("u1"), address, len(code), "an instruction")[:] = list(code)
