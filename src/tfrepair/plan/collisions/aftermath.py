"""What an edit of one package would break in the others."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from tfrepair.facts.interfaces import BASE_LIBRARY, CXX_RUNTIME
from tfrepair.formats.elf.comparison import Difference
from tfrepair.formats.elf.linkage import EXPORT, IMPORT, LOOKED_UP, STATE, UNIQUE, WEAK, Rows
from tfrepair.hosts.installed import Package
from tfrepair.loaders.dependents import uses
from tfrepair.loaders.global_scope import find_hosts, is_tensorflow
from tfrepair.loaders.installation import Installation, Library, unresolved
from tfrepair.plan.collisions.evidence import Pairs, family_of, some
from tfrepair.plan.collisions.runtimes import holds_runtime


def harm_done(before: Installation, after: Installation, old: Package, new: Package) -> str | None:
    """Return how some library or program would be worse off once `new` has replaced `old`."""
    return next(_Aftermath(before, after, old, new).harms(), None)


def _global(installation: Installation) -> list[Library]:
    return [library for host in find_hosts(installation) for library in host.libraries]


def _programs(package: Package) -> list[Library]:
    return [
        Library(package, m, linkage)
        for m, linkage in package.linkages.items()
        if linkage.executable
    ]


class _Aftermath:
    def __init__(
        self, before: Installation, after: Installation, old: Package, new: Package
    ) -> None:
        self.before, self.after, self.old, self.new = before, after, old, new
        self.was_global, self.is_global = _global(before), _global(after)
        self.now = {library.path: library for library in after.loaded_by}
        packages = [package for package in before.packages if package is not old]
        self.programs = [program for package in packages for program in _programs(package)]
        self.others = [x for package in packages for x in before.of[package]] + self.programs

    def harms(self) -> Iterator[str]:
        before, after = self.before, self.after
        lends = any(library.package is self.old for library in self.was_global)
        for library in self.others:
            if lends or any(each.package is self.old for each in before.scope(library)):
                yield from self._lost_imports(library)
            yield from self._lost_links(library)
        dangling = sum(None in after.links(library).values() for library in after.of[self.new])
        if dangling > sum(None in before.links(x).values() for x in before.of[self.old]):
            yield f"a library of {self.new} would no longer find its dependency"
        for library in before.of[self.old]:
            later = self._successor(library)
            if not later or later.linkage is not library.linkage:
                yield from self._partings(library, later)

    def _lost_imports(self, library: Library) -> Iterator[str]:
        """A program has a process of its own, in which nothing else is global."""
        was, now = ([], []) if library.linkage.executable else (self.was_global, self.is_global)
        later = self.now.get(library.path, library)
        if len(missing := unresolved(later, [*self.after.scope(later), *now])):
            earlier = unresolved(library, [*self.before.scope(library), *was], missing)
            if len(lost := np.setdiff1d(missing, earlier)):
                yield f"{library} needs {some(library.linkage.names(lost))} from it"

    @cached_property
    def _dropped_names(self) -> set[str]:
        """The names that its libraries no longer answer to. A forwarder has no exports."""
        kept = {x.name for x in self.after.of[self.new] if len(x.linkage.rows(EXPORT))}
        return {x.name for x in self.before.of[self.old] if len(x.linkage.rows(EXPORT))} - kept

    def _lost_links(self, user: Library) -> Iterator[str]:
        """Without an rpath, a dependency is met only by a loaded library of that name."""
        before = self.before
        for name in sorted(self._dropped_names.intersection(user.linkage.needed)):
            holders = {library.package for library in before.named(name)}
            if self.after.by_rpath(user, name) or user.package in holders:
                continue
            meant = {holder for holder in holders if uses(before, user.package, holder)}
            if self.old in meant or not (meant or before.in_system(name)):
                yield f"{user} needs it under the name {name}"

    @cached_property
    def _related(self) -> set[Package]:
        """The packages that use it or that it uses, and so may share with it on purpose.

        What it shares with TensorFlow is diagnosed by itself.
        """
        before, old = self.before, self.old
        return {
            package
            for package in before.packages
            if package.linkages and not is_tensorflow(package)
            if uses(before, package, old) or uses(before, old, package)
        }

    def _successor(self, library: Library) -> Library | None:
        """Return what a library has become, which is behind a forwarder if it was renamed."""
        later = self.now.get(library.path)
        if later and later.linkage is not library.linkage and not len(later.linkage.rows(EXPORT)):
            return next(iter(self.after.links(later).values()), None)
        return later

    def _partings(self, library: Library, later: Library | None) -> Iterator[str]:
        """Yield what the edited library would stop sharing with a related package."""
        linkage = library.linkage
        rows = linkage.rows(EXPORT)
        withdrawn = detached = rows
        if later:
            # One that became an import is TensorFlow's now, as it is for every other user.
            hashes, flags = later.linkage.hashes, later.linkage.flags
            withdrawn = rows[~np.isin(linkage.hashes[rows], hashes[flags & (EXPORT | IMPORT) != 0])]
            detached = rows[
                ~np.isin(linkage.hashes[rows], hashes[flags & (LOOKED_UP | IMPORT) != 0])
            ]
        detached = detached[linkage.flags[detached] & LOOKED_UP != 0]
        loses_runtime = holds_runtime(linkage) and not (later and holds_runtime(later.linkage))
        scopes = [s for s in map(self.before.scope, [library, *self.others]) if library in s]
        for other in dict.fromkeys(x for scope in scopes for x in scope if loses_runtime):
            if other.package is not self.old and _takes_runtime(other, library):
                yield f"{other} shares its libstdc++, and would get the system's instead"
        for other in (x for x in self.others if x.package in self._related):
            # For each way in which the two can be loaded, whether the other is searched first.
            orders = {s.index(other) < s.index(library) for s in scopes if other in s}
            if not other.linkage.executable:
                orders |= {True} if other in self.was_global else set()
                orders |= {False} if library in self.was_global else set()
            if False in orders and (names := self._borrowed(other, library, withdrawn)):
                yield f"{other} takes {some(names)} from it"
            is_linked = any(other in scope for scope in scopes)
            if names := _shared(library, other, withdrawn, detached, orders, is_linked=is_linked):
                yield f"{other} shares {some(names)} with it"

    def _borrowed(self, user: Library, library: Library, rows: Rows) -> list[str]:
        """Return the user's imports, weak ones too, that end in these exports."""
        scope = self.before.scope(user)
        ahead = scope[: scope.index(library)] if library in scope else scope
        wanted = unresolved(user, ahead, user.linkage.rows(IMPORT))
        found, theirs = library.linkage.exports.find(
            user.linkage.hashes[wanted], user.linkage.versions[wanted]
        )
        names = user.linkage.names(wanted[found[np.isin(theirs, rows)]])
        return [name for name in names if library not in scope or family_of(name) is not None]


