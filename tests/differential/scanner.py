"""tfrepair's instruction scanner against the linker's own records, which LIEF reads."""

from functools import cache
from typing import NamedTuple

import lief

# The relocations of instructions that refer to the symbol itself, and of those that may refer to
# its PLT entry or GOT slot. aarch64's `adrp` is left out: the scanner reports the instruction that
# completes the address.
_DIRECT = {
    "X86_64_PC32",
    *(f"AARCH64_{kind}_ABS_LO12_NC" for kind in ("ADD", *(f"LDST{8 << n}" for n in range(5)))),
}
_INDIRECT = {
    *(f"X86_64_{kind}" for kind in ("PLT32", "GOTPCREL", "GOTPCRELX", "REX_GOTPCRELX")),
    *(f"X86_64_{kind}" for kind in ("TLSGD", "TLSLD", "GOTTPOFF", "GOTPC32_TLSDESC")),
    *(f"AARCH64_{kind}" for kind in ("CALL26", "JUMP26", "CONDBR19", "TSTBR14")),
    *(f"AARCH64_{kind}" for kind in ("LD64_GOT_LO12_NC", "TLSIE_LD64_GOTTPREL_LO12_NC")),
    *(f"AARCH64_{kind}" for kind in ("TLSGD_ADD_LO12_NC", "TLSDESC_ADD_LO12")),
}
Type = lief.ELF.Symbol.TYPE


class Record(NamedTuple):
    place: int
    kind: str
    symbol: str
    target: int  # symbol plus addend
    function: range


def scanned(library, functions):
    """The (site, size, target) of each reference that tfrepair finds in these address ranges.

    This is the only use of tfrepair's internals.
    """
    from tfrepair.formats.elf.debug import describe
    from tfrepair.formats.elf.dynamic import Dynamic
    from tfrepair.formats.elf.file import ElfFile
    from tfrepair.formats.elf.memory import ElfImage
    from tfrepair.isa.aarch64.scan import scan as scan_aarch64
    from tfrepair.isa.x86_64.scan import scan as scan_x86_64

    elf = ElfFile(library.read_bytes())
    image = ElfImage(Dynamic(elf), describe(elf, ()))
    scan = scan_x86_64 if elf.arch == "x86_64" else scan_aarch64
    return [
        (reference.site, reference.size, reference.target)
        for function in functions
        for reference in scan(image, function.start, function.stop).references
    ]


def compare(build):
    """How many recorded references lead to the copy, and a line for each one missed."""
    if build.compiling.model != "small":
        return 0, ()
    twin = build.twin()
    records = list(records_of(twin, _exports(build.framework)))
    found = scanned(twin, {record.function for record in records})
    return len(records), misses(records, found)


def misses(records, found):
    return tuple(
        f"{record.kind} to {record.symbol} at {record.place:#x}"
        for record in records
        if not any(_agree(record, *reference) for reference in found)
    )


def _agree(record, site, size, target):
    if not site <= record.place < site + size:
        return False
    # On x86_64 the addend makes up for the distance from the field to the instruction's end.
    rest = site + size - record.place if record.kind.startswith("X86") else 0
    return record.kind in _INDIRECT or target == record.target + rest


@cache
def _exports(framework):
    binary = lief.ELF.parse(framework)
    return frozenset(symbol.name for symbol in binary.exported_symbols)


def records_of(library, names):
    """The PC-relative relocations in functions that lead to a definition of one of these names."""
    binary = lief.ELF.parse(library)
    defined = [symbol for symbol in binary.symtab_symbols if symbol.shndx and symbol.size]
    functions = {_extent(symbol) for symbol in defined if symbol.type == Type.FUNC}
    copy = {symbol.name: symbol for symbol in defined if symbol.name in names}
    extents = [_extent(symbol) for symbol in copy.values() if symbol.type != Type.TLS]
    for relocation in binary.relocations:
        kind, place, symbol = relocation.type.name, relocation.address, relocation.symbol
        if kind not in _DIRECT and kind not in _INDIRECT:
            continue
        target = symbol.value + relocation.addend
        near = target + 4 * kind.startswith("X86")
        by_section = symbol.type == Type.SECTION and any(near in extent for extent in extents)
        function = next((extent for extent in functions if place in extent), None)
        # A branch within one function is no reference.
        if (symbol.name in copy or by_section) and function and near not in function:
            yield Record(place, kind, symbol.name or hex(near), target, function)


def _extent(symbol):
    return range(symbol.value, symbol.value + symbol.size)
