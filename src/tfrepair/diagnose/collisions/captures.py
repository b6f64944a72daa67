"""Captured symbols: a library in the global scope answers references meant for another's code."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from tfrepair.diagnose.collisions.collision import Collision, Side
from tfrepair.diagnose.collisions.evidence import (
    TOLERANT_FAMILY,
    Pairs,
    component_of,
    embedded_in,
    family_of,
    short,
)
from tfrepair.diagnose.collisions.rivals import Offer, contested_exports
from tfrepair.facts.interfaces import BASE_LIBRARY, CXX_RUNTIME
from tfrepair.facts.libraries import BUNDLED_HASH
from tfrepair.formats.elf.comparison import Difference
from tfrepair.formats.elf.linkage import EXPORT, LOOKED_UP, Rows, Table
from tfrepair.loader.dependents import uses
from tfrepair.loader.drivers import driver_libraries, driver_user
from tfrepair.loader.global_scope import Host, is_tensorflow
from tfrepair.loader.installation import PYTHON, Installation, Library
from tfrepair.model import Component, Names, Severity
from tfrepair.model.remedy import Remedy
from tfrepair.packages.installed import Package
from tfrepair.support.words import count, listed
from tfrepair.symbols.names import abseil_releases, is_cxx

_AT_SOURCE = "export only the entry points: link with -Wl,--exclude-libs,ALL or a version script"


def find_captures(installation: Installation, hosts: list[Host]) -> Iterator[Collision]:
    has_guests = any(host.package is not PYTHON for host in hosts)
    drivers = driver_libraries(installation) if has_guests else {}
    always = set(installation.scope(installation.python)) if installation.python else set()
    lent = (library for host in hosts for library in host.libraries)
    known = dict.fromkeys([*installation.loaded_by, *drivers, *lent])
    contested = contested_exports([library for library in known if not _is_runtime(library)])
    for host in hosts:
        ahead = set() if host.package is PYTHON else always
        if not (offered := [x for x in host.libraries if x in contested and x not in ahead]):
            continue
        scope = _Scope(installation, host, ahead, Offer(offered, contested))
        users = {
            library: packages
            for library, packages in installation.loaded_by.items()
            if library.package.info or host.package is not PYTHON
            if library in contested and not scope.tested.issuperset(packages)
        }
        for library in scope.rivals(users):
            if library.package.info:
                yield from scope.captures(Side(library, Remedy.ISOLATE))
            else:
                untested = (user for user in users[library] if user not in scope.tested)
                yield from scope.captures(Side(library, None, next(untested)))
        opened = (x for x in drivers if x in contested and x not in installation.loaded_by)
        for library in scope.rivals(opened) if host.package is not PYTHON else ():
            if any(scope.captures(Side(library, None), is_driver=True)):
                if user := driver_user(installation, drivers[library], host.package):
                    yield from scope.captures(Side(library, None, user), is_driver=True)


def _is_runtime(library: Library) -> bool:
    return library.name == CXX_RUNTIME or bool(BASE_LIBRARY.match(library.name))


class _Scope:
    """The definitions that one host makes global."""

    def __init__(
        self, installation: Installation, host: Host, ahead: set[Library], offer: Offer
    ) -> None:
        self.installation, self.host, self._offer = installation, host, offer
        # Every release of TensorFlow is tested with Python's modules and with what it requires.
        self.tested = {host.package}
        if is_tensorflow(host.package):
            self.tested |= {PYTHON, *installation.required_by(host.package)}
        self._loaded = {*host.libraries, *ahead}
        self._names = {library.name for library in self._loaded}

    def rivals(self, libraries: Iterable[Library]) -> list[Library]:
        """Return those for which `captures` may find something."""
        return self._offer.rivals([x for x in libraries if not self._is_absent(x)])

    def captures(self, side: Side, *, is_driver: bool = False) -> Iterator[Collision]:
        """Yield a collision for each family of the library's symbols that ends in the host."""
        library = side.library
        if self._is_absent(library) or _is_runtime(library) or library.package in self.tested:
            return
        for pairs in self._offer.answers(library):
            if pairs.theirs.package.info and self._belong_together(library, pairs.theirs):
                continue
            used = pairs if is_driver else pairs.where(self._is_used(library, pairs.rows))
            for family, captured in used.families().items():
                if collision := self._judge(side, family, captured, is_driver):
                    yield collision

    def _is_absent(self, library: Library) -> bool:
        """Return whether the host has loaded it or a namesake, which is the sonames' matter."""
        return library in self._loaded or self.installation.gives_way(library, self._names)

    def _belong_together(self, library: Library, captor: Library) -> bool:
        if library.package is captor.package:
            return True
        return bool(library.package.info) and self.installation.are_linked(
            library.package, captor.package
        )

    def _is_base_of(self, package: Package) -> bool:
        host = self.host.package
        is_package = bool(host.info and package.info) and not is_tensorflow(host)
        return is_package and uses(self.installation, package, host)

    def _is_used(self, library: Library, rows: Rows) -> NDArray[np.bool_]:
        """Return which of these exports the loader is asked for, once the host is there."""
        is_bound = not self.tested.isdisjoint(self.installation.loaded_by.get(library, ()))
        used: NDArray[np.bool_] = (library.linkage.flags[rows] & LOOKED_UP != 0) & (not is_bound)
        if not used.all():
            used |= np.isin(rows, self._imported(library, rows), assume_unique=True)
        return used

    def _imported(self, library: Library, rows: Rows) -> Rows:
        """Return those of these exports that the libraries which load it import."""
        loaded_by = self.installation.loaded_by
        above = self.installation.above(library) if library in loaded_by else []
        users = [
            x for x in above if not self._is_absent(x) and self.tested.isdisjoint(loaded_by[x])
        ]
        if not users:
            return rows[:0]
        offered = Table(library.linkage.hashes[rows], library.linkage.versions[rows], rows)
        hashes, versions = zip(*(user.linkage.references for user in users), strict=True)
        _, taken = offered.find(np.concatenate(hashes), np.concatenate(versions))
        return np.flatnonzero(np.bincount(taken))

    def _is_split(self, library: Library, captured: Pairs) -> bool:
        """Return whether its users would call one C interface partly in each copy."""
        rows = self._imported(library, library.linkage.rows(EXPORT))
        taken = np.concatenate([pairs.rows for pairs in self._offer.answers(library)])
        prefixes = [
            {name.partition("_")[0] for name in library.linkage.names(part) if not is_cxx(name)}
            for part in (np.intersect1d(rows, captured.rows), np.setdiff1d(rows, taken))
        ]
        return not prefixes[0].isdisjoint(prefixes[1])

    def _severity(self, library: Library, family: str, captured: Pairs) -> Severity | None:
        """Grade a capture between builds that differ.

        What TensorFlow embeds besides its known components are libraries with public interfaces. A
        caller that gets all of one from TensorFlow mostly works, unless it exists to offer it.
        """
        if family == TOLERANT_FAMILY:
            return Severity.WARNING if self._is_split(library, captured) else None
        if component_of(family) is Component.OTHER and is_tensorflow(self.host.package):
            if not (library.is_module or self._is_split(library, captured)):
                return Severity.WARNING
        names = {BUNDLED_HASH.sub("", x.name) for x in (library, captured.theirs)}
        if len(names) == 1 and self.installation.dependents.get(library):
            # Two builds of one soname promise one interface.
            if not (self._is_split(library, captured) or captured.difference(Difference.VALUE)[0]):
                return Severity.WARNING
        return Severity.ERROR if self.host.certain else Severity.WARNING

    def _judge(self, side: Side, family: str, captured: Pairs, is_driver: bool) -> Collision | None:
        """Inline code differs with every compiler, so for that only another value is evidence."""
        host, captor, strong = self.host, captured.theirs, captured.strong
        if not (severity := self._severity(side.library, family, captured)):
            return None
        if severity is Severity.WARNING and side.package is PYTHON:
            return None  # few programs use the module that leads there
        difference, proof = captured.difference(Difference.SIZE)
        if not difference:
            difference, proof = (
                strong.difference() if len(strong) else captured.difference(Difference.VALUE)
            )
        has_state = bool(strong.are_state.any())
        # Names that hold their release come from one source, so only sharing its state can harm.
        is_one_source = difference is Difference.CODE and bool(abseil_releases(captured.names))
        if not difference or (is_one_source and not captured.are_state.any()):
            return None
        # Other flags give other code, and a plugin may mean to use its host's state.
        if difference is Difference.CODE and has_state and self._is_base_of(side.package):
            severity = Severity.WARNING
        component = component_of(family)
        embedded = embedded_in(captured.names, component)
        when = (
            "In any process" if host.package is PYTHON else f"Once {host.package.name} is imported"
        )
        name = f"the {listed(map(str, embedded))} in " if embedded else ""
        example = short(
            min(strong.names or captured.names, key=lambda n: (not is_cxx(n), len(n), n))
        )
        meant = f"{count(len(captured), 'reference')} meant for {name}{side.library}"
        evidence = [proof, host.cause]
        if is_driver:
            evidence.append(f"it is part of a graphics driver, which {side.package} can open")
        is_own = captor.package.info is not None and not is_tensorflow(captor.package)
        return Collision(
            "captured-symbols" if not is_tensorflow(host.package) else "exposed-copy",
            Severity.WARNING if is_driver else severity,
            side,
            Side(captor, Remedy.WITHDRAW) if is_own else Side(captor, None, host.package),
            f"{when}, {side.package.name} can crash or go wrong: {meant},"
            f" such as {example}, {'goes' if len(captured) == 1 else 'go'} to {captor}.",
            tuple(evidence),
            _AT_SOURCE,
            40 + 20 * has_state + 10 * (difference is Difference.SIZE) + min(len(strong) // 20, 20),
            frozenset(captured.names),
            _duplicates(side.library, captor),
            component,
            safe_first=host.package is not PYTHON,
            embedded=embedded,
            host=host.package,
        )


def _duplicates(library: Library, captor: Library) -> Names:
    """Return all that both define, so that no half of a body of code is left to the other."""
    names = Pairs.between(library, captor, library.linkage.rows(EXPORT), any_version=True).names
    families = {name: family_of(name) for name in names}
    spaces = {f"N{len(f) - 2}{f[:-2]}" for f in families.values() if f and f.endswith("::")}
    # The standard library's templates go with the types that they were made for.
    return frozenset(
        name
        for name, family in families.items()
        if family is not None or any(space in name for space in spaces)
    )
