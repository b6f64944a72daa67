"""Whether a linker map is that of a Mach-O library, and what it then says about it.

A map has no UUID, so everything that both of them state must agree.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tfrepair.formats.described import Contribution
from tfrepair.formats.linkmaps import LinkMap
from tfrepair.formats.linkmaps.choice import section_misfit
from tfrepair.formats.linkmaps.records import Output, Piece
from tfrepair.formats.macho import constants as c
from tfrepair.formats.macho.encoding import model_name
from tfrepair.formats.macho.file import MachOFile
from tfrepair.formats.macho.symbols import Symbols
from tfrepair.formats.macho.trie import offset_of, read_trie

_ARCHITECTURES = {"arm64": "aarch64", "x86_64h": "x86_64"}
_ROUTINES = (c.S_MOD_INIT_FUNC_POINTERS, c.S_MOD_TERM_FUNC_POINTERS, c.S_INIT_FUNC_OFFSETS)
# S_REGULAR, S_COALESCED and S_THREAD_LOCAL_VARIABLES are the first three. Other types hold merged
# literals, stubs and slots, which a map lists under the names of what they lead to.
_FROM_OBJECTS = (
    *(0x0, 0xB, 0x13, c.S_ZEROFILL, c.S_GB_ZEROFILL),
    *(c.S_THREAD_LOCAL_REGULAR, c.S_THREAD_LOCAL_ZEROFILL, *_ROUTINES[:2]),
)
_MADE_BY_LINKER = ("__stub_helper", "__unwind_info", "__eh_frame", "__objc_stubs")


def _sections(macho: MachOFile) -> dict[Output, int]:
    """Return the index of each section that was linked, as opposed to added by a repair."""
    named = [(segment.name, s) for segment in macho.segments for s in segment.sections]
    return {
        Output(f"{segment},{section.name}", section.addr, section.size): index
        for index, (segment, section) in enumerate(named)
        if section.size and not segment.startswith(("__TFR_", "__DWARF"))
    }


def sections_misfit(macho: MachOFile, link_map: LinkMap) -> str | None:
    """Return how the map's sections differ from the library's, or None if they do not."""
    if _ARCHITECTURES.get(link_map.arch or "", link_map.arch) != macho.arch:
        return f"it is for {link_map.arch}"
    sections = _sections(macho)
    # A repair shortens these lists.
    lists = [o.name for o, index in sections.items() if macho.sections[index].type in _ROUTINES]
    return section_misfit(sections, link_map.outputs, lists)


def placed_pieces(macho: MachOFile, link_map: LinkMap) -> list[Piece]:
    """Return the atoms in sections that object files fill, sorted, named as the model does."""
    kept = {
        output
        for output, index in _sections(macho).items()
        if (section := macho.sections[index]).type in _FROM_OBJECTS
        and section.name not in _MADE_BY_LINKER
    }
    placed = (
        replace(piece, labels=[a._replace(name=model_name(a.name)) for a in piece.labels])
        for piece in link_map.pieces()
        if piece.output in kept
    )
    return sorted(placed, key=lambda piece: (piece.address, piece.size))


def _exports(macho: MachOFile) -> dict[str, int]:
    offsets = ((name, offset_of(record)) for name, record in read_trie(macho).items())
    return {name: macho.base + offset for name, offset in offsets if offset is not None}


def content_misfit(macho: MachOFile, table: Symbols, pieces: Sequence[Piece]) -> str | None:
    """Return the first thing within the sections that the two disagree on, or None."""
    places = defaultdict(set)
    for piece in pieces:
        if not 0 <= piece.address - piece.output.address <= piece.output.size - piece.size:
            return f"it is damaged: {piece.name} lies outside its section"
        for label in piece.labels:
            places[label.name].add(label.address)
    if not places:
        return "it lists no symbols"
    starts = {piece.address for piece in pieces}
    text = {piece.output for piece in pieces if piece.output.name == "__TEXT,__text"}
    functions = set(macho.function_starts())
    for output in text:
        inside = {f for f in functions if 0 <= f - output.address < output.size}
        listed = {p.address for p in pieces if p.output == output and p.labels and p.size}
        if odd := (inside - starts) | (listed - inside if functions else set()):
            return f"only one of the two has a function at {min(odd):#x}"
    for name, address in _exports(macho).items():
        if address not in places.get(name, {address}):
            return f"it has {name} at {min(places[name]):#x}, and the library at {address:#x}"
    own = defaultdict(set)
    values = table.entries["value"][table.defined].tolist()
    for name, address in zip(table.pick(table.defined), values, strict=True):
        own[name].add(address)
    for name in own.keys() & places.keys():
        if own[name].isdisjoint(places[name]):
            at = min(places[name]), min(own[name])
            return f"it has {name} at {at[0]:#x}, and the library at {at[1]:#x}"
    return None


def contributions(macho: MachOFile, pieces: Sequence[Piece]) -> Iterator[Contribution]:
    """Yield each atom's range. lld gives some atoms no size, and those reach as far as is sure."""
    functions = set(macho.function_starts())
    for piece, following in zip(pieces, [*pieces[1:], None], strict=True):
        end = piece.end
        if not piece.size:
            beside = following if following and following.output == piece.output else None
            limit = beside.address if beside else piece.output.address + piece.output.size
            sure = piece.address in functions or (beside and beside.unit == piece.unit)
            end = limit if sure else min(limit, piece.address + 1)
        if end > piece.address:
            yield Contribution(piece.address, end, piece.unit, False)


def make_table(macho: MachOFile, own: Symbols, pieces: Sequence[Piece]) -> Symbols:
    """Return the map's symbols. It does not say which are static, so none is taken to be."""
    sections, exports = _sections(macho), _exports(macho)
    rows = {(a.address, a.name): sections[p.output] + 1 for p in pieces for a in p.labels}
    kept = own.entries[own.defined]
    for name, entry in zip(own.pick(own.defined), kept, strict=True):
        rows.setdefault((int(entry["value"]), name), int(entry["sect"]))
    entries = [
        (0, c.N_SECT | (c.N_EXT if exports.get(name) == address else c.N_PEXT), section, 0, address)
        for (address, name), section in rows.items()
    ]
    return own.replaced(np.array(entries, c.NLIST), [name for _, name in rows])
