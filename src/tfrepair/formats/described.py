"""What a library's symbol table, debug file and linker map say about it together."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from tfrepair.formats.image import THREAD_LOCAL, Obstacle
from tfrepair.formats.spans import Column, column
from tfrepair.model.binary import DebugMatch

S = TypeVar("S")


class Contribution(NamedTuple):
    """Addresses that one object file gave, from `start` to just before `end`."""

    start: int
    end: int
    unit: int  # the object file, numbered from 1
    thread_local: bool  # `start` and `end` are offsets in the thread-local block


@dataclass(frozen=True)
class Described(Generic[S]):
    symbols: S | None  # the table that names hidden symbols too, if there is one
    # Sorted. Empty without a map, and silent on ranges whose object file is not certain.
    contributions: list[Contribution] = field(default_factory=list)
    from_map: bool = False  # `symbols` was made from the map
    lists_statics: bool = True  # false if the map leaves some out, as GNU ld's and gold's do
    optimised_whole: bool = False  # the map names a link-time optimiser's object files
    with_several_initialisers: frozenset[int] = frozenset()  # object files, in one section
    partial: bool = False  # the library has a symbol table, which leaves functions out
    remnant: S | None = None  # without `symbols`: a partial table, which still shows a copy
    matches: tuple[DebugMatch, ...] = ()  # one for each --debug-file

    @property
    def unused(self) -> tuple[str, ...]:
        """For a refusal: why each --debug-file did not serve, the closest first."""
        ordered = sorted(self.matches, key=lambda match: -match.closeness)
        return tuple(f"--debug-file {m.path}: {m.reason}" for m in ordered if m.reason)

    def lack(self, partial_cause: str) -> Obstacle | None:
        """Why hidden symbols have no names, if they have none, and how to supply them."""
        if self.symbols is not None:
            return None
        reason = (
            f"its symbol table is partial, as {partial_cause}"
            if self.partial
            else "it has no symbol table"
        )
        return Obstacle(
            reason + "".join(f" ({why})" for why in self.unused[:3]),
            "repair before stripping, or pass the unstripped library or its linker map with"
            " --debug-file",
        )


class Contributions:
    """The object file at each address, with thread-local ones counted from `THREAD_LOCAL`."""

    def __init__(self, contributions: list[Contribution]) -> None:
        rows = sorted(
            (start + THREAD_LOCAL * thread_local, end + THREAD_LOCAL * thread_local, unit)
            for start, end, unit, thread_local in contributions
        )
        self._starts, self._ends, self._units = (
            column(part) for part in zip((0, 0, 0), *rows, strict=True)
        )
        self.units = frozenset(unit for _, _, unit in rows)
        self.edges = [edge for start, end, _ in rows for edge in (start, end)]

    def at_each(self, addresses: Column) -> Column:
        rows = np.searchsorted(self._starts, addresses, "right") - 1
        return np.where((rows >= 0) & (addresses < self._ends[rows]), self._units[rows], 0)

    def at(self, address: int) -> int:
        return int(self.at_each(column([address]))[0]) if self.units else 0
