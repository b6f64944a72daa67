"""What an edit of one package would break in the others."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from tfrepair.diagnose.collisions.evidence import some
from tfrepair.diagnose.collisions.kinship import Kinship
from tfrepair.diagnose.collisions.partings import partings
from tfrepair.facts.libraries import BUNDLED_HASH
from tfrepair.formats.elf.linkage import EXPORT
from tfrepair.loader.dependents import uses
from tfrepair.loader.global_scope import find_hosts
from tfrepair.loader.installation import Installation, Library, unresolved
from tfrepair.packages.installed import Package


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
        kin = Kinship(before, self.old)
        for library in before.of[self.old]:
            later = self._successor(library)
            if not later or later.linkage is not library.linkage:
                yield from partings(before, library, later, self.others, kin, self.was_global)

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
            found, own = self.after.by_rpath(user, name), before.by_rpath(user, name)
            if found and own and own.package is self.old and user.linkage.executable:
                # A forwarder has no versions, and glibc says so whenever such a program starts.
                if own.linkage.versions[own.linkage.rows(EXPORT)].any():
                    yield f"{user} needs the symbol versions of {name}"
            if found or user.package in holders:
                continue
            meant = {holder for holder in holders if uses(before, user.package, holder)}
            if self.old in meant or not (meant or before.in_system(name)):
                yield f"{user} needs it under the name {name}"

    def _successor(self, library: Library) -> Library | None:
        """Return what a library has become: behind a forwarder, or under another hash."""
        own, stem = self.after.of[self.new], BUNDLED_HASH.sub("", library.member)
        found = [x for x in own if x.member == library.member]
        found += [x for x in own if BUNDLED_HASH.sub("", x.member) == stem and not found]
        later = next(iter(found), None)
        if later and len(library.linkage.rows(EXPORT)) and not len(later.linkage.rows(EXPORT)):
            behind = next(iter(self.after.links(later).values()), None)
            return behind if behind in own and len(later.linkage.hashes) == 1 else later
        return later
