"""A library as it lies in memory, and the references found in it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Protocol

from tfrepair.prove.definitions import Definitions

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
    initialisers: list[int]  # in the order they run
    finalisers: list[int]
    entry_points: list[int]  # other code that the loader calls

    def read(self, address: int, size: int) -> bytes: ...

    def is_code(self, address: int) -> bool: ...

    def is_state(self, address: int) -> bool:
        """Whether it stays writable after loading."""

    def is_slot(self, address: int) -> bool:
        """Whether it is in a table of unrelated pointers, such as the GOT."""

    def pointers(self, start: int, end: int) -> list[Pointer]: ...


class Use(Enum):
    BRANCH = auto()  # a call or jump to the target
    ADDRESS = auto()  # the target's address is computed
    LOAD = auto()  # the target is read, or called or jumped through
    STORE = auto()


class Reference(NamedTuple):
    site: int
    size: int  # of the instruction
    use: Use
    target: int
    base: int | None = None  # aarch64: what the instruction adds its offset to, if not the PC
    derived: bool = False  # that base is another object's address, not a page


@dataclass(frozen=True)
class Scan:
    """What one function refers to."""

    references: list[Reference]
    undecoded: int | None = None  # the first address that is not an instruction


class Redirect(NamedTuple):
    """One reference that must lead to TensorFlow's `name` plus `addend`."""

    name: str
    addend: int


@dataclass(frozen=True)
class Relinking:
    """The proven edits that cut a library off from its copy."""

    code: dict[Reference, Redirect]
    data: dict[int, Redirect]  # by the pointer's place; thread-local slots too
    thread_bases: dict[Reference, Redirect]  # x86_64: local-dynamic sequences
    retired: dict[int, str]  # initialisers and finalisers, with their names
    needed: frozenset[str] | None  # the shared names that live code uses; None if unknown
