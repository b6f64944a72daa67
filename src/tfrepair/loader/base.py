"""What all loaders have in common: a wheel's dependency graph."""

from __future__ import annotations

import posixpath
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from tfrepair.facts.libraries import BUNDLED_HASH
from tfrepair.facts.tensorflow import library_role
from tfrepair.hosts.catalog import Catalog
from tfrepair.hosts.index import Library
from tfrepair.model import NO_NAMES, Binary, Copy, Names, Severity
from tfrepair.symbols.components import is_tensorflow_api


@dataclass(frozen=True)
class Scope:
    """What loading one library brings in, in the order of the loader's search."""

    siblings: tuple[Binary, ...]  # itself first
    tensorflow: frozenset[Library]
    foreign: tuple[str, ...]  # neither the wheel's, nor TensorFlow's, nor the base system's
    order: tuple[Binary | str, ...]  # the siblings, among the TensorFlow and foreign dependencies


class Mixing(Enum):
    """How the loader comes to mix two copies."""

    CAPTURED = auto()  # a global TensorFlow answers the library's references
    CAPTURING = auto()  # the library is loaded first, and answers TensorFlow's
    MERGED = auto()  # weak definitions are one across the process


@dataclass(frozen=True)
class Exposure:
    """Names by which a library's copy and TensorFlow's can stand in for each other."""

    names: Names
    severity: Severity
    mixing: Mixing
    evidence: tuple[str, ...] = ()


