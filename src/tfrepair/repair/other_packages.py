"""Asking the loader model what an edit of one package would do to the others, in every order."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfrepair.diagnose.collisions.collision import Collision
from tfrepair.diagnose.collisions.evidence import Pairs, family_of, some
from tfrepair.facts.interfaces import CXX_RUNTIME
from tfrepair.formats.elf import constants as c
from tfrepair.loader.installation import Installation, Library
from tfrepair.loader.loads import Loads
from tfrepair.loader.moves import Move, changed_names, moves_by_edit
from tfrepair.loader.process import Load, Process, bind
from tfrepair.model.linkage import IMPORT, LOOKED_UP, STATE, UNIQUE, WEAK
from tfrepair.model.remedy import Remedy
from tfrepair.packages.installed import Installed

_Order = Sequence[Load[Library]]


@dataclass
class Trial:
    """One package before and after an edit.

    The edit is meant to end some collisions, or to suit TensorFlow. With `may_part`, it may also
    stop sharing a variable with a package that has the same one, and no sign of using it.
    """

    before: Loads
    after: Installation
    old: Installed
    new: Installed
    ended: Collection[Collision]
    is_for_tensorflow: bool
    may_part: bool = False
    how_to_part: str = ""  # what to tell a user who could allow that

    def __post_init__(self) -> None:
        sides = [(each, side) for each in self.ended for side in each.sides]
        self.rivals = {p for each, side in sides for p in (each.cause, side.package)} - {self.old}
        pieces = (each.names for each, side in sides if side.remedy is Remedy.HIDE_PIECE)
        self._from_runtime = frozenset().union(*pieces)
        later = {library.path: library for library in self.after.of[self.new]}
        own = self.before.installation.of[self.old]
        self._edited = [x for x in own if x.path not in later or later[x.path].file is not x.file]
        self._changed = changed_names((x, later[x.path]) for x in self._edited if x.path in later)

    def harm(self) -> str | None:
        """Return how some library or program would be worse off, if one would."""
        return next(self._harms(), None)

    def _harms(self) -> Iterator[str]:
        loads, own = self.before, self.before.of[self.old]
        yield from self._alone(self.old, own)
        for other in loads.installation.packages:
            for member, file in other.elf_files.items() if other is not self.old else ():
                if file.linkage.executable:
                    yield from self._alone(other, [Load(Library.of(other, member, file), True)])
        for other in filter(self._is_concerned, loads.alone):
            theirs = loads.of[other]
            if loads.is_built_on(other, self.old):
                yield from self._alone(other, theirs)
                for host in (each for each in loads.globals if each.package is not other):
                    yield from self._left_behind(other, [*host.loads, *theirs])
            for order in ([*own, *theirs], [*theirs, *own]):
                yield from self._together(other, order)
            # Whether it makes its libraries global cannot always be seen.
            lent = [Load(x, True) for x in self._edited if self.after.at(x.path)]
            others = [load for each in loads.globals for load in each.loads]
            old, new = self._bind([*lent, *others, *theirs])
            for move in moves_by_edit(old, new, self._changed):
                yield from self._lost(move, other) if move.user.package is other else ()

    def _is_concerned(self, other: Installed) -> bool:
        """Return whether it loads one of these or a namesake, or looks up a changed name."""
        process, own = self.before.alone[other], self.before.installation.of[self.old]
        if other is self.old or any(x.name in process.names for x in own):
            return other is not self.old
        return self.before.is_built_on(other, self.old) or any(
            self._changed.has(x.linkage.hashes[x.linkage.references]).any()
            for x in self.before.libraries_of(other)
        )

    @cached_property
    def _related(self) -> set[Installed]:
        """What a package shares with TensorFlow is diagnosed by itself."""
        return {each for each in self.before.related(self.old) if not each.is_tensorflow}

    def _bind(self, order: _Order) -> tuple[Process[Library], Process[Library]]:
        installations = self.before.installation, self.after
        later = [
            Load(library, load.is_global)
            for load in order
            if (
                library := self.after.at(load.library.path)
                if load.library.package is self.old
                else load.library
            )
        ]
        if order and order[0].library.linkage.executable:
            old, new = (bind(each.rules, each, order) for each in installations)
            return old, new
        return installations[0].bind(order), installations[1].bind(later)

    def _moves(self, old: Process[Library], new: Process[Library]) -> Iterator[Move[Library]]:
        """Yield the moves from one definition to another, but for those to and from TensorFlow."""
        is_for_host = self.is_for_tensorflow or any(rival.is_tensorflow for rival in self.rivals)
        for move in moves_by_edit(old, new, self._changed):
            sides = (move.user, move.old, move.new)
            if move.new and self._from_runtime.issuperset(move.names):
                continue
            if move.old and not (is_for_host and any(x and x.package.is_tensorflow for x in sides)):
                yield move

    def _alone(self, package: Installed, order: _Order) -> Iterator[str]:
        """By itself a package gets what it got, though a system library gets its own code back."""
        old, new = self._bind(order)
        yield from _lost_dependencies(old, new)
        for move in self._moves(old, new):
            names = move.user.linkage.names(move.rows[~move.are_inline])
            if not move.user.package.is_package:
                names = [name for name in names if family_of(name) is not None or not move.new]
            if names and move.new and move.new.name == CXX_RUNTIME:
                yield f"{move.user} shares its libstdc++, and would get the system's instead"
            elif names:
                yield f"{move.user} takes {some(names)} from {move.old}"

    def _together(self, other: Installed, order: _Order) -> Iterator[str]:
        old, new = self._bind(order)
        yield from _lost_dependencies(old, new)
        loaded = {library.path for library in old.libraries}
        for move in self._moves(old, new):
            assert move.old
            if not move.new:
                yield from self._lost(move, other)
            elif move.old.package is move.new.package or move.old.package not in (other, self.old):
                continue
            elif move.new.path not in loaded:  # a namesake had been taken for it
                is_free = self.may_part or other in self.rivals or _can_exist_twice(move.old)
                if _is_one_build(move.old, move.new) and (other in self._related or not is_free):
                    yield f"{move.old} is the same library, and the loader gives both packages one"
            else:
                yield from self._parted(move, other)
                yield from _halves(new, move) if move.user.package is other else ()

    def _lost(self, move: Move[Library], other: Installed) -> Iterator[str]:
        """A weak import that finds nothing is no harm, unless the two are used together."""
        is_needed = ~move.user.linkage.has(move.rows, WEAK)
        if move.old and not move.new and (is_needed.any() or other in self._related):
            yield f"{move.user} needs {some(move.names)} from it"

    def _parted(self, move: Move[Library], other: Installed) -> Iterator[str]:
        """Two packages with one build of a variable may mean to share it."""
        assert move.old and move.new
        for pairs in Pairs(move.old, move.new, move.old_rows, move.new_rows).families().values():
            state = pairs.where(pairs.are_state)
            if not len(state) or pairs.differ_in_state:
                continue
            if other in self._related:
                yield f"{other} shares {some(state.names)} with it"
            elif not (self.may_part or other in self.rivals):
                reason = f"{other} shares {some(state.names)} with it, perhaps on purpose"
                yield "; ".join(filter(None, (reason, self.how_to_part)))

    def _left_behind(self, other: Installed, order: _Order) -> Iterator[str]:
        """A user of the package may still be captured, where the package itself no longer is."""
        old, new = self._bind(order)
        for move in moves_by_edit(old, new, self._changed):
            if move.old and move.new and move.user.package is self.old is not move.old.package:
                names = move.user.linkage.names(move.rows[~move.are_inline])
                for user in (x for x in new.libraries if x.package is other and names):
                    found = new.by_provider(user, user.linkage.named(names, IMPORT))
                    for _, rows, _ in (each for each in found if each[0] is move.old):
                        taken = some(user.linkage.names(rows))
                        yield f"{user} would still take {taken} from {move.old}, and it would not"


def _lost_dependencies(old: Process[Library], new: Process[Library]) -> Iterator[str]:
    had = {(x.path, n) for x, links in old.dependencies.items() for n, f in links.items() if not f}
    for user, links in new.dependencies.items():
        for name in (n for n, found in links.items() if not found and (user.path, n) not in had):
            yield f"{user} needs it under the name {name}"


def _is_one_build(library: Library, other: Library) -> bool:
    build = library.contents.elf.build_id
    return build == other.contents.elf.build_id if build else library.file.size == other.file.size


def _can_exist_twice(library: Library) -> bool:
    """Return False if two instances would still meet: in constructors, variables or static TLS."""
    tags = library.contents.dynamic.tags
    has_constructors = tags.get(c.DT_INIT_ARRAYSZ, 0) > c.Xword.itemsize  # crtbegin.o has one
    has_static_tls = tags.get(c.DT_FLAGS, 0) & c.DF_STATIC_TLS
    return not (has_constructors or has_static_tls or len(library.linkage.rows(UNIQUE | STATE)))


def _halves(process: Process[Library], move: Move[Library]) -> Iterator[str]:
    """Yield what a library would take from its own copy, while the lender still has the rest."""
    user, home = move.user, move.new
    assert move.old and home
    rows = user.linkage.rows(LOOKED_UP)
    rows = rows[home.linkage.exports.has(user.linkage.hashes[rows])]
    rows = rows[~user.linkage.has(rows, WEAK) | user.linkage.has(rows, STATE)]
    moved = {family_of(name): name for name in user.linkage.names(np.intersect1d(rows, move.rows))}
    for provider, own, _ in process.by_provider(user, rows) if user in process.numbers else ():
        for name in user.linkage.names(own) if provider and provider.path == move.old.path else ():
            if (family := family_of(name)) is not None and family in moved:
                yield (
                    f"{user} would run half of each copy: its own {some([moved[family]])}, and"
                    f" this one's {some([name])}"
                )
