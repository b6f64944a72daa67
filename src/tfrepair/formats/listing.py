"""A binary as a reader hands it over: each name once, and a column for each set of names.

Readers run in workers, where making a string for each name of each set would be wasted.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrepair.model import Binary
from tfrepair.model.linkage import NamesIn
from tfrepair.support.lean import compact
from tfrepair.symbols.interning import HashedNames, Interner
from tfrepair.symbols.packed import Bytes, PackedNames
from tfrepair.symbols.sieve import sift

Mask = NDArray[np.bool_]


class Listing(NamedTuple):
    header: Binary  # without the fields that the columns give
    names: HashedNames
    sets: Mapping[str, Mask]  # by the field's name
    maps: Mapping[str, tuple[Mask, Sequence[Any]]]  # the keys, and a value for each
    static: Mask | None = None  # hidden too, unless the binary exports or imports the same name

    @staticmethod
    def of(binary: Binary, sieve: Bytes | None) -> Listing:
        """For a reader that needs the strings itself."""
        if sieve is not None:
            passed = sift(sieve, PackedNames.of(binary.hidden).keys())
            variables = binary.hidden.intersection(binary.sizes)
            binary = replace(binary, hidden=variables.union(compress(binary.hidden, passed)))
        sets = {key: value for key, value in vars(binary).items() if isinstance(value, frozenset)}
        maps = {key: value for key, value in vars(binary).items() if isinstance(value, dict)}
        names = dict.fromkeys(chain(*sets.values(), *maps.values()))

        def mask(members: frozenset[str] | dict[str, Any]) -> Mask:
            return np.fromiter(map(members.__contains__, names), bool, len(names))

        emptied: dict[str, Any] = {key: type(value)() for key, value in (sets | maps).items()}
        return Listing(
            replace(binary, **emptied),
            HashedNames.of([name.encode("latin-1", "replace") for name in names]),
            {key: mask(members) for key, members in sets.items() if members},
            {key: (mask(m), [m[name] for name in names if name in m]) for key, m in maps.items()},
        )

    def binary(self, interner: Interner | None = None) -> Binary:
        """Libraries that will be analysed together should share an interner."""
        names = interner.strings(self.names) if interner else self.names.strings()
        fields: dict[str, Any] = {
            key: compact(names[mask].tolist()) for key, mask in self.sets.items()
        }
        for key, (mask, values) in self.maps.items():
            fields[key] = dict(zip(names[mask].tolist(), values, strict=True))
        if self.static is not None:
            hidden = fields["hidden"].union(names[self.static].tolist())
            for visible in ("exports", "imports", "optional_imports"):
                if both := hidden & fields[visible]:
                    hidden -= both
            fields["hidden"] = compact(list(hidden))
        if interner:
            fields["descriptors"] = tuple(map(interner.one, self.header.descriptors))
        if linkage := self.header.linkage:  # its symbols are the last of the names
            own = names[len(names) - len(linkage.hashes) :].copy()
            fields["linkage"] = replace(linkage, names=NamesIn(own))
        return replace(self.header, **fields)
