"""Whether a linker map is that of an ELF library.

A map has no build id, so everything that both of them state must agree. That leaves out what
strip, patchelf and a repair change: the dynamic tables, and the names and number of the exports.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.dynamic import Dynamic
from tfrepair.formats.elf.file import ElfFile
from tfrepair.formats.elf.functions import unwound
from tfrepair.formats.elf.symbols import Symbols
from tfrepair.formats.image import THREAD_LOCAL
from tfrepair.formats.linkmaps import LinkMap
from tfrepair.formats.linkmaps.choice import section_misfit
from tfrepair.formats.linkmaps.records import Label, Output, Piece
from tfrepair.formats.listing import Mask
from tfrepair.symbols.lookup import readable
from tfrepair.symbols.readable import is_demangled, parse, split_clone

# SHT_INIT_ARRAY, SHT_FINI_ARRAY and SHT_X86_64_UNWIND are the last three.
_CONTENT = (c.SHT_PROGBITS, c.SHT_NOBITS, 14, 15, 0x70000001)
_NOT_COMPARED = (".interp", ".relro_padding", ".tfrepair")
_MARKERS = ("$x", "$d", ".L")  # aarch64's mapping symbols, and the assembler's own labels


def content_sections(elf: ElfFile) -> dict[Output, int]:
    """Return the number of each loaded section that no later tool moves or resizes."""
    return {
        Output(name, section.addr, section.size): number
        for number, (section, name) in enumerate(zip(elf.sections, elf.section_names, strict=True))
        if section.flags & c.SHF_ALLOC and section.type in _CONTENT and section.size
        if not name.startswith(_NOT_COMPARED)
    }


def sections_misfit(elf: ElfFile, link_map: LinkMap) -> str | None:
    """Return how the map's sections differ from the library's, or None if they do not."""
    if not (sections := content_sections(elf)):
        return "the library has no section headers to compare it with"
    # `section_names` keeps 64 bytes of a name.
    return section_misfit(sections, [o._replace(name=o.name[:64]) for o in link_map.outputs])


def placed_pieces(elf: ElfFile, link_map: LinkMap) -> list[Piece]:
    """Return the pieces that object files gave, sorted, with thread-locals from THREAD_LOCAL."""
    sections, block = content_sections(elf), elf.segment(c.PT_TLS)
    placed = []
    for piece in link_map.pieces():
        piece.output = piece.output._replace(name=piece.output.name[:64])
        if piece.source is None or piece.output not in sections or piece.output.name == ".eh_frame":
            continue
        shift = label_shift = 0
        if block and elf.sections[sections[piece.output]].flags & c.SHF_TLS:
            shift = THREAD_LOCAL - block.vaddr
            label_shift = THREAD_LOCAL if link_map.thread_local_offsets else shift
        labels = [
            Label(name.partition("@")[0], address + label_shift, size)
            for name, address, size in piece.labels
            if not name.startswith(_MARKERS) and name != piece.name
        ]
        placed.append(replace(piece, address=piece.address + shift, labels=labels))
    return sorted(placed, key=lambda piece: (piece.address, piece.size))


def definitions(symbols: Symbols, mask: Mask) -> Iterator[Label]:
    """Yield these functions and variables, with addresses as `placed_pieces` gives them."""
    mask = mask & symbols.defined & np.isin(symbols.type, (c.STT_FUNC, c.STT_OBJECT, c.STT_TLS))
    entries = symbols.entries[mask]
    addresses = entries["value"] + (symbols.type[mask] == c.STT_TLS) * np.uint64(THREAD_LOCAL)
    names = (name.decode("latin-1").partition("@")[0] for name in symbols.raw_names(mask))
    return map(Label, names, addresses.tolist(), entries["size"].tolist())


def content_misfit(dynamic: Dynamic, full: Symbols | None, pieces: Sequence[Piece]) -> str | None:
    """Return the first thing within the sections that the two disagree on, or None."""
    layout = _Layout(pieces)
    if not layout.labels:
        return "it lists no symbols"
    for piece in pieces:
        if piece.size > piece.output.size or (
            piece.address < THREAD_LOCAL
            and not 0 <= piece.address - piece.output.address <= piece.output.size - piece.size
        ):
            return f"it is damaged: a part of its {piece.output.name} lies outside that section"
        for label in piece.labels:
            if not piece.address <= label.address <= piece.end:
                return f"it is damaged: {label.name} lies outside its section"
    return (
        _functions_misfit(dynamic.elf, layout)
        or _exports_misfit(dynamic.symbols, layout)
        or (_table_misfit(full, layout) if full else None)
    )


class _Layout:
    def __init__(self, pieces: Sequence[Piece]) -> None:
        self.pieces = [piece for piece in pieces if piece.size]
        self._starts = [piece.address for piece in self.pieces]
        self.labels = sorted((a for p in pieces for a in p.labels), key=lambda a: a.address)
        self._addresses = [label.address for label in self.labels]

    def piece_at(self, address: int) -> Piece | None:
        index = bisect_right(self._starts, address) - 1
        return self.pieces[index] if index >= 0 and address < self.pieces[index].end else None

    def within(self, start: int, end: int) -> list[Label]:
        return self.labels[bisect_left(self._addresses, start) : bisect_left(self._addresses, end)]


def _is_cxx(label: Label) -> bool:
    return label.name.startswith("_Z") or is_demangled(label.name)


def _key(name: str) -> str:
    """Return text that is equal for a mangled name and its demangled form, as a rule."""
    found = parse(split_clone(name)[0]) if is_demangled(name) else readable(name)
    return found.key if found else name


def _functions_misfit(elf: ElfFile, layout: _Layout) -> str | None:
    """Each function lies in one piece, and no symbol lies in the middle of it."""
    functions = unwound(elf)
    with_labels, with_unnamed = {}, set()
    for start, size in zip(functions.starts.tolist(), functions.sizes.tolist(), strict=True):
        if size <= 0:
            continue
        reason = f"the library has a function of {size:,} bytes at {start:#x}, and the map has not"
        piece = layout.piece_at(start)
        if not piece or start + size > piece.end:
            return reason
        named, inner = layout.within(start, start + 1), layout.within(start + 1, start + size)
        if any(map(_is_cxx, inner)) or any(a.size not in (0, size) and _is_cxx(a) for a in named):
            return reason
        if inner:
            with_labels[piece.address] = reason
        if not named:
            with_unnamed.add(piece.address)
    # Assembly can have labels inside a function. Symbols that moved also leave one without any.
    return next((with_labels[address] for address in with_labels.keys() & with_unnamed), None)


def _exports_misfit(symbols: Symbols, layout: _Layout) -> str | None:
    """Each export lies at a symbol, and at the one of its name if the map has that."""
    demangled = any(is_demangled(label.name) for label in layout.labels)
    key = _key if demangled else str
    exports = list(definitions(symbols, symbols.exported))
    places = defaultdict(set)
    for label in layout.labels if exports else ():
        places[key(label.name)].add(label.address)
    unplaced = {p.address: {*map(key, p.unplaced)} for p in layout.pieces if p.unplaced}
    for name, address, size in exports:
        if not (piece := layout.piece_at(address)):
            continue  # the linker or a repair defined it
        if key(name) in unplaced.get(piece.address, ()):
            continue
        there = layout.within(address, address + 1)
        # gold and mold do not list a function that they folded into another.
        if not there and address != piece.address and not piece.unplaced:
            return f"it has no symbol at {address:#x}, where the library exports {name}"
        listed = places.get(key(name))
        # Variants of a destructor are printed alike, and one of them may have been folded.
        if listed and address not in listed and not (demangled and address == piece.address):
            return f"it has {name} at {min(listed):#x}, and the library at {address:#x}"
        if size and there and all(label.size not in (0, size) for label in there):
            return f"its {name} has {there[0].size:,} bytes, and the library's has {size:,}"
    return None


def _table_misfit(full: Symbols, layout: _Layout) -> str | None:
    """Each symbol of the map that the table names too lies where the table has it."""
    places = defaultdict(set)
    for name, address, _ in definitions(full, full.defined):
        places[name].add(address)
    if any(is_demangled(label.name) for label in layout.labels):
        # The unwind table has vouched for the functions, which are slow to demangle.
        for name, address, _ in definitions(full, full.data):
            places[_key(name)].add(address)
    code = {a for p in layout.pieces if p.output.name == ".text" for a in p.labels}
    for label in layout.labels:
        plain = label in code or not is_demangled(label.name)
        listed = places.get(label.name if plain else _key(label.name))
        if listed and label.address not in listed and not _is_static_namesake(full, label):
            return f"it has {label.name} at {label.address:#x}, and the library at {min(listed):#x}"
    return None


def _is_static_namesake(full: Symbols, label: Label) -> bool:
    """A C++ static in no namespace is printed like a C variable."""
    there = definitions(full, full.entries["value"] == label.address % THREAD_LOCAL)
    return any(name.startswith("_ZL") and label.name in name for name, _, _ in there)
