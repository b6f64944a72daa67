"""Any distribution as a host: a wheel, or one that is installed."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path

from tfrepair.facts.libraries import EXTENSION_MODULE, LIBRARY_NAME
from tfrepair.formats import HEAD, Data, identify, mapped
from tfrepair.hosts.sources import (
    PROTOBUF_HEADER,
    TEXT_BYTES,
    Source,
    declared_protobuf,
    extracted,
    fingerprint_of,
    stamp_of,
)
from tfrepair.model import Names, Platform
from tfrepair.packages.installed import Installed, described
from tfrepair.packages.package import File, PlainFile
from tfrepair.packages.preloads import may_preload, preloads_in
from tfrepair.packages.wheel.archive import Wheel, open_wheel
from tfrepair.support import limits
from tfrepair.support.errors import InputError, TargetError


class Distribution(Source):
    """Paths are relative to site-packages. Its `location` is its wheel, or its metadata folder."""

    def __init__(self, package: Wheel | Installed) -> None:
        self.package, self.location = package, package.path.absolute()

    @cached_property
    def _files(self) -> Mapping[str, File]:
        package = self.package
        if isinstance(package, Installed):
            names = (name for name in package.files() if not name.startswith("/"))
            return {name: PlainFile(name, package.site / name) for name in names}
        paths = ((_installed_path(package, name), file) for name, file in package.members.items())
        return {path: file for path, file in paths if path}

    def file(self, path: str) -> File | None:
        found = self._files.get(path)
        return None if isinstance(found, PlainFile) and not found.path.is_file() else found

    @cached_property
    def _platforms(self) -> dict[str, list[Platform]]:
        found = {}
        for path in sorted(filter(LIBRARY_NAME.search, self._files)):
            with suppress(InputError):  # nothing can link a file that is no library
                found[path] = identify(self.head(path, HEAD) or b"", path)
        return found

    @cached_property
    def libraries(self) -> list[str]:
        return [path for path, platforms in self._platforms.items() if platforms]

    @property
    def platforms(self) -> list[Platform]:
        return sorted({platform for found in self._platforms.values() for platform in found})

    def libraries_for(self, platform: Platform) -> list[str]:
        return [path for path, platforms in self._platforms.items() if platform in platforms]

    def distribution(self) -> tuple[str, str]:
        return self.package.key, self.package.version or "unknown"

    def open(self, path: str) -> AbstractContextManager[Data]:
        file = self._files[path]
        return mapped(file.path) if isinstance(file, PlainFile) else extracted(file)

    def stamp(self) -> str:
        if isinstance(self.package, Installed):
            return stamp_of(self.package.site / path for path in self.libraries)
        return stamp_of([self.location])

    def fingerprint(self) -> str:
        if isinstance(self.package, Installed):
            return fingerprint_of(self.package.site, self.libraries)
        return repr([(e.filename, e.file_size, e.CRC) for e in self.package.entries])

    def protobuf_version(self) -> str | None:
        header = next((path for path in self._files if path.endswith(PROTOBUF_HEADER)), "")
        return declared_protobuf(self.head(header, TEXT_BYTES))

    def module_of(self, library: str) -> str:
        """Return what to import so that it loads this library as it usually does, or else ""."""
        folders = library.split("/")[:-1]
        around = ("/".join(folders[: depth + 1]) for depth in range(len(folders)))
        packages = [posixpath.dirname(p) for p in self._files if p.endswith("/__init__.py")]
        nearest = (*(folder for folder in around if folder in packages), *sorted(packages, key=len))
        names = (folder.split("/") for folder in nearest)
        return next((".".join(parts) for parts in names if all(map(str.isidentifier, parts))), "")

    def opened_globally(self, module: str) -> Names:
        """Return the libraries that importing this module plainly opens with RTLD_GLOBAL."""
        path = f"{module.replace('.', '/')}/__init__.py"
        text, found = self.head(path, limits.METADATA_BYTES) or b"", set[str]()
        for preload in preloads_in(path, text) if may_preload(text) else ():
            words = {posixpath.basename(text).partition(".")[0] for text in preload.texts}
            modules = {word for name in preload.modules for word in name.split(".")}
            for library in self.libraries if preload.certain and preload.at_top else ():
                if posixpath.basename(library).partition(".")[0] in words | modules:
                    found.add(library)
        return frozenset(found)


def _installed_path(wheel: Wheel, member: str) -> str | None:
    """Data lands in the environment's prefix, where packages such as tbb put their libraries."""
    top, _, rest = member.partition("/")
    if not (top.endswith(".data") and rest.startswith("data/")):
        return wheel.installed_path(member)
    depth = (
        2 if wheel.binary_format == "pe" else 3
    )  # Lib/site-packages, lib/python3.N/site-packages
    # Installers record the shortest path, and site-packages is itself in `lib`.
    return ("../" * depth + rest.removeprefix("data/")).replace("../../../lib/", "../../", 1)


def is_module(path: str) -> bool:
    """Return whether a library's name shows that Python imports it."""
    return path.endswith(".pyd") or bool(EXTENSION_MODULE.search(path))


def open_distribution(location: Path) -> Distribution:
    """Return the one in a wheel or a metadata folder. Raises TargetError if it cannot be read."""
    try:
        package = described(location) if location.is_dir() else open_wheel(location)
    except InputError as error:
        raise TargetError(f"{location}: {error}") from None
    if not package:
        raise TargetError(f"{location}: it names no distribution")
    return Distribution(package)
