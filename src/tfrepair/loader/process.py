"""`bind`: where every dependency and reference goes, for a sequence of loads.

It reads nothing from the machine. The files are an input, and each system's rules are another.
"""

from __future__ import annotations

import posixpath
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from tfrepair.model.linkage import IMPORT, LOOKED_UP, Linkage, Rows, hash_version

NOWHERE = -1


@dataclass(frozen=True, eq=False)
class SharedObject:
    """A file that the loader can map."""

    path: str  # absolute
    linkage: Linkage

    @cached_property
    def file_name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def name(self) -> str:
        """The name that a library which links it has for it."""
        return self.linkage.soname or self.file_name


L = TypeVar("L", bound=SharedObject)


@dataclass(frozen=True)
class Load(Generic[L]):
    """One call of dlopen, or the start of a program."""

    library: L
    is_global: bool = False


class Files(Protocol[L]):
    """What the loader can find."""

    @property
    def library_path(self) -> Sequence[str]:
        """The folders of LD_LIBRARY_PATH."""

    def at(self, path: str) -> L | None:
        """Return the library in this file. One file has one, by whichever path it is reached."""

    def elsewhere(self, user: L, name: str) -> L | None:
        """Return a dependency that no search path leads to: the system's, or one opened earlier."""


class Bindings(NamedTuple):
    """The definition that each of some references gets."""

    providers: Rows  # an index into `Process.libraries`, or NOWHERE
    rows: Rows  # among that library's symbols


class Rules(ABC):
    """One system's loader: how it finds files and symbols, and which edits it honours."""

    origin: str | None = None  # how an rpath names the library's own folder, if there are rpaths
    searches = True  # whether one library's definition can take the place of another's
    two_level = False  # whether an import names the library that provides it
    # Whether dependencies stand in a list of their own, and are not just what the imports name.
    lists_dependencies = True
    marks_inline = True  # whether an export table tells an inline function from any other
    hides = True  # whether a symbol can be taken out of the exports and keep its name
    protects = True  # whether a library can be bound to a symbol that it goes on exporting
    has_filters = False  # whether DT_FILTER loads a library
    has_resolvers = False  # whether dlsym runs an STT_GNU_IFUNC symbol's resolver

    @abstractmethod
    def is_system(self, dependency: str) -> bool:
        """Return whether this is the C or C++ runtime, or another part of the base system."""

    @abstractmethod
    def search_path(
        self, name: str, users: Sequence[SharedObject], library_path: Sequence[str]
    ) -> Iterable[str]:
        """Return the files to try for a dependency, in order.

        `users` are the library that needs it, the one that loaded that, and so on to the program.
        """

    @abstractmethod
    def look_up(self, process: Process[L], user: L, rows: Rows) -> Bindings:
        """Return the definitions that a search finds for these symbols of a library."""

    def loaded_name(self, dependency: str) -> str | None:
        """Return the name by which a loaded library satisfies this dependency, if one can."""
        return dependency

    def answers_to(self, library: SharedObject) -> str | None:
        """Return the `loaded_name` that a library has by itself, however it was found."""
        return library.linkage.soname

    def key(self, dependency: str) -> str:
        """Return the part of a dependency that identifies a file."""
        return dependency.rpartition("/")[2]

    def expand(self, path: str, user: str) -> str | None:
        """Return the absolute form of an rpath or dependency that the file at `user` has."""
        return _expanded(self.origin, path, user)


@lru_cache(maxsize=1 << 12)  # each library of a package is bound in many processes
def _expanded(origin: str | None, path: str, user: str) -> str | None:
    head, slash, rest = path.partition("/")
    if origin and head.replace("{", "").replace("}", "") == origin:
        path = posixpath.dirname(user) + slash + rest
    return posixpath.normpath(path) if path.startswith("/") else None


