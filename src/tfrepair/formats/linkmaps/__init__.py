"""Linker maps for ELF and Mach-O, as text. Whether one belongs to a library is for its format."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from tfrepair.formats.linkmaps import apple, columns, gnu
from tfrepair.formats.linkmaps.records import Output, Piece, cut_short
from tfrepair.formats.linkmaps.text import map_text
from tfrepair.support import limits
from tfrepair.support.errors import InputError, naming
from tfrepair.support.patterns import regex

_HEAD = 1 << 13  # more than the longest path, which ld64's first line holds
# GNU ld and gold start with any of a growing number of lists, so a whole map is known by its main
# heading. These only tell one that was cut short before that from some other text.
_GNU_HEADING = regex(
    r"^(?:Archive member included|As-needed library included|Merging (?:program|object) "
    r"|Allocating common symbols|Discarded input sections|There are no discarded input sections"
    r"|Memory Configuration|Memory map\n|Local IFUNC function|(?:Removed|Updated) property)",
    re.MULTILINE,
)


@dataclass(frozen=True)
class LinkMap:
    """A map's sections, which rule out most libraries before the rest of it is read."""

    path: Path
    linker: str  # "GNU ld", "gold", "lld", "mold", or "ld64", whose format lld has for Mach-O
    outputs: list[Output]
    arch: str | None = None  # as ld64 writes it

    @property
    def format(self) -> str:
        return "macho" if self.linker == "ld64" else "elf"

    @property
    def lists_statics(self) -> bool:
        return self.linker not in ("GNU ld", "gold")

    @property
    def thread_local_offsets(self) -> bool:
        """Whether a thread-local symbol has its offset in the block in place of an address."""
        return self.linker in ("gold", "lld")

    def pieces(self) -> list[Piece]:
        """Read the rest, in the map's order. Raises InputError if it is damaged."""
        readers = {"ld64": apple.pieces, "lld": columns.pieces, "mold": columns.pieces}
        with naming(f"--debug-file {self.path}"):
            found = readers.get(self.linker, gnu.pieces)(map_text(self.path))
            limits.check_symbols(sum(len(piece.labels) for piece in found))
        return found


def open_map(path: Path) -> LinkMap | None:
    """Return the map in a file, or None if it is none. Raises InputError if it is cut short."""
    status = path.stat()
    with naming(f"--debug-file {path}"):
        return _open(path, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=256)
def _open(path: Path, size: int, _modified: int) -> LinkMap | None:
    head = map_text(path, _HEAD)
    darwin, tabular = apple.HEADING.match(head), columns.HEADING.match(head)
    is_announced = bool(darwin or tabular or _GNU_HEADING.search(head))
    if not (darwin or tabular) and "\0" in head:
        return None
    if size > limits.LIBRARY_BYTES and not is_announced:
        return None
    if size > limits.LIBRARY_BYTES:
        raise InputError("the linker map is over the limit of 4 GiB")
    text = map_text(path)
    if darwin:
        return LinkMap(path, "ld64", apple.outputs(text), darwin[1])
    if tabular:
        return LinkMap(path, "lld" if columns.is_lld(text) else "mold", columns.outputs(text))
    for linker, heading in (("GNU ld", gnu.LD_HEADING), ("gold", gnu.GOLD_HEADING)):
        if heading in text:
            return LinkMap(path, linker, gnu.outputs(text))
    if is_announced:
        raise cut_short()
    return None
