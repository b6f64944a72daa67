"""One package's libraries as the loader links them, beside its host if it has one.

Every answer here is read from a process that `bind` made. Of the world outside, only the host is
known.
"""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from tfrepair.facts.tensorflow import SYMBOL_VERSION, library_role
from tfrepair.hosts.catalog import Catalog
from tfrepair.hosts.index import Library
from tfrepair.loader.process import Load, Process, Rules, SharedObject, bind
from tfrepair.loader.windows import ORDINAL
from tfrepair.model import NO_NAMES, Binary, Names
from tfrepair.model.linkage import IMPORT, LOOKED_UP, NO_ROWS, Rows, hash_names

SITE = "/site-packages"


class Scope(NamedTuple):
    """What loading one library brings in."""

    siblings: tuple[Binary, ...]  # in the order of the loader's search, itself first
    of_host: frozenset[Library]
    foreign: tuple[str, ...]  # neither the package's, nor the host's, nor the base system's


def shared_object(binary: Binary) -> SharedObject:
    """Return it for the model. What is installed outside site-packages lies apart."""
    path = f"{SITE}/{binary.path}" if binary.path else f"/elsewhere/{binary.member}"
    return SharedObject(path, binary.loader_view())


class PackageFiles:
    """A library of the package satisfies a dependency with no rpath too: it may be loaded first."""

    library_path = ()

    def __init__(
        self,
        rules: Rules,
        own: Collection[SharedObject],
        host: Iterable[SharedObject] = (),
        of_host: Callable[[str], SharedObject | None] = lambda _: None,
    ) -> None:
        """`of_host` gives the host's library that a dependency means."""
        self._rules, self._of_host = rules, of_host
        self._by_path = {library.path: library for library in (*host, *own)}
        self._by_name: dict[str, list[SharedObject]] = defaultdict(list)
        self._found: dict[tuple[str, str], SharedObject | None] = {}
        for library in own:
            for name in {rules.key(library.path), rules.key(library.name)}:
                self._by_name[name].append(library)

    def at(self, path: str) -> SharedObject | None:
        return self._by_path.get(path)

    def elsewhere(self, user: SharedObject, name: str) -> SharedObject | None:
        if (key := (user.path, name)) not in self._found:
            self._found[key] = self._nearest(user, name)
        return self._found[key]

    def _nearest(self, user: SharedObject, name: str) -> SharedObject | None:
        is_path = name.startswith("/") and self._rules.is_system(name)
        namesakes = () if is_path else self._by_name.get(self._rules.key(name), ())
        folder = posixpath.dirname(user.path)
        nearest = min(namesakes, key=lambda x: posixpath.dirname(x.path) != folder, default=None)
        host = self._of_host(name)
        # A misnamed dependency is taken as meant, unless each import has to be given the right one.
        if host and not self._rules.lists_dependencies and self._rules.key(host.name) != name:
            return nearest
        return nearest or host


