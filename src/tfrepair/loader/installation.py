"""Every library that one Python could load, and the file that each dependency means."""

from __future__ import annotations

import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from tfrepair.formats.elf.contents import Contents
from tfrepair.formats.elf.linkage import IMPORT, WEAK, Linkage, Rows, read_linkage
from tfrepair.loader.search import SystemSearch, rpath_folders
from tfrepair.packages.installed import Package
from tfrepair.packages.interpreter import Interpreter
from tfrepair.support.errors import InputError

SYSTEM = Package("the system", "", Path("/"))
PYTHON = Package("Python", "", Path("/"))
_PYTHON_TAG = re.compile(r"\.cpython-(\d+)")
_OWN_MODULES = {name for name in sys.stdlib_module_names if name.startswith("_")}
_STANDARD_MODULES = 15  # CPython builds over 30 of those, and a package has a namesake or two


@dataclass(frozen=True, eq=False)
class Library:
    package: Package
    member: str  # the whole path, for the system's and Python's
    linkage: Linkage

    @cached_property
    def path(self) -> str:
        """Where it is installed."""
        return os.path.normpath(os.path.join(self.package.site, self.member))  # noqa: PTH118

    @cached_property
    def folders(self) -> list[str]:
        """Where its rpaths lead."""
        return rpath_folders(self.path, self.linkage.rpaths)

    @property
    def file_name(self) -> str:
        return self.member.rpartition("/")[2]

    @cached_property
    def name(self) -> str:
        """The name by which a dependency finds it once it is loaded."""
        return self.linkage.soname or self.file_name

    @cached_property
    def is_module(self) -> bool:
        return self.linkage.exported_row(f"PyInit_{self.file_name.partition('.')[0]}") is not None

    @property
    def contents(self) -> Contents:
        return _opened(self.linkage)

    def __str__(self) -> str:
        return f"{self.package}'s {self.file_name}"


@lru_cache(maxsize=64)  # each holds a file descriptor
def _opened(linkage: Linkage) -> Contents:
    return Contents(linkage.file)