class Loader(ABC):
    """One system's lookup rules, applied to one wheel's libraries beside one TensorFlow."""

    origin: str | None = None  # how an rpath names the library's own folder, if there are rpaths
    # Whether a name can be looked up across libraries, so that one definition replaces another.
    searches = True
    two_level = False  # whether an import names the library that provides it
    # Whether dependencies stand in a list of their own, and are not just what the imports name.
    lists_dependencies = True
    marks_inline = True  # whether an export table tells an inline function from any other
    name_is_file = True  # whether a dependency must be the name of a file, and cannot be its path
    hides = True  # whether a symbol can be taken out of the exports and keep its name
    protects = True  # whether a library can be bound to a symbol that it goes on exporting
    protecting_isolates = False  # whether libraries loaded later then leave that symbol alone
    has_resolvers = False  # whether dlsym runs an STT_GNU_IFUNC symbol's resolver

    def __init__(self, binaries: Sequence[Binary], catalog: Catalog) -> None:
        self.binaries = binaries
        self.catalog = catalog
        self.target = catalog.target
        self._by_name: dict[str, list[Binary]] = defaultdict(list)
        for binary in binaries:
            for name in {self.key(binary.file_name), self.key(binary.name or binary.file_name)}:
                self._by_name[name].append(binary)
        self._direct = {b: [self.sibling(b, name) for name in b.needed] for b in binaries}
        self.scopes = {binary: self._scope(binary) for binary in binaries}

    @abstractmethod
    def is_system(self, dependency: str) -> bool:
        """Return whether this is the C or C++ runtime, or another part of the base system."""

    @abstractmethod
    def exposure(self, binary: Binary, names: Names, copy: Copy | None) -> Exposure | None:
        """Return how TensorFlow's definitions of `names` can mix with the wheel's, if they can."""

    @abstractmethod
    def unlinked(self, binary: Binary) -> Names:
        """Return its imports that nothing it is known to load provides."""

    def key(self, dependency: str) -> str:
        """Return the part of a dependency that identifies a file."""
        return dependency.rpartition("/")[2]

    def dependency_on(self, library: Library) -> str:
        """Return the name by which a library of the wheel should link one of TensorFlow's."""
        return library.name

    def is_open(self, binary: Binary, copy: Copy) -> bool:
        """Return whether a lookup from outside can end in this copy."""
        return copy.is_exported

    def public_name(self, binary: Binary) -> str | None:
        """Return the name by which it and another package's library can pass for each other."""
        return None

    def private_name(self, name: str, digits: str) -> str:
        """Return a name for a library that has these eight digits in it."""
        stem, dot, rest = BUNDLED_HASH.sub("", self.key(name)).partition(".")
        return f"{stem}-{digits}{dot}{rest}"

    def dependency_by(self, user: Binary, dependency: str, library: Binary, name: str) -> str:
        """Return what a dependency of `user` must become once `library` has this new name."""
        return posixpath.join(posixpath.dirname(dependency), name)

    def must_rename(self, binary: Binary, names: Names) -> Names:
        """Return those of these exports that hiding would not isolate."""
        return NO_NAMES

    def merged(self, binary: Binary) -> Names:
        """Return its exports that become one with those of any library loaded with it."""
        return NO_NAMES

    def bound_elsewhere(self, binary: Binary) -> dict[str, str]:
        """Return its imports that name a library outside the wheel, with that library."""
        named = binary.needed if self.two_level else ()
        outside = {name for name in named if not self.sibling(binary, name)}
        return {name: source for name, source in binary.qualifiers.items() if source in outside}

    def finds_unlinked(self, binary: Binary, library: Library, names: Names) -> bool:
        """Return whether these imports find `library` unlinked, once TensorFlow is imported."""
        return self.target.loads_globally

    def reaches(self, binary: Binary, dependency: str) -> bool:
        """Return whether this dependency is a path straight to TensorFlow's installed library."""
        return False

    def ordinal_importers(self, binary: Binary) -> list[Binary]:
        """Return the siblings that import from it by number, and not by name."""
        return []

    def rpath_folder(self, binary: Binary, rpath: str) -> str | None:
        """Return the folder that an rpath reaches, relative to site-packages, if it is relative."""
        head, _, rest = rpath.replace("{", "").replace("}", "").partition("/")
        if binary.path is None or head != self.origin:
            return None
        return posixpath.normpath(posixpath.join(posixpath.dirname(binary.path), rest.lstrip("/")))

    def sibling(self, binary: Binary, dependency: str) -> Binary | None:
        """Return the wheel's library that satisfies this dependency, if there is one.

        A library that is loaded already satisfies a dependency too, so no rpath is required.
        """
        candidates = self._by_name.get(self.key(dependency), [])
        if len(candidates) > 1:
            folders = [self.rpath_folder(binary, rpath) for rpath in binary.rpaths]
            folders.append(posixpath.dirname(binary.path or "/") or ".")
            by_folder = {posixpath.dirname(c.path) or ".": c for c in candidates if c.path}
            candidates = [by_folder[f] for f in folders if f in by_folder] or candidates
        return next(iter(candidates), None)

    def _scope(self, root: Binary) -> Scope:
        order, seen = [root], {root}
        linked: set[Library] = set()
        foreign: dict[str, None] = {}
        searched: list[Binary | str] = [root]
        for binary in order:
            for dependency, sibling in zip(binary.needed, self._direct[binary], strict=True):
                if sibling:
                    if sibling not in seen:
                        seen.add(sibling)
                        order.append(sibling)
                        searched.append(sibling)
                elif library_role(dependency):
                    linked.update(self.loaded_with(dependency))
                    searched.append(dependency)
                elif not self.is_system(dependency):
                    foreign[dependency] = None
                    searched.append(dependency)
        return Scope(tuple(order), frozenset(linked), tuple(foreign), tuple(searched))

    def loaded_with(self, dependency: str) -> list[Library]:
        """Return TensorFlow's libraries that a dependency loads: its own, and those before it."""
        library, libraries = self.target.library_for(dependency), self.target.index.libraries
        return libraries[: libraries.index(library) + 1] if library else []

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
            binary: [user for user in users if binary in self._direct[user]]
            for binary, users in self.loaded_by.items()
        }

    @cached_property
    def exported(self) -> Names:
        """Names that a library of the wheel both exports and, somewhere, imports."""
        imported = NO_NAMES.union(*(b.imports | b.optional_imports for b in self.binaries))
        return NO_NAMES.union(*(binary.exports & imported for binary in self.binaries))

    def outside(self, binary: Binary, root: Binary | None = None) -> Names:
        """Return its imports that the wheel does not provide when it is loaded for `root`."""
        names = binary.imports
        for sibling in self.scopes[root or binary].siblings:
            if names.isdisjoint(self.exported):
                break
            names = names - (names & sibling.exports)
        return names

    @cached_property
    def from_tensorflow(self) -> dict[Binary, Names]:
        """Each library's imports that only TensorFlow answers."""
        return {binary: self.catalog.provided(self.outside(binary)) for binary in self.binaries}

    @cached_property
    def users(self) -> frozenset[Binary]:
        """The libraries that use TensorFlow: they link it, or call it without linking it."""
        return frozenset(
            binary
            for binary in self.binaries
            if any(library_role(d) and not self.sibling(binary, d) for d in binary.needed)
            or any(map(is_tensorflow_api, self.from_tensorflow[binary] - self.exported))
        )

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