class Process(Generic[L]):
    """The libraries of one process, in the order of loading. Symbols are bound at once."""

    def __init__(self, rules: Rules, files: Files[L]) -> None:
        self.rules, self.files = rules, files
        self.libraries: list[L] = []
        self.numbers: dict[L, int] = {}
        self.dependencies: dict[L, dict[str, L | None]] = {}  # by name, with any filters
        self.names: dict[str, L] = {}  # that a later dependency is matched with
        self.globals: list[L] = []
        self.load_of: dict[L, Load[L]] = {}  # the one that first brought it in
        self.relocated: list[L] = []  # in the order in which their references were bound
        self._users: dict[L, tuple[L, ...]] = {}
        self._scopes: dict[L, tuple[L, ...]] = {}
        self._search_lists: dict[L, list[L]] = {}

    def scope(self, library: L) -> tuple[L, ...]:
        """Return the global scope as the library found it, and then the scope of its load."""
        return self._scopes[library]

    def users(self, library: L) -> tuple[L, ...]:
        """Return a library, the one that first needed it, and so on to the program."""
        return self._users[library]

    def search_list(self, root: L) -> list[L]:
        """Return a loaded library and all that it depends on, breadth first."""
        if root not in self._search_lists:
            order: list[L] = []
            queue, seen = deque([root]), {root}
            while queue:
                self._visit(queue.popleft(), order, queue, seen)
            self._search_lists[root] = order
        return self._search_lists[root]

    def _visit(self, library: L, order: list[L], queue: deque[L], seen: set[L]) -> None:
        """A filter's target takes its place in the order (_dl_map_object_deps in dl-deps.c)."""
        filters = library.linkage.filters
        for name, found in self._dependencies_of(library).items():
            if filters and found and name in filters and (found not in seen or found in queue):
                if found in seen:
                    queue.remove(found)
                seen.add(found)
                self._visit(found, order, queue, seen)
            elif found and found not in seen:
                seen.add(found)
                queue.append(found)
        order.append(library)

    def resolve(self, user: L, rows: Rows) -> Bindings:
        """Return the definition that each of these symbols of a library is bound to."""
        providers, found = np.full(len(rows), self.numbers[user], np.intp), rows.copy()
        searched = np.flatnonzero(user.linkage.has(rows, LOOKED_UP | IMPORT))
        providers[searched], found[searched] = self.rules.look_up(self, user, rows[searched])
        return Bindings(providers, found)

    def library(self, number: int) -> L | None:
        return None if number == NOWHERE else self.libraries[number]

    def by_provider(self, user: L, rows: Rows) -> Iterator[tuple[L | None, Rows, Rows]]:
        """Yield each library that answers some of these symbols, with the rows on both sides."""
        providers, found = self.resolve(user, rows)
        for number in sorted(set(providers.tolist())):
            yield self.library(number), rows[providers == number], found[providers == number]

    def _load(self, load: Load[L]) -> None:
        first = len(self.libraries)
        self._map(load.library, None)
        if len(self.libraries) == first and not load.is_global:
            return
        order = self.search_list(load.library)
        scope, new = tuple(dict.fromkeys([*self.globals, *order])), self.libraries[first:]
        self._scopes.update(dict.fromkeys(new, scope))
        self.load_of.update(dict.fromkeys(new, load))
        self.relocated += reversed(new)
        if load.is_global:
            self.globals = list(scope)

    def _map(self, library: L, user: L | None) -> None:
        if library not in self.numbers:
            self.numbers[library] = len(self.libraries)
            self.libraries.append(library)
            program = [x for x in self.libraries[:1] if x.linkage.executable and x is not library]
            self._users[library] = (library, *(self._users[user] if user else program))
            if name := self.rules.answers_to(library):
                self.names.setdefault(name, library)

    def _dependencies_of(self, user: L) -> dict[str, L | None]:
        if user not in self.dependencies:
            filters = user.linkage.filters if self.rules.has_filters else ()
            wanted = (*user.linkage.needed, *filters)
            self.dependencies[user] = {name: self._find(user, name) for name in wanted}
        return self.dependencies[user]

    def _find(self, user: L, dependency: str) -> L | None:
        name = self.rules.loaded_name(dependency)
        if name in self.names:
            return self.names[name]
        paths = self.rules.search_path(dependency, self._users[user], self.files.library_path)
        found = next(filter(None, map(self.files.at, paths)), None)
        if found := found or self.files.elsewhere(user, dependency):
            self._map(found, user)
            if name:
                self.names[name] = found
        return found


def bind(rules: Rules, files: Files[L], loads: Iterable[Load[L]]) -> Process[L]:
    """Return the process that these loads make. A program comes first, and is global."""
    process = Process(rules, files)
    for load in loads:
        process._load(load)
    return process


def first_in(
    process: Process[L], scope: Iterable[L], user: L, rows: Rows, *, versioned: bool = False
) -> Bindings:
    """Return the first definition in `scope` of each of these symbols of a library."""
    providers, found = np.full(len(rows), NOWHERE, np.intp), np.zeros(len(rows), np.intp)
    pending = np.arange(len(rows))
    hashes, versions = user.linkage.hashes[rows], user.linkage.versions[rows]
    for library in scope:
        if not len(pending):
            break
        hits, theirs = library.linkage.definitions(hashes, versions if versioned else None)
        if len(hits):
            providers[pending[hits]], found[pending[hits]] = process.numbers[library], theirs
            rest = np.ones(len(pending), bool)
            rest[hits] = False
            pending, hashes, versions = pending[rest], hashes[rest], versions[rest]
    return Bindings(providers, found)


def in_named_library(process: Process[L], user: L, rows: Rows) -> Bindings:
    """Return the definitions of those of these symbols that name a dependency of the library."""
    found = first_in(process, (), user, rows)
    for name, library in process.dependencies[user].items():
        named = np.flatnonzero(user.linkage.versions[rows] == hash_version(name))
        if library:
            found.providers[named], found.rows[named] = first_in(
                process, [library], user, rows[named]
            )
    return found


def flags_of(process: Process[L], bindings: Bindings) -> Rows:
    """Return the flags of each definition; none where there is no definition."""
    flags = np.zeros(len(bindings.rows), np.intp)
    for number in set(bindings.providers.tolist()) - {NOWHERE}:
        chosen = bindings.providers == number
        flags[chosen] = process.libraries[number].linkage.flags[bindings.rows[chosen]]
    return flags