class Installation:
    """Without an interpreter that can be asked, Python's own libraries are left out.

    With `merged`, the packages are taken to be in one folder, wherever their files are now.
    `read` has files that belong to no package and were read ahead, by their real paths.
    """

    def __init__(
        self,
        packages: Sequence[Package],
        arch: str,
        interpreter: Interpreter | None = None,
        *,
        merged: bool = False,
        read: Mapping[str, Linkage] | None = None,
    ) -> None:
        self.packages, self.arch, self.interpreter = packages, arch, interpreter
        self._merged = merged
        self._read = read or {}
        self._outside: dict[str, Library | None] = {}
        self._found: dict[str, Library | None] = {}
        self._links: dict[Library, dict[str, Library | None]] = {}
        self._meanings: dict[tuple[Package, str, tuple[str, ...]], dict[str, Library | None]] = {}
        self._scopes: dict[Library, list[Library]] = {}
        version = (interpreter and interpreter.version) or ""
        self.of = {package: _loadable(package, version.replace(".", "")) for package in packages}
        self._by_path = {library.path: library for own in self.of.values() for library in own}
        for package in packages:
            for link, member in package.links.items():
                if library := self._by_path.get(os.path.normpath(package.site / member)):
                    self._by_path[os.path.normpath(package.site / link)] = library
        self._by_name: dict[str, list[Library]] = defaultdict(list)
        for path, library in self._by_path.items():
            for name in {library.name, path.rpartition("/")[2]}:
                self._by_name[name].append(library)
        self._by_member = {
            os.path.relpath(path, library.package.site): library
            for path, library in (self._by_path.items() if merged else ())
        }
        self.python = self._python()
        inherited = (
            rpath_folders(self.python.path, self.python.linkage.rpaths) if self.python else []
        )
        self.search = SystemSearch(arch, inherited)

    def replacing(self, old: Package, new: Package) -> Installation:
        """Return the installation as it would be with other files in one package."""
        packages = [new if package is old else package for package in self.packages]
        changed = Installation(
            packages, self.arch, self.interpreter, merged=self._merged, read=self._read
        )
        changed._outside = self._outside | changed._outside
        return changed

    def _python(self) -> Library | None:
        if not (self.interpreter and self.interpreter.version):
            return None
        # A version manager's `python` is a script, and the program lies beside its modules.
        others = [
            f"{f}/../../../bin/python{self.interpreter.version}" for f in self._module_folders
        ]
        found = (
            self.outside(Path(path), PYTHON) for path in (str(self.interpreter.location), *others)
        )
        return next(filter(None, found), None)

    @property
    def _module_folders(self) -> list[str]:
        paths = self.interpreter.paths if self.interpreter else []
        return [path for path in paths if path.endswith("lib-dynload")]

    def outside(self, file: Path, owner: Package = SYSTEM) -> Library | None:
        """Return the library in a file, which need be no package's; None if it cannot be loaded."""
        if library := self._by_path.get(os.path.normpath(file)):
            return library
        path = os.path.realpath(file)
        if path not in self._outside:
            self._outside[path] = None
            with suppress(InputError, OSError):
                linkage = self._read.get(path) or read_linkage(Path(path))
                if linkage and linkage.arch == self.arch:
                    self._outside[path] = Library(owner, path, linkage)
        return self._by_path.get(path) or self._outside[path]

    def in_system(self, name: str) -> Library | None:
        """Return what the loader's own search finds under this name."""
        if name not in self._found:
            self._found[name] = next(
                filter(None, map(self.outside, self.search.candidates(name))), None
            )
        return self._found[name]

    def named(self, name: str) -> list[Library]:
        """Return the packages' libraries that have this soname or file name."""
        return self._by_name.get(name, [])

    def links(self, library: Library) -> dict[str, Library | None]:
        """Return what each dependency means when the library's package is imported alone."""
        if library not in self._links:
            # Libraries in one folder mostly have the same rpaths, and need the same names.
            folder = library.path.rpartition("/")[0]
            known = self._meanings.setdefault((library.package, folder, library.linkage.rpaths), {})
            for name in (name for name in library.linkage.needed if name not in known):
                known[name] = self.by_rpath(library, name) or self._search(library.package, name)
            self._links[library] = {name: known[name] for name in library.linkage.needed}
        return self._links[library]

    def by_rpath(self, user: Library, name: str) -> Library | None:
        """Return the dependency if the user finds it by itself, whatever is loaded already."""
        paths = (
            rpath_folders(user.path, [name])
            if "/" in name
            else [f"{f}/{name}" for f in user.folders]
        )
        return next(filter(None, (self._at(path, user.package) for path in paths)), None)

    def _at(self, path: str, user: Package) -> Library | None:
        if self._merged and user.info and Path(path).is_relative_to(user.site):
            return self._by_member.get(os.path.relpath(path, user.site))
        if library := self._by_path.get(path):
            return library
        return self.outside(Path(path)) if os.path.isfile(path) else None  # noqa: PTH113

    def _search(self, package: Package, name: str) -> Library | None:
        if package.info is None:
            return self.in_system(name)
        # A package loads these itself, or an rpath of the library that loads this one finds them.
        namesakes = self.named(name)
        near = [library for library in namesakes if library.package is package]
        if namesakes and not near:
            near = [library for library in namesakes if library.package.key in package.requires]
        return next(iter(near), None) or self.in_system(name) or next(iter(namesakes), None)

    def scope(self, root: Library) -> list[Library]:
        """Return what opening a library loads, in the order of the search: breadth first."""
        if root not in self._scopes:
            order, names = [root], {root.name}
            for library in order:
                for found in self.links(library).values():
                    if found and found.name not in names:
                        names.add(found.name)
                        order.append(found)
            self._scopes[root] = order
        return self._scopes[root]

    def loaded_with(self, roots: Iterable[Library]) -> list[Library]:
        """Return these libraries and all that they depend on."""
        found = dict.fromkeys(roots)
        order = list(found)
        for library in order:
            new = [d for d in self.links(library).values() if d and d not in found]
            found.update(dict.fromkeys(new))
            order += new
        return list(found)

    @cached_property
    def loads(self) -> dict[Package, list[Library]]:
        """For each package and for Python, the libraries that using it can load."""
        modules = (file for folder in self._module_folders for file in Path(folder).glob("*.so"))
        own = [self.python, *(self.outside(file, PYTHON) for file in sorted(modules))]
        roots = {**self.of, PYTHON: list(filter(None, own))}
        return {package: self.loaded_with(libraries) for package, libraries in roots.items()}

    @cached_property
    def loaded_by(self) -> dict[Library, list[Package]]:
        """Every library that anything loads, with the packages that do."""
        users: dict[Library, list[Package]] = defaultdict(list)
        for package, libraries in self.loads.items():
            for library in libraries:
                users[library].append(package)
        return dict(users)

    @cached_property
    def dependents(self) -> dict[Library, list[Library]]:
        """For each library, those that link it directly."""
        users: dict[Library, list[Library]] = defaultdict(list)
        for library in self.loaded_by:
            for found in filter(None, self.links(library).values()):
                users[found].append(library)
        return users

    def above(self, library: Library) -> list[Library]:
        """Return the libraries that load this one, directly or not."""
        order, seen = [library], {library}
        for each in order:
            new = [user for user in self.dependents.get(each, ()) if user not in seen]
            seen.update(new)
            order += new
        return order[1:]

    def gives_way(self, library: Library, names: Container[str]) -> bool:
        """Return whether a loaded library of one of these names is taken in this one's place.

        That happens to a dependency. What is opened by its path is loaded, whatever its name.
        """
        return library.name in names and bool(self.dependents.get(library))

    def required_by(self, package: Package) -> set[Package]:
        """Return the installed packages that it requires, directly or not."""
        by_key = {each.key: each for each in self.packages}
        order = [package]
        for each in order:
            order += [
                by_key[key] for key in each.requires & by_key.keys() if by_key[key] not in order
            ]
        return set(order[1:])

    def are_linked(self, one: Package, other: Package) -> bool:
        """Return whether one package was built against the other, and so means to share with it."""
        return self.is_built_on(one, other) or self.is_built_on(other, one)

    def is_built_on(self, user: Package, base: Package) -> bool:
        return base in self._built_on.get(user, ())

    @cached_property
    def _built_on(self) -> dict[Package, set[Package]]:
        return {
            package: {library.package for library in libraries if library.package.info}
            for package, libraries in self.loads.items()
        }


def unresolved(library: Library, providers: Iterable[Library], rows: Rows | None = None) -> Rows:
    """Return the imports that none of these has: of `rows`, or of all that it cannot do without."""
    linkage = library.linkage
    rows = linkage.rows(IMPORT, WEAK) if rows is None else rows
    for provider in providers:
        if not len(rows):
            break
        found, _ = provider.linkage.exports.find(linkage.hashes[rows], linkage.versions[rows])
        rows = np.delete(rows, found)
    return rows


def _loadable(package: Package, python: str) -> list[Library]:
    """A program has a process of its own, and a module for another Python is never imported.

    Nor is a folder with copies of Python's own modules, which a package ships to build programs.
    """
    places = (member.rpartition("/") for member in package.linkages)
    standard = Counter(
        folder for folder, _, file in places if file.partition(".")[0] in _OWN_MODULES
    )
    return [
        Library(package, member, linkage)
        for member, linkage in package.linkages.items()
        if not linkage.executable and standard[member.rpartition("/")[0]] < _STANDARD_MODULES
        if not (python and (tag := _PYTHON_TAG.search(member)) and tag[1] != python)
    ]
