"""The words that the loader fills with the result of looking a symbol up."""

from typing import NamedTuple

from tfrepair.formats import Data
from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.dynamic import Dynamic
from tfrepair.formats.elf.file import ElfFile

# GLOB_DAT and JUMP_SLOT, from each processor supplement.
_TABLE_TYPES = {"x86_64": (6, 7), "aarch64": (1025, 1026)}


class Slot(NamedTuple):
    """One symbolic relocation. Addresses are relative to where the library is loaded.

    Its `kind` is one of:
    address: a word that only the loader writes.
    call: the same, but a lazy loader leaves it until the first call.
    variable: an address that the program may overwrite.
    module, offset, descriptor: a thread-local variable, in each of the three ways to find one.
    """

    name: str
    kind: str
    place: int
    addend: int
    initial: int  # what the file has in its place
    definition: int | None  # the library's own, if it has one
    private: bool  # that definition is not meant to be replaced


def slots(data: Data) -> list[Slot]:
    """Return one slot for each symbol and kind. The others of that kind get the same answer."""
    elf = ElfFile(data)
    dynamic = Dynamic(elf)
    symbols, types, (address, call) = dynamic.symbols, dynamic.types, _TABLE_TYPES[elf.arch]
    kinds = {
        address: "address",
        call: "call",
        types.ABS64: "address",
        types.DTPMOD: "module",
        types.TPOFF: "offset",
        types.TLSDESC: "descriptor",
    }
    defined, values = symbols.defined.tolist(), symbols.entries["value"].tolist()
    closed = (symbols.visibility != c.STV_DEFAULT) | (symbols.binding == c.STB_LOCAL)
    private = (closed & symbols.defined).tolist()
    found: dict[tuple[int, str], Slot] = {}
    for table in dynamic.relocations:
        for place, number, index, addend in table[table["sym"] != 0].tolist():
            kind, name = kinds.get(number), symbols.names[index]
            if number == types.ABS64 and any(a <= place < b for a, b in elf.writable_spans):
                kind = "variable"
            if kind and name and (index, kind) not in found:
                initial = int.from_bytes(elf.read(place, 8), "little") if kind == "call" else 0
                own = values[index] if defined[index] else None
                found[index, kind] = Slot(name, kind, place, addend, initial, own, private[index])
    return list(found.values())
