"""What differs between two processes: the one comparison behind every collision and every check."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Generic

import numpy as np

from tfrepair.loader.process import L, Load, Process, SharedObject, bind
from tfrepair.model.linkage import (
    EXPORT,
    LOOKED_UP,
    STATE,
    UNIQUE,
    WEAK,
    Chosen,
    Rows,
    Table,
    among,
    hash_names,
)
from tfrepair.symbols.names import ISOLATED

_ROLE = EXPORT | LOOKED_UP | UNIQUE


@dataclass(frozen=True)
class Move(Generic[L]):
    """References of one library that get one definition in one process, and another in the next.

    A provider is None where they get nothing. Each array has a row for each reference.
    """

    user: L  # as it is in the first process
    rows: Rows
    old: L | None
    old_rows: Rows
    new: L | None
    new_rows: Rows

    @property
    def names(self) -> list[str]:
        return self.user.linkage.names(self.rows)

    @property
    def are_inline(self) -> Chosen:
        """Which of them go from one weak function or constant to another."""
        if not (self.old and self.new):
            return np.zeros(len(self.rows), bool)
        old, new = self.old.linkage.flags[self.old_rows], self.new.linkage.flags[self.new_rows]
        chosen: Chosen = (old & new & WEAK != 0) & ((old | new) & STATE == 0)
        return chosen


def moves(
    before: Process[L], after: Process[L], user: L, rows: Rows, later: L | None = None
) -> Iterator[Move[L]]:
    """Yield those of these references whose provider is a file at another path afterwards.

    `later` is the library in the second process, if it is an edited or another copy of `user`.
    """
    later, their_rows = later or user, rows
    if later.linkage is not user.linkage:
        rows, their_rows = same_references(user, rows, later)
    if not len(rows):
        return
    old, new = before.resolve(user, rows), after.resolve(later, their_rows)
    for one, other in sorted(set(zip(old.providers.tolist(), new.providers.tolist(), strict=True))):
        was, now = before.library(one), after.library(other)
        if (was and was.path) != (now and now.path):
            chosen = (old.providers == one) & (new.providers == other)
            yield Move(user, rows[chosen], was, old.rows[chosen], now, new.rows[chosen])


def same_references(user: SharedObject, rows: Rows, later: SharedObject) -> tuple[Rows, Rows]:
    """Return those of these references that `later` has too, and its row for each.

    A private name stands for the name that it was made from.
    """
    linkage, theirs = later.linkage, later.linkage.references
    hashes = linkage.hashes[theirs]
    new = np.flatnonzero(~among(hashes, user.linkage.hashes))
    hashes[new] = hash_names([ISOLATED.sub("", name) for name in linkage.names(theirs[new])])
    table = Table(hashes, linkage.versions[theirs], theirs)
    found, their_rows = table.find(user.linkage.hashes[rows], user.linkage.versions[rows])
    return rows[found], their_rows


def replaced_dependencies(before: Process[L], after: Process[L]) -> Iterator[tuple[L, L, L]]:
    """Yield each library of both processes, with a dependency and the file that replaces it."""
    for user, links in before.dependencies.items():
        later = after.dependencies.get(user, links)
        for name, old in links.items() if later != links else ():
            # A library that is pinned gets its own as well, and first.
            if old and (new := later[name]) and old not in after.search_list(user):
                yield user, old, new


def changed_names(pairs: Iterable[tuple[SharedObject, SharedObject]]) -> Table:
    """Return the names whose part in a lookup differs between some library and its edited self."""
    found = []
    for pair in pairs:
        old, new = ((x.linkage.hashes ^ (x.linkage.flags & _ROLE)).view(np.uint64) for x in pair)
        found.append(pair[0].linkage.hashes[~among(old, new)])
        found.append(pair[1].linkage.hashes[~among(new, old)])
    return Table.of(found)


def moves_by_edit(before: Process[L], after: Process[L], changed: Table) -> Iterator[Move[L]]:
    """Yield all that moves between the same loads, made before and after an edit.

    If they bring in the same files, only the `changed` names can.
    """
    later = {library.path: library for library in after.libraries}
    paths = [[x.path for x in p.libraries if not x.linkage.is_stub] for p in (before, after)]
    is_alike = sorted(paths[0]) == sorted(paths[1]) and all(
        _searched(before, x) == _searched(after, later[x.path])
        for x in {load.library for load in before.load_of.values()}
    )
    forwards = cache(partial(_forwarded_to, after))
    for user in (user for user in before.libraries if user.path in later):
        rows = user.linkage.references
        rows = rows[changed.has(user.linkage.hashes[rows])] if is_alike else rows
        for move in moves(before, after, user, rows, later[user.path]) if len(rows) else ():
            if not (move.old and move.new in forwards(move.old.path)):
                yield move


def _forwarded_to(after: Process[L], path: str) -> Container[L]:
    """Return the libraries that the file at this path leads to, if it now does nothing else."""
    stub = after.files.at(path)
    if not (stub and stub.linkage.is_stub):
        return ()
    return bind(after.rules, after.files, [Load(stub)]).numbers


def _searched(process: Process[L], library: L) -> list[str]:
    return [each.path for each in process.scope(library) if not each.linkage.is_stub]
