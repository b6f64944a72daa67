"""The loads that one process was seen to make, in place of those that were read from source."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from tfrepair.loader.global_loads import GlobalLoad
from tfrepair.loader.installation import PYTHON, Installation, Library
from tfrepair.loader.loads import Loads
from tfrepair.loader.process import Load, Process
from tfrepair.model.run import Image
from tfrepair.packages.installed import Installed
from tfrepair.support.words import THE_PROGRAM

PROGRAM = Installed(THE_PROGRAM, "", Path("/"))


class Paths:
    """The libraries of an installation by their real paths, which is how a run names them."""

    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        own = (library for libraries in installation.of.values() for library in libraries)
        self._known = {os.path.realpath(x.path): x for x in (*own, *installation.python_modules)}

    def __call__(self, path: str | None) -> Library | None:
        if not path:
            return None
        return self._known.get(path) or self._installation.at(path)


class ObservedLoads(Loads):
    """Every load is plain. One that failed counts too, after the others."""

    def __init__(self, installation: Installation, image: Image) -> None:
        self.installation, self.image, self.at = installation, image, Paths(installation)
        self.start = installation.bind(())
        self.in_focus = list(filter(None, map(self.at, [*image.stack, image.initialising])))
        self.sequence = list(self._observed())
        self.of = {package: [] for package in (*installation.packages, PYTHON, PROGRAM)}
        for package, load in self.sequence:
            self.of[package].append(load)
        self.roots = {p: [load.library for load in own] for p, own in self.of.items()}
        self.alone = {p: installation.bind(own) for p, own in self.of.items() if own}
        self.globals = [
            GlobalLoad(package, roots, "the watched run", lambda: True)
            for package, own in self.of.items()
            if (roots := [load.library for load in own if load.is_global])
        ]

    def _observed(self) -> Iterator[tuple[Installed, Load[Library]]]:
        """A library of the system's counts for the package that opened it."""
        image, owners = self.image, dict[Library | None, Installed]()
        opened = [(each.path, each.opener, each.is_global) for each in image.openings]
        failed = [(each.path or "", each.opener, False) for each in image.failures]
        preloaded = [(path, "", True) for path in self._preloaded()]
        for path, opener, is_global in dict.fromkeys([*preloaded, *opened, *failed]):
            if library := self.at(path):
                package = library.package
                if not package.is_package and package is not PYTHON:
                    package = self._owner(opener, owners)
                owners[library] = package
                yield package, Load(library, is_global)

    def _preloaded(self) -> Iterator[str]:
        """What the program started with, and its Python does not need."""
        first = self.image.openings[0].path if self.image.openings else None
        for path in self.image.loaded if self.installation.python else ():
            if path == first:
                break
            if self.at(path) not in self.start.numbers:
                yield path

    def _owner(self, path: str, owners: dict[Library | None, Installed]) -> Installed:
        for _ in self.image.loaded:
            library = self.at(path)
            if library and library.package.is_package:
                return library.package
            if library in owners or path not in self.image.loaded:
                break
            path = self.image.loaded[path]
        package = owners.get(self.at(path), PROGRAM)
        return PROGRAM if package is PYTHON else package

    def is_plain(self, package: Installed, library: Library) -> bool:
        return True

    @cached_property
    def process(self) -> Process[Library]:
        """The model's account of the whole run."""
        return self.installation.bind(load for _, load in self.sequence)

    @cached_property
    def loaded(self) -> list[Library]:
        """What the loader did load, in its order."""
        return list(filter(None, map(self.at, self.image.loaded)))

    @cached_property
    def touched(self) -> set[Library]:
        """Those, and all that a failed load would have brought in."""
        roots = filter(None, (self.at(each.path) for each in self.image.failures))
        return {*self.loaded, *(x for root in roots for x in self.process.search_list(root))}

    @cached_property
    def taken_from(self) -> dict[Library, dict[Library, list[str]]]:
        """The loader's own record: by provider and then by user, the symbols that it bound."""
        found: dict[Library, dict[Library, list[str]]] = {}
        image: Image | None = self.image
        while image:
            for (user_path, provider_path), names in image.bindings.items():
                if (user := self.at(user_path)) and (provider := self.at(provider_path)):
                    found.setdefault(provider, {}).setdefault(user, []).extend(names)
            image = image.parent
        return found
