"""Writing a proven `Relinking` into a PE file."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from itertools import groupby

from tfrepair.formats.pe import constants as c
from tfrepair.formats.pe.file import PeFile
from tfrepair.formats.pe.import_writer import ImportWriter
from tfrepair.formats.pe.startup import PROTECT, entry_code
from tfrepair.isa.stubs import write_stubs
from tfrepair.isa.x86_64 import rewrite as x86
from tfrepair.model.relinking import Redirect, Relinking


def relink(
    pe: PeFile, imports: ImportWriter, relinking: Relinking, libraries: Mapping[str, str]
) -> None:
    extension = imports.extension
    imported: dict[str, int] = {}
    tables = (relinking.code, relinking.data, relinking.offsets)
    names = {name for table in tables for name, _ in table.values()}
    ordered = sorted(names, key=lambda name: (libraries[name], name))
    for library, group in groupby(ordered, libraries.__getitem__):
        imported |= imports.add(library, list(group))

    late = dict(relinking.data)
    slots: dict[Redirect, int] = {}
    for redirect in relinking.slots:
        if redirect.addend:
            slots[redirect] = extension.add_data(bytes(8))
            late[slots[redirect]] = redirect
        else:
            slots[redirect] = imported[redirect.name]
    protect = imports.add(PROTECT[0], PROTECT[1:])[PROTECT[1]] if late else 0
    imports.finish()

    stubs, patches = write_stubs("x86_64", pe.read, relinking.code, slots, extension.next_code)
    extension.code += stubs
    for place, (name, _) in sorted(relinking.offsets.items()):
        patches[place] = struct.pack("<I", extension.next_code)
        extension.code += x86.jump_through(imported[name], extension.next_code)
    if late:
        fixups = {place: (imported[name], addend) for place, (name, addend) in late.items()}
        code, entry = entry_code(pe, fixups, protect, extension.next_code)
        extension.code += code
        pe.header["AddressOfEntryPoint"] = entry
    for address, content in patches.items():
        pe.write(address, content)
    # The C runtime skips a null pointer, which stays null only without its relocation.
    for place in relinking.retired:
        pe.write(place, bytes(8))
        if row := pe.relocations.get(place):
            pe.table(c.WORD, row, 1, "a relocation")[0] &= 0xFFF
