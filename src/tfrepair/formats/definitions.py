"""A library's symbols in order of address."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrepair.symbols.packed import PackedNames


class Definition(NamedTuple):
    address: int
    size: int  # 0 if unknown: it then reaches to the next known address
    name: str
    unit: int  # its object file, or 0; see `Graph.node` for how far that is trusted


@dataclass(frozen=True)
class Definitions:
    """Columns, sorted by address and then size. A proof looks at few of the rows."""

    addresses: Sequence[int]
    sizes: Sequence[int]
    names: PackedNames
    units: NDArray[np.int64]

    @staticmethod
    def of(definitions: Iterable[Definition]) -> Definitions:
        rows = sorted(definitions)
        addresses, sizes, names, units = zip(*rows, strict=True) if rows else ((), (), (), ())
        return Definitions(addresses, sizes, PackedNames.of(names), np.array(units, np.int64))

    def __iter__(self) -> Iterator[Definition]:
        return map(Definition, self.addresses, self.sizes, self.names, self.units.tolist())

    def starting(self, span: range) -> range:
        """The rows of those that start in this span."""
        return range(
            bisect_left(self.addresses, span.start), bisect_left(self.addresses, span.stop)
        )

    def containing(self, part: str) -> list[tuple[str, int]]:
        """The names that have this in them, each with its address."""
        return [(name, self.addresses[row]) for row, name in self.names.containing(part).items()]

    def addresses_of(self, names: Collection[str]) -> dict[str, int]:
        """For those that are defined."""
        return {name: self.addresses[row] for row, name in self.names.among(names).items()}
