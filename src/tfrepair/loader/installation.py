"""Every library that one Python could load, as the files that the model of the loader searches."""

from __future__ import annotations

import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from tfrepair.facts.interfaces import MUSL, PYTHON_LINKS
from tfrepair.formats.elf.contents import Contents
from tfrepair.formats.elf.linkage import LibraryFile, read_library_file
from tfrepair.loader import rules_for
from tfrepair.loader.process import Load, Process, SharedObject, bind
from tfrepair.loader.system import library_path, system_files
from tfrepair.model.linkage import EXPORT
from tfrepair.packages.installed import Installed
from tfrepair.packages.interpreter import Interpreter
from tfrepair.support.errors import InputError
from tfrepair.support.patterns import regex

SYSTEM = Installed("the system", "", Path("/"))
PYTHON = Installed("Python", "", Path("/"))
_PYTHON_TAG = regex(r"\.cpython-(\d+)")
_OWN_MODULES = {name for name in sys.stdlib_module_names if name.startswith("_")}
_STANDARD_MODULES = 15  # CPython builds over 30 of those, and a package has a namesake or two


@dataclass(frozen=True, eq=False)
class Library(SharedObject):
    package: Installed
    member: str  # the whole path, for the system's and Python's
    file: LibraryFile

    @staticmethod
    def of(package: Installed, member: str, file: LibraryFile) -> Library:
        return Library(package.place_of(member), file.linkage, package, member, file)

    @cached_property
    def is_module(self) -> bool:
        entry = f"PyInit_{self.file_name.partition('.')[0]}"
        return bool(len(self.linkage.named([entry], EXPORT)))

    @property
    def contents(self) -> Contents:
        return _opened(self.file)

    def __str__(self) -> str:
        return f"{self.package}'s {self.file_name}"


@lru_cache(maxsize=64)  # each holds a file descriptor
def _opened(file: LibraryFile) -> Contents:
    return Contents(file.file)


