"""A library as it lies in memory, in terms that every format shares."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from tfrepair.formats.definitions import Definitions

# Thread-local variables are given addresses from here, so that one lookup serves both kinds.
THREAD_LOCAL = 1 << 60
MOST_BIAS = 16  # for `array[i - 1]`, a compiler may compute an address this far before the array


class Spans:
    """Ranges of addresses, each from its start to just before its end."""

    def __init__(self, spans: Iterable[tuple[int, int]]) -> None:
        self._edges: list[int] = []
        for start, end in sorted(spans):
            if self._edges and start <= self._edges[-1]:
                self._edges[-1] = max(self._edges[-1], end)
            elif start < end:
                self._edges += (start, end)

    def __contains__(self, address: int) -> bool:
        return bisect_right(self._edges, address) & 1 == 1

    def __bool__(self) -> bool:
        return bool(self._edges)


class Pointer(NamedTuple):
    """A word that the loader fills in."""

    place: int
    name: str | None  # the symbol it looks up, if it looks one up
    address: int | None  # where it leads if that is in this library
    module: bool = False  # it names the library's thread-local block, with the offset after it


class Image(Protocol):
    arch: str
    stripped: bool  # only exported definitions are known
    optimised_whole: bool  # link-time optimisation has merged its object files
    exact_adr: bool  # aarch64: the linker never turns `adrp` into `adr`
    copy_units: frozenset[int]  # object files already known to be the copy's
    definitions: Definitions
    boundaries: list[int]  # other addresses where a function or a section starts or ends
    routines: dict[int, int]  # initialisers, then finalisers: each list entry's place and target
    entry_points: list[int]  # other code that the loader calls

    def read(self, address: int, size: int) -> bytes: ...

    def is_code(self, address: int) -> bool: ...

    def is_state(self, address: int) -> bool:
        """Whether it stays writable after loading."""

    def is_slot(self, address: int) -> bool:
        """Whether it is in a table of unrelated pointers, such as the GOT."""

    def pointers(self, start: int, end: int) -> list[Pointer]: ...
