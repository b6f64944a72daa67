"""The system's graphics drivers, which no dependency names because they are opened at run time."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from tfrepair.facts.drivers import DISPATCHERS, MANIFEST_FOLDERS, Dispatcher
from tfrepair.loader.installation import Installation, Library
from tfrepair.loader.loads import Loads
from tfrepair.loader.process import Load
from tfrepair.loader.system import default_folders
from tfrepair.packages.installed import Installed


class Drivers:
    """The drivers that a package can open, if some package opens libraries globally."""

    def __init__(self, loads: Loads) -> None:
        self._loads = loads
        self._roots = driver_roots(loads.installation) if loads.globals else {}
        self.loads = [Load(root) for root in self._roots]
        self.process = loads.installation.bind(self.loads)
        self.libraries = self.process.libraries

    def user_of(self, library: Library, but: Installed) -> Installed | None:
        """Return a package that links an interface which leads there, or names one to open it."""
        loads, installation = self._loads, self._loads.installation
        roots = (root for root in self._roots if library in self.process.search_list(root))
        stems = tuple({each.stem for root in roots for each in self._roots[root]})
        packages = [package for package in installation.packages if package is not but]
        for package in packages:
            if any(each.name.startswith(stems) for each in loads.libraries_of(package)):
                return package
        files = [f"{stem.rstrip('.')}.so".encode() for stem in stems]
        for package in packages:
            openers = (x for x in installation.of[package] if x.file.opens_libraries)
            if any(each.contents.has_text(file) for each in openers for file in files):
                return package
        for package in packages:
            if any(file in text for _, text in package.sources() for file in files):
                return package
        return None


def driver_roots(installation: Installation) -> dict[Library, list[Dispatcher]]:
    """Return each driver, with the interfaces that lead to it."""
    folders = [Path(f) for f in (*installation.library_path, *default_folders(installation.arch))]
    found: dict[Library, list[Dispatcher]] = {}

    @cache
    def matching(pattern: str) -> list[Path]:
        return next(filter(None, (sorted(folder.glob(pattern)) for folder in folders)), [])

    for dispatcher in DISPATCHERS:
        files = (str(file) for pattern in dispatcher.drivers for file in matching(pattern))
        for driver in filter(None, map(installation.opened_by_name, (*files, *_named(dispatcher)))):
            found.setdefault(driver, []).append(dispatcher)
    return found


def _named(dispatcher: Dispatcher) -> Iterator[str]:
    """Yield the name or path of each driver that a manifest announces."""
    lists = (os.environ.get(variable, "").split(":") for variable in dispatcher.variables)
    chosen = [Path(path) for paths in lists for path in paths if path]
    usual = (f for top in MANIFEST_FOLDERS for g in dispatcher.manifests for f in Path(top).glob(g))
    for manifest in chosen or sorted(usual):
        with suppress(OSError, ValueError, LookupError, TypeError):
            text = manifest.read_text("utf-8").strip()
            name = (
                text if manifest.suffix == ".icd" else str(json.loads(text)["ICD"]["library_path"])
            )
            yield str(manifest.parent.absolute() / name) if "/" in name else name