class Installation:
    """Without an interpreter that can be asked, a process starts with the C library alone.

    `read` has files that belong to no package and were read ahead, by their real paths.
    """

    def __init__(
        self,
        packages: Sequence[Installed],
        arch: str,
        interpreter: Interpreter | None = None,
        read: Mapping[str, LibraryFile] | None = None,
    ) -> None:
        self.arch, self.interpreter = arch, interpreter
        self.rules = rules_for("elf", SYSTEM.libc)
        self.library_path: Sequence[str] = library_path()
        self._read = read or {}
        self._outside: dict[str, Library | None] = {}  # by real path
        self.of: dict[Installed, list[Library]] = {}
        self._install(packages)
        self.python = self._python()

    def _install(self, packages: Sequence[Installed]) -> None:
        version = ((self.interpreter and self.interpreter.version) or "").replace(".", "")
        self.packages = packages
        self.of = {p: self.of.get(p) or _loadable(p, version) for p in packages}
        self._by_path: dict[str, Library | None] = {}
        self._by_name: dict[str, list[Library]] = defaultdict(list)
        for package, own in self.of.items():
            self._by_path |= dict.fromkeys(map(package.place_of, package.gone))
            self._by_path |= {library.path: library for library in own}
            for link, member in package.links.items():
                self._by_path[package.place_of(link)] = self._by_path.get(package.place_of(member))
            asked = {name for library in own for name in library.linkage.needed}
            for library in own:
                for name in {library.linkage.soname, *asked.intersection([library.file_name])}:
                    self._by_name[name or ""].append(library)

    def replacing(self, old: Installed, new: Installed) -> Installation:
        """Return the installation as it would be with other files in one package."""
        changed = copy(self)
        changed._install([new if package is old else package for package in self.packages])
        return changed

    def without_library_path(self) -> Installation:
        bare = copy(self)
        bare.library_path = ()
        return bare

    def bind(self, loads: Iterable[Load[Library]], *, program: bool = True) -> Process[Library]:
        """Return what these loads make in this Python. Without `program`, it exports nothing."""
        start = [Load(self.python, program)] if self.python else self._c_library
        return bind(self.rules, self, [*start, *loads])

    @cached_property
    def _c_library(self) -> list[Load[Library]]:
        parts = map(self.in_system, (*PYTHON_LINKS, MUSL.format(arch=self.arch)))
        return [Load(part, True) for part in parts if part]

    def at(self, path: str) -> Library | None:
        if path not in self._by_path:
            self._by_path[path] = self._outside_at(path) if os.path.isfile(path) else None  # noqa: PTH113
        return self._by_path[path]

    def elsewhere(self, user: Library, name: str) -> Library | None:
        """A package opens its own library, or one of a requirement, before what needs it."""
        package = user.package
        namesakes = self.named(name) if package.is_package else []
        near = [library for library in namesakes if library.package is package]
        near = near or [x for x in namesakes if x.package.key in package.requires]
        if found := next(iter(near), None) or self.in_system(name):
            return found
        return min(namesakes, key=lambda x: not package.imports(x.package), default=None)

    def in_system(self, name: str) -> Library | None:
        """Return what the loader finds under this name in its cache or its own folders."""
        files = () if "/" in name else system_files(name, self.arch)
        return next(filter(None, (self.at(str(file)) for file in files)), None)

    def opened_by_name(self, name: str) -> Library | None:
        """Return what Python's own call of dlopen would find."""
        users = [self.python] if self.python else []
        paths = [f"{folder}/{name}" for folder in self.library_path] if "/" not in name else [name]
        tried = self.rules.search_path(name, users, self.library_path) if users else paths
        return next(filter(None, map(self.at, tried)), None) or self.in_system(name)

    def named(self, name: str) -> list[Library]:
        """Return the packages' libraries that answer to this name once they are loaded."""
        return self._by_name.get(name, [])

    def _outside_at(self, path: str, owner: Installed = SYSTEM) -> Library | None:
        real = os.path.realpath(path)
        if library := self._by_path.get(real):
            return library
        if real not in self._outside:
            self._outside[real] = None
            with suppress(InputError, OSError):
                file = self._read.get(real) or read_library_file(Path(real))
                if file and file.arch == self.arch:
                    self._outside[real] = Library.of(owner, real, file)
        return self._outside[real]

    def _python(self) -> Library | None:
        if not (self.interpreter and (version := self.interpreter.version)):
            return None
        # A version manager's `python` is a script, and the program lies beside its modules.
        others = (f"{folder}/../../../bin/python{version}" for folder in self._module_folders)
        found = (self._outside_at(p, PYTHON) for p in (str(self.interpreter.location), *others))
        return next(filter(None, found), None)

    @property
    def _module_folders(self) -> list[str]:
        paths = self.interpreter.paths if self.interpreter else []
        return [path for path in paths if path.endswith("lib-dynload")]

    @cached_property
    def python_modules(self) -> list[Library]:
        files = sorted(f for folder in self._module_folders for f in Path(folder).glob("*.so"))
        return list(filter(None, (self._outside_at(str(file), PYTHON) for file in files)))

    def required_by(self, package: Installed) -> set[Installed]:
        """Return the installed packages that it requires, directly or not."""
        by_key = {each.key: each for each in self.packages}
        order = [package]
        for each in order:
            order += [
                by_key[key] for key in each.requires & by_key.keys() if by_key[key] not in order
            ]
        return set(order[1:])


def _loadable(package: Installed, python: str) -> list[Library]:
    """A program has a process of its own, and a module for another Python is never imported.

    Nor is a folder with copies of Python's own modules, which a package ships to build programs.
    """
    places = (member.rpartition("/") for member in package.elf_files)
    standard = Counter(
        folder for folder, _, file in places if file.partition(".")[0] in _OWN_MODULES
    )
    return [
        Library.of(package, member, file)
        for member, file in package.elf_files.items()
        if not file.linkage.executable and standard[member.rpartition("/")[0]] < _STANDARD_MODULES
        if not (python and (tag := _PYTHON_TAG.search(member)) and tag[1] != python)
    ]
