"""The system's graphics drivers, which no dependency names because they are opened at run time."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from tfrepair.facts.drivers import DISPATCHERS, MANIFEST_FOLDERS, Dispatcher
from tfrepair.loader.installation import Installation, Library
from tfrepair.packages.installed import Package


def driver_libraries(installation: Installation) -> dict[Library, list[Dispatcher]]:
    """Return each library that a driver loads, with the interfaces that lead to it."""
    found: dict[Library, list[Dispatcher]] = {}
    matching = cache(installation.search.matching)
    for dispatcher in DISPATCHERS:
        files = [f for glob in dispatcher.drivers for f in matching(glob)]
        drivers = [
            *map(installation.outside, files),
            *map(installation.in_system, _named(dispatcher)),
        ]
        for library in installation.loaded_with(filter(None, drivers)):
            found.setdefault(library, []).append(dispatcher)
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


def driver_user(
    installation: Installation, dispatchers: list[Dispatcher], but: Package
) -> Package | None:
    """Return a package that links one of these interfaces, or names one to open it."""
    stems = tuple(dispatcher.stem for dispatcher in dispatchers)
    packages = [package for package in installation.packages if package is not but]
    for package in packages:
        if any(library.name.startswith(stems) for library in installation.loads[package]):
            return package
    files = [f"{stem.rstrip('.')}.so".encode() for stem in stems]
    for package in packages:
        openers = (x for x in installation.of[package] if x.linkage.opens_libraries)
        if any(library.contents.has_text(file) for library in openers for file in files):
            return package
    for package in packages:
        if any(file in text for _, text in package.sources() for file in files):
            return package
    return None
