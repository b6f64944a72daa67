"""The orders of loading in which a package may get something else than it gets alone.

Binding every pair of packages would take too long, so only those are bound that have a name in
common through which the loader could join them. What they then get is the model's answer.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfrepair.diagnose.collisions.evidence import Pairs, family_of
from tfrepair.loader.drivers import Drivers
from tfrepair.loader.installation import Library
from tfrepair.loader.loads import Loads
from tfrepair.loader.moves import Move, moves
from tfrepair.loader.process import Process
from tfrepair.model import NO_NAMES, Component
from tfrepair.model.linkage import EXPORT, LOOKED_UP, NO_ROWS, STATE, UNIQUE, WEAK, Rows, Table
from tfrepair.packages.installed import Installed
from tfrepair.symbols.components import classify
from tfrepair.symbols.names import is_cxx

_SIEVE_BITS = 20  # it fits in the processor's cache


@dataclass(frozen=True)
class Meeting:
    """One package as it is alone, and as it is once another has been imported."""

    first: Installed
    second: Installed
    alone: Process[Library]
    together: Process[Library]

    def moves(self, rows: Mapping[Library, Rows]) -> Iterator[Move[Library]]:
        """Yield those of these references of each library that get another definition."""
        for user, own in rows.items():
            if len(own) and user in self.together.numbers:
                yield from moves(self.alone, self.together, user, own)


def meet(loads: Loads, first: Installed, second: Installed) -> Meeting:
    together = loads.installation.bind([*loads.of[first], *loads.of[second]])
    return Meeting(first, second, loads.alone[second], together)


def as_pairs(found: Iterable[Move[Library]]) -> list[Pairs]:
    """Return the definitions that take each other's place, by their two libraries."""
    rows: dict[tuple[Library, Library], dict[int, int]] = defaultdict(dict)
    for move in found:
        if move.old and move.new:
            pairs = zip(move.old_rows.tolist(), move.new_rows.tolist(), strict=True)
            rows[move.old, move.new].update(pairs)
    return [
        Pairs(ours, theirs, *np.array(sorted(own.items()), np.intp).T)
        for (ours, theirs), own in rows.items()
    ]


class Names:
    """The exports that two libraries of an installation both have. No other reference can move."""

    def __init__(self, loads: Loads, drivers: Drivers) -> None:
        self._loads = loads
        lent = (loads.installation.bind(each.loads).libraries for each in loads.globals)
        known = [*loads.loaded_by, *drivers.libraries, *(x for found in lent for x in found)]
        exports = {library: library.linkage.rows(EXPORT) for library in known}
        keys = {x: x.linkage.hashes[rows].astype(np.uint32) for x, rows in exports.items()}
        ordered = np.concatenate([np.zeros(0, np.uint32), *keys.values()])
        ordered.sort()
        sieve, shift = np.zeros(1 << _SIEVE_BITS, bool), np.uint32(32 - _SIEVE_BITS)
        sieve[ordered[1:][ordered[1:] == ordered[:-1]] >> shift] = True
        # A few others pass the sieve too.
        self.contested = {x: rows[sieve.take(keys[x] >> shift)] for x, rows in exports.items()}
        self._is_telling: dict[int, bool] = {}

    def offered_by(self, libraries: Iterable[Library]) -> Table:
        return Table.of(x.linkage.hashes[self.contested.get(x, NO_ROWS)] for x in libraries)

    def references(self, user: Library, offered: Table) -> Rows:
        """Return its references to these names, but for those where any definition will do."""
        rows = user.linkage.references
        rows = rows[offered.has(user.linkage.hashes[rows])]
        return self.telling(user, rows[user.linkage.has(rows, LOOKED_UP)])

    def telling(self, library: Library, rows: Rows) -> Rows:
        """Return those of these symbols that are in some family."""
        hashes, known = library.linkage.hashes[rows].tolist(), self._is_telling
        if new := [n for n, name in enumerate(hashes) if name not in known]:
            for n, name in zip(new, library.linkage.names(rows[new]), strict=True):
                known[hashes[n]] = family_of(name) is not None
        return rows.compress([known[name] for name in hashes])

    @cached_property
    def runtimes(self) -> list[Library]:
        """The libraries that define a variable of the C++ library which no header provides."""
        found = []
        for library in self._loads.loaded_by:
            rows = self.contested[library]
            rows = rows[library.linkage.flags[rows] & (STATE | WEAK) == STATE]
            names = library.linkage.names(rows) if len(rows) else ()
            if any(is_cxx(n) and classify(n, NO_NAMES) is Component.RUNTIME for n in names):
                found.append(library)
        return found


def namesake_pairs(loads: Loads) -> list[tuple[Installed, Installed]]:
    """Return each (first, second) in which a dependency of the second would get another file.

    One package stands for all that load a file of the system's.
    """
    files: dict[str, dict[Library, list[Installed]]] = defaultdict(lambda: defaultdict(list))
    for package, process in loads.alone.items():
        for name, library in process.names.items():
            if library not in loads.start.numbers:
                files[name][library].append(package)
    pairs = (
        (library.package if library.package in users else users[0], second)
        for found in files.values()
        if len(found) > 1
        for library, users in found.items()
        for other, seconds in found.items()
        if other is not library
        for second in seconds
    )
    return [pair for pair in dict.fromkeys(pairs) if pair[0] is not pair[1]]


def unique_pairs(loads: Loads, names: Names) -> list[tuple[Installed, Installed]]:
    """Return each two packages that load a unique symbol of one name, in some family."""
    holders: dict[int, dict[Library, None]] = defaultdict(dict)
    for library in loads.loaded_by:
        rows = names.contested[library]
        rows = rows[library.linkage.flags[rows] & (UNIQUE | LOOKED_UP) == UNIQUE | LOOKED_UP]
        for name in library.linkage.hashes[names.telling(library, rows)].tolist():
            holders[name][library] = None
    groups = {
        tuple(dict.fromkeys(loads.loaded_by[library][0] for library in found))
        for found in holders.values()
    }
    pairs = {(a, b) for group in groups for n, a in enumerate(group) for b in group[n + 1 :]}
    return sorted(pairs, key=lambda pair: (pair[0].key, pair[1].key))
