"""An environment's TensorFlow, and the other packages in it that have native libraries."""

from __future__ import annotations

import csv
import posixpath
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from tfrepair import formats
from tfrepair.commands.common.tasks import Reading
from tfrepair.commands.common.workers import Workers
from tfrepair.formats.listing import Listing
from tfrepair.hosts.choose import installed_tensorflow
from tfrepair.hosts.interpreter import Interpreter, describe_interpreter
from tfrepair.hosts.requirement import Wanted, wanted_by
from tfrepair.hosts.sources import Source
from tfrepair.hosts.target import Target
from tfrepair.model import Binary
from tfrepair.support.errors import InputError, TargetError, describe
from tfrepair.support.progress import Progress


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    site: Path
    libraries: list[str]  # relative to `site`
    wanted: Wanted

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


@dataclass(frozen=True)
class Environment:
    interpreter: Interpreter
    source: Source
    target: Target

    @staticmethod
    def open(python: Path | None, progress: Progress) -> Environment:
        if python is None:
            # Installed as a tool, tfrepair has an environment that nobody wants examined.
            on_path = None if installed_tensorflow() else shutil.which("python")
            python = Path(on_path or sys.executable)
        interpreter = describe_interpreter(python)
        source = installed_tensorflow(interpreter.paths)
        if source is None:
            raise TargetError(f"{python} has no TensorFlow; name an environment with --python")
        try:
            if not (platforms := source.platforms()):
                raise InputError("it is for neither x86_64 nor 64-bit Arm")
            target = Target.load(source, platforms[0], "installed", progress)
        except InputError as error:
            raise TargetError(f"{source.location}: {error}") from None
        return Environment(interpreter, source, target)

    def packages(self) -> list[Package]:
        """Of two with one name, Python imports the first on its path."""
        found: dict[str, Package | None] = {}
        for distribution in metadata.distributions(path=self.interpreter.paths):
            # What has no readable metadata has no files to list either.
            with suppress(OSError, KeyError, UnicodeError, csv.Error):
                name = distribution.name
                if name and canonicalize_name(name) not in found:
                    found[canonicalize_name(name)] = self._package(name, distribution)
        return [package for _, package in sorted(found.items()) if package]

    def _package(self, name: str, distribution: metadata.Distribution) -> Package | None:
        rows = csv.reader((distribution.read_text("RECORD") or "").splitlines())
        files = (posixpath.normpath(row[0].replace("\\", "/")) for row in rows if row)
        libraries = [f for f in files if formats.LIBRARY_NAME.search(f) and not f.startswith("../")]
        if not libraries or f"tensorflow/{self.source.libraries[0]}" in libraries:
            return None
        requirements = []
        for line in distribution.requires or ():
            with suppress(InvalidRequirement):
                requirements.append(Requirement(line))
        wanted = wanted_by(requirements, self.target.platform, self.interpreter.version)
        site = Path(str(distribution.locate_file("")))
        return Package(name, distribution.version, site, libraries, wanted)

    def read(
        self, packages: Sequence[Package], workers: Workers
    ) -> Iterator[tuple[Package, list[Binary] | InputError]]:
        """The next package is read while the caller works on this one."""

        def start(package: Package) -> Iterator[list[Listing]]:
            return workers.start(
                [(n, partial(read_file, package.site, n, self.target)) for n in package.libraries]
            )

        started = map(start, packages)
        current = next(started, None)
        for package in packages:
            results, current = current or iter(()), next(started, None)
            try:
                yield package, [listing.binary() for listings in results for listing in listings]
            except InputError as error:
                yield package, error


def read_file(site: Path, name: str, target: Target) -> list[Listing]:
    """Empty for a file that is gone, or that this TensorFlow's process could not load."""
    try:
        with formats.mapped(site / name) as data:
            try:
                head = bytes(data[: formats.HEAD])
                platforms = formats.identify(head, name, [target.platform.format])
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
            own = [platform for platform in platforms if platform == target.platform]
            return Reading(name, name, own, [target], ()).read(data)
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InputError(describe(error)) from None
