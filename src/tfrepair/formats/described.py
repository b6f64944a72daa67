"""What a library's symbol table, debug file and linker map say about it together."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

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
    partial: bool = False  # the library has a symbol table, which leaves functions out
    remnant: S | None = None  # without `symbols`: a partial table, which still shows a copy
    matches: tuple[DebugMatch, ...] = ()  # one for each --debug-file

    @property
    def unused(self) -> tuple[str, ...]:
        """For a refusal: why each --debug-file did not serve, the closest first."""
        ordered = sorted(self.matches, key=lambda match: -match.closeness)
        return tuple(f"--debug-file {m.path}: {m.reason}" for m in ordered if m.reason)
