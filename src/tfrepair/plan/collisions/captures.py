"""Captured symbols: a library in the global scope answers references meant for another's code."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tfrepair.facts.interfaces import BASE_LIBRARY, CXX_RUNTIME
from tfrepair.facts.libraries import BUNDLED_HASH
from tfrepair.formats.elf.comparison import Difference
from tfrepair.formats.elf.linkage import EXPORT, LOOKED_UP, Rows, Table
from tfrepair.hosts.installed import Package
from tfrepair.loaders.dependents import uses
from tfrepair.loaders.drivers import driver_libraries, driver_user
from tfrepair.loaders.global_scope import Host, is_tensorflow
from tfrepair.loaders.installation import PYTHON, Installation, Library
from tfrepair.model import Component, Names, Severity
from tfrepair.plan.collisions.collision import Collision, Side
from tfrepair.plan.collisions.evidence import (
    TOLERANT_FAMILY,
    Pairs,
    component_of,
    embedded_in,
    family_of,
    short,
)
from tfrepair.plan.remedies import Remedy
from tfrepair.support.words import count, listed
from tfrepair.symbols.names import abseil_releases, is_cxx

_ROW_BITS = 32
_ROW_MASK = (1 << _ROW_BITS) - 1
_AT_SOURCE = "export only the entry points: link with -Wl,--exclude-libs,ALL or a version script"


def find_captures(installation: Installation, hosts: list[Host]) -> Iterator[Collision]:
    has_guests = any(host.package is not PYTHON for host in hosts)
    drivers = driver_libraries(installation) if has_guests else {}
    always = set(installation.scope(installation.python)) if installation.python else set()
    for host in hosts:
        scope = _Scope(installation, host, set() if host.package is PYTHON else always)
        users = {
            library: user
            for library, packages in installation.loaded_by.items()
            if (user := next((each for each in packages if each not in scope.tested), None))
            if library.package.info or host.package is not PYTHON
        }
        for library in scope.rivals(list(users)):
            if library.package.info:
                yield from scope.captures(Side(library, Remedy.ISOLATE))
            else:
                yield from scope.captures(Side(library, None, users[library]))
        for library, dispatchers in drivers.items():
            if host.package is PYTHON or library in installation.loaded_by:
                continue
            if any(scope.captures(Side(library, None), is_driver=True)):
                if user := driver_user(installation, dispatchers, host.package):
                    yield from scope.captures(Side(library, None, user), is_driver=True)


def _is_runtime(library: Library) -> bool:
    return library.name == CXX_RUNTIME or bool(BASE_LIBRARY.match(library.name))


class _Scope:
    """The definitions that one host makes global."""

    def __init__(self, installation: Installation, host: Host, ahead: set[Library]) -> None:
        self.installation, self.host = installation, host
        # Every release of TensorFlow is tested with Python's modules and with what it requires.
        self.tested = {host.package}
        if is_tensorflow(host.package):
            self.tested |= {PYTHON, *installation.required_by(host.package)}
        self._loaded = {*host.libraries, *ahead}
        self._names = {library.name for library in self._loaded}
        self._libraries = [x for x in host.libraries if not _is_runtime(x) and x not in ahead]
        offered = [library.linkage.definitions for library in self._libraries]
        self._table = offered and Table(
            np.concatenate([hashes for hashes, _, _ in offered]),
            np.concatenate([versions for _, versions, _ in offered]),
            np.concatenate([rows + (n << _ROW_BITS) for n, (_, _, rows) in enumerate(offered)]),
        )

    def rivals(self, libraries: list[Library]) -> list[Library]:
        """Return those that export a name of the host's which is in some family.

        Most libraries have only the language's runtime in common with it, and need no closer look.
        """
        libraries = [x for x in libraries if not self._is_absent(x) and not _is_runtime(x)]
        if not (self._table and libraries):
            return []
        hashes = np.concatenate([library.linkage.hashes for library in libraries])
        is_export = np.concatenate([library.linkage.flags for library in libraries]) & EXPORT != 0
        exports = np.flatnonzero(is_export)
        found, values = self._table.find(hashes[exports])
        shared = np.array(sorted(set(values.tolist())), np.intp)
        names = (
            name
            for number, captor in enumerate(self._libraries)
            if len(own := shared[shared >> _ROW_BITS == number])
            for name in captor.linkage.names(own & _ROW_MASK)
        )
        matters = np.fromiter((family_of(name) is not None for name in names), bool)
        ends = np.cumsum([len(library.linkage.hashes) for library in libraries])
        owners = np.searchsorted(
            ends, exports[found[matters[shared.searchsorted(values)]]], "right"
        )
        return [libraries[number] for number in sorted(set(owners.tolist()))]

    def captures(self, side: Side, *, is_driver: bool = False) -> Iterator[Collision]:
        """Yield a collision for each family of the library's symbols that ends in the host."""
        library, linkage = side.library, side.library.linkage
        if not self._table or self._is_absent(library) or _is_runtime(library):
            return
        if library.package in self.tested:
            return
        hashes, versions, rows = linkage.definitions
        found, values = self._table.find(hashes, versions)
        for number in sorted(set((values >> _ROW_BITS).tolist())):
            chosen, captor = values >> _ROW_BITS == number, self._libraries[number]
            if captor.package.info and self._belong_together(library, captor):
                continue
            pairs = Pairs(library, captor, rows[found[chosen]], values[chosen] & _ROW_MASK)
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
        return used if used.all() else used | np.isin(rows, self._imported(library, rows))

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
        return np.flatnonzero(
            np.bincount(offered.find(np.concatenate(hashes), np.concatenate(versions))[1])
        )

    def _is_split(self, library: Library, captured: Pairs) -> bool:
        """Return whether its users would call one C interface partly in each copy."""
        assert self._table
        rows = self._imported(library, library.linkage.rows(EXPORT))
        taken, _ = self._table.find(library.linkage.hashes[rows], library.linkage.versions[rows])
        prefixes = [
            {name.partition("_")[0] for name in library.linkage.names(part) if not is_cxx(name)}
            for part in (np.intersect1d(rows, captured.rows), np.delete(rows, taken))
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