class Layout:
    """`binaries` are the package's libraries and programs, without the stubs that lead to them."""

    def __init__(
        self, binaries: Sequence[Binary], rules: Rules, catalog: Catalog | None = None
    ) -> None:
        self.rules, self.catalog = rules, catalog
        self.objects = {b: shared_object(b) for b in binaries}
        self.binaries = [binary for binary in binaries if not binary.is_stub]
        self._binary = {self.objects[binary]: binary for binary in self.binaries}
        self._host = self._host_libraries(catalog) if catalog else {}
        own = list(self.objects.values())
        objects = {library: each for each, library in self._host.items()}
        hosted = PackageFiles(rules, own, self._host, partial(_of_host, catalog, objects))
        self._files = {False: PackageFiles(rules, own), True: hosted}
        # Whether a dependency means one of the host's libraries.
        self.claims: Callable[[str], object] = (
            cache(catalog.target.claims) if catalog else library_role
        )
        self._alone: dict[tuple[Binary, bool], Process[SharedObject]] = {}
        self._latest: tuple[SharedObject | None, dict[bytes, Names]] = (None, {})
        self._captured: dict[Binary, Rows] = {}
        self._capturing: dict[tuple[Binary, Binary], Rows] = {}
        self.scopes = {binary: self._scope(binary) for binary in self.binaries}

    def _host_libraries(self, catalog: Catalog) -> dict[SharedObject, Library]:
        """Only the names that the package has too are kept."""
        target, found = catalog.target, {}
        known = np.concatenate([hash_names(()), *(x.linkage.hashes for x in self.objects.values())])
        rows = target.index.rows_among(known)
        for library in target.index.libraries:
            needed = tuple(map(self.dependency_on, target.links_of(library)))
            linkage = target.index.linkage(library, rows, all_preemptible=not self.rules.two_level)
            linkage = replace(linkage, soname=self.dependency_on(library), needed=needed)
            found[SharedObject(f"{SITE}/{target.place(library)}", linkage)] = library
        return found

    def dependency_on(self, library: Library) -> str:
        """Return the name by which a library of the package should link one of the host's."""
        if self.rules.two_level:
            return "@rpath/" * bool(self.rules.origin) + self.rules.key(library.path)
        # A search finds a file by its name, and TensorFlow has one for each soname.
        is_tensorflow = self.catalog is not None and self.catalog.target.is_tensorflow
        return library.name if is_tensorflow else library.file_name

    def _host_loads(self, *, globally: bool) -> list[Load[SharedObject]]:
        """Those that its import makes global come first, and then each before what it links."""
        assert self.catalog
        is_global = self.catalog.target.is_global
        order = sorted(self._host, key=lambda each: is_global(self._host[each]))
        return [Load(library, globally) for library in reversed(order)]

    def process(self, *loads: Load[SharedObject], hosted: bool = True) -> Process[SharedObject]:
        """Return what these loads make. Unless it is `hosted`, the host is not installed."""
        return bind(self.rules, self._files[hosted], loads)

    def alone(self, root: Binary, *, hosted: bool = True) -> Process[SharedObject]:
        """Return the process in which only this library was opened."""
        if not hosted and not self.scopes[root].of_host:
            hosted = True
        if (root, hosted) not in self._alone:
            self._alone[root, hosted] = self.process(Load(self.objects[root]), hosted=hosted)
        return self._alone[root, hosted]

    def providers(
        self, process: Process[SharedObject], binary: Binary, names: Names
    ) -> dict[Binary | Library | None, Names]:
        """Return these names, as far as the library looks them up, by what answers each."""
        user = self.objects[binary]
        rows = user.linkage.named(names, LOOKED_UP | IMPORT)
        return {
            self._host.get(by) or self._binary[by] if by else None: frozenset(
                user.linkage.names(own)
            )
            for by, own, _ in process.by_provider(user, rows)
        }

    def captured(self, binary: Binary, names: Names) -> Names:
        """Return those that the host answers for the library, if the host is first and global."""
        user = self.objects[binary]
        if binary not in self._captured:
            process = self.process(*self._host_loads(globally=True), Load(user))
            bound = process.by_provider(
                user, np.flatnonzero(user.linkage.flags & (LOOKED_UP | IMPORT))
            )
            rows = (own for provider, own, _ in bound if provider in self._host)
            self._captured[binary] = np.concatenate([NO_ROWS, *rows])
        return names & self._named(user, self._captured[binary])

    def capturing(self, binary: Binary, names: Names, root: Binary) -> Names:
        """Return those that the library answers for the host, if `root` is global before that."""
        library = self.objects[binary]
        if (binary, root) not in self._capturing:
            loads = (Load(self.objects[root], True), *self._host_loads(globally=False))
            process, found = self.process(*loads), [NO_ROWS]
            for user in self._host:
                rows = user.linkage.rows(LOOKED_UP)
                rows = rows[library.linkage.exports.has(user.linkage.hashes[rows])]
                found += (to for by, _, to in process.by_provider(user, rows) if by is library)
            self._capturing[binary, root] = np.concatenate(found)
        return names & self._named(library, self._capturing[binary, root])

    def _named(self, library: SharedObject, rows: Rows) -> Names:
        """A library is asked about each component in turn, so only the latest one's are kept."""
        if library is not self._latest[0]:
            self._latest = (library, {})
        known = self._latest[1]
        if (key := rows.tobytes()) not in known:
            known[key] = frozenset(library.linkage.names(rows))
        return known[key]

    def sibling(self, binary: Binary, dependency: str) -> Binary | None:
        """Return the package's library that satisfies a dependency, through any stub."""
        process = self.alone(binary)
        found = process.dependencies[self.objects[binary]].get(dependency)
        if found in self._binary and not found.linkage.filters:
            return self._binary[found]
        behind = process.search_list(found) if found and found not in self._host else ()
        return next((self._binary[each] for each in behind if each in self._binary), None)

    @cached_property
    def links(self) -> dict[Binary, list[tuple[Binary, str]]]:
        """For each library, those that link it directly, and by which name."""
        links: dict[Binary, list[tuple[Binary, str]]] = {binary: [] for binary in self.binaries}
        for user in self.binaries:
            for name in user.needed:
                if library := self.sibling(user, name):
                    links[library].append((user, name))
        return links

    def _scope(self, root: Binary) -> Scope:
        process = self.alone(root)
        order = process.search_list(self.objects[root])
        missing = (
            name
            for library in order
            for name, found in process.dependencies[library].items()
            if not (found or self.claims(name) or self.rules.is_system(name))
        )
        return Scope(
            tuple(self._binary[library] for library in order if library in self._binary),
            frozenset(self._host[library] for library in order if library in self._host),
            tuple(dict.fromkeys(missing)),
        )

    @cached_property
    def loaded_by(self) -> dict[Binary, list[Binary]]:
        """For each library, those whose scope holds it."""
        users: dict[Binary, list[Binary]] = {binary: [] for binary in self.binaries}
        for root, scope in self.scopes.items():
            for binary in scope.siblings:
                users[binary].append(root)
        return users

    @cached_property
    def dependents(self) -> dict[Binary, list[Binary]]:
        """For each library, those that link it directly."""
        return {
            library: [*dict.fromkeys(user for user, _ in links if user is not library)]
            for library, links in self.links.items()
        }

    def roots(self, binary: Binary) -> list[Binary]:
        """Return those that load it and are there to be opened: modules, and what no library links.

        A program has a process of its own, so Python may still open what only a program links.
        """
        users = self._loading_libraries(binary)
        return [x for x in users if x.is_module or len(self._loading_libraries(x)) == 1] or users

    def _loading_libraries(self, binary: Binary) -> list[Binary]:
        return [user for user in self.loaded_by[binary] if user is binary or not user.executable]

    def groups(self, binds: Callable[[Binary], bool]) -> list[list[Binary]]:
        """Return the libraries in groups: each one that `binds` is with all that load it."""
        group_of = {binary: [binary] for binary in self.binaries}
        for binary in filter(binds, self.binaries):
            for user in self.loaded_by[binary]:
                large, small = sorted((group_of[binary], group_of[user]), key=len, reverse=True)
                if large is not small:
                    large += small
                    group_of.update(dict.fromkeys(small, large))
        return list({id(group): group for group in group_of.values()}.values())

    @cached_property
    def exported(self) -> Names:
        """Names that a library of the package both exports and, somewhere, imports."""
        imported = NO_NAMES.union(*(b.imports | b.optional_imports for b in self.binaries))
        return NO_NAMES.union(*(binary.exports & imported for binary in self.binaries))

    @cached_property
    def from_host(self) -> dict[Binary, Names]:
        """Each library's imports that only the host answers."""
        found = dict.fromkeys(self.binaries, NO_NAMES)
        for binary in self.binaries if self.catalog else ():
            assert self.catalog
            names = self.catalog.provided(binary.imports)
            names -= self._for_others(binary, names) if self.rules.two_level else NO_NAMES
            process = self.alone(binary, hosted=False)
            contested = names & self.exported
            found[binary] = names - contested | self._unanswered(process, binary, contested)
        return found

    @cached_property
    def users(self) -> frozenset[Binary]:
        """The libraries that use the host: they link it, or call it without linking it."""
        return frozenset(
            binary
            for binary in self.binaries
            if any(self.claims(d) and not self.sibling(binary, d) for d in binary.needed)
            or any(map(self._is_for_host, self.from_host[binary] - self.exported))
        )

    def _is_for_host(self, provided: str) -> bool:
        """A host has much that others have too, such as zlib."""
        assert self.catalog
        target = self.catalog.target
        return target.vocabulary.is_api(provided) or provided in target.sought

    def unlinked(self, binary: Binary) -> Names:
        """Return its imports that get nothing, but for those that are for a library outside."""
        names = binary.imports - self._for_others(binary, binary.imports)
        # A library that is only ever a dependency may lean on what its users load.
        roots = [binary] if binary.is_module or self.rules.two_level else self.roots(binary)
        missing = NO_NAMES.union(*(self._unanswered(self.alone(r), binary, names) for r in roots))
        # An ordinal cannot be checked, and holds only in the library that it was linked to.
        linked = self.alone(binary).dependencies[self.objects[binary]]
        ordinals = (name for name in missing if ORDINAL in name and name in binary.qualifiers)
        return missing.difference(
            name
            for name in ordinals
            if (found := linked.get(binary.qualifiers[name]))
            and self.rules.key(found.name) == binary.qualifiers[name]
        )

    def _unanswered(self, process: Process[SharedObject], binary: Binary, names: Names) -> Names:
        return self.providers(process, binary, names).get(None, NO_NAMES)

    def _for_others(self, binary: Binary, names: Names) -> Names:
        """Return those whose version or library ties them to something other than the host."""
        ties = {name: binary.qualifiers[name] for name in names.intersection(binary.qualifiers)}
        hosts = {SYMBOL_VERSION, *(name for x in self._host.values() for name in x.versions)}
        if self.rules.two_level:
            hosts = {d for d in binary.needed if self.claims(d) and not self.sibling(binary, d)}
        return frozenset(name for name, tie in ties.items() if tie not in hosts)

    def rpath_folder(self, binary: Binary, rpath: str) -> str | None:
        """Return the folder that an rpath reaches, relative to site-packages, if it is relative."""
        if binary.path is None or rpath.startswith("/"):
            return None
        # Deep enough that no run of ".." is cut short at the root.
        site = SITE * (rpath.count("..") + 1)
        folder = self.rules.expand(rpath, f"{site}/{binary.path}")
        return folder and posixpath.relpath(folder, site)


def _of_host(
    catalog: Catalog | None, objects: Mapping[Library, SharedObject], dependency: str
) -> SharedObject | None:
    """No method, or the layout would be part of a cycle, and outlive its use."""
    library = catalog.target.library_for(dependency) if catalog else None
    return objects[library] if library else None
