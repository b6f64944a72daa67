"""What a library's symbol table, debug file and linker map say about it together."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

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
    lists_statics: bool = True  # false if it was made from GNU ld's or gold's
    optimised_whole: bool = False  # the map names a link-time optimiser's object files
    partial: bool = False  # the library has a symbol table, which leaves functions out
    # For a refusal: why `symbols` is None although --debug-file was given. Each names its file.
    unused: tuple[str, ...] = ()