def _takes_runtime(other: Library, holder: Library) -> bool:
    """Return whether it is a user of C++ that is loaded with the holder, TensorFlow aside."""
    if other.name == CXX_RUNTIME or BASE_LIBRARY.match(other.name) or is_tensorflow(other.package):
        return False
    taken, _ = holder.linkage.exports.find(*other.linkage.references)
    names = other.linkage.names(other.linkage.rows(IMPORT)[taken])
    return any(family_of(name) is None and name.startswith("_") for name in names)


def _shared(
    library: Library,
    other: Library,
    withdrawn: Rows,
    detached: Rows,
    orders: set[bool],
    *,
    is_linked: bool,
) -> list[str]:
    """Return what both define, and would no longer have one of, where that shows.

    It shows in a variable, and in a function by which one replaces that of a library that it links.
    Two packages that merely meet are better apart if the variable is not the same in both.
    """
    pairs = Pairs.between(library, other, np.union1d(withdrawn, detached), any_version=True)
    ours, theirs = library.linkage.flags[pairs.rows], other.linkage.flags[pairs.their_rows]
    takes = np.isin(pairs.rows, detached) & (True in orders)
    gives = np.isin(pairs.rows, withdrawn) & (theirs & LOOKED_UP != 0) & (False in orders)
    merged = ours & theirs & (UNIQUE | LOOKED_UP) == UNIQUE | LOOKED_UP
    replaces = (takes & (theirs & WEAK == 0)) | (gives & (ours & WEAK == 0))
    shows = ((takes | gives | merged) & pairs.having(STATE)) | (replaces & is_linked)
    families = pairs.where(takes | gives | merged).families()
    return [
        name
        for family, found in pairs.where(shows).families().items()
        if is_linked or not families[family].difference(Difference.VALUE)[0]
        for name in found.names
    ]
