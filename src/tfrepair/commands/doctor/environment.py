"""An environment as `doctor` reads it: its Python, its packages and any TensorFlow."""

from __future__ import annotations

import platform
import shutil
import sys
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from tfrepair.commands.common.installed import read_packages
from tfrepair.commands.common.workers import Workers
from tfrepair.formats.elf.linkage import LibraryFile
from tfrepair.hosts.catalog import Catalog
from tfrepair.hosts.requirement import Wanted, wanted_by
from tfrepair.hosts.sources import Source, installed_tensorflow
from tfrepair.hosts.target import Target
from tfrepair.loader.drivers import driver_roots
from tfrepair.loader.installation import Installation
from tfrepair.loader.process import Load
from tfrepair.model import Platform
from tfrepair.packages.installed import Installed, find_packages, read_package
from tfrepair.packages.interpreter import Interpreter, describe_interpreter
from tfrepair.report.types import TensorFlowReport
from tfrepair.support.errors import InputError, TargetError
from tfrepair.support.progress import Progress


@dataclass
class Environment:
    interpreter: Interpreter
    source: Source | None  # its TensorFlow
    platform: Platform
    progress: Progress

    @staticmethod
    def open(python: Path | None, progress: Progress) -> Environment:
        if python is None:
            # Installed as a tool, tfrepair has an environment that nobody wants examined.
            on_path = None if installed_tensorflow() else shutil.which("python")
            python = Path(on_path or sys.executable)
        interpreter = describe_interpreter(python)
        if source := installed_tensorflow(interpreter.paths):
            try:
                if not (platforms := source.platforms):
                    raise InputError("it is for neither x86_64 nor 64-bit Arm")
                return Environment(interpreter, source, platforms[0], progress)
            except InputError as error:
                if sys.platform != "linux":
                    raise TargetError(f"{source.location}: {error}") from None
            # The other packages can still be compared, and this one is reported as unreadable.
            return Environment(interpreter, source, Platform("elf", platform.machine()), progress)
        if sys.platform != "linux":
            raise TargetError(
                f"{python} has no TensorFlow, and other packages are compared on Linux only;"
                " name an environment with --python"
            )
        if not (interpreter.version or find_packages(interpreter.paths)):
            raise TargetError(f"{python} holds no Python and no installed package")
        return Environment(interpreter, None, Platform("elf", platform.machine()), progress)

    @property
    def is_curable(self) -> bool:
        """Whether its packages can be repaired where they are."""
        return self.platform.format == "elf" and sys.platform != "win32"

    @cached_property
    def catalog(self) -> Catalog:
        """Of its TensorFlow, which is indexed only if some package needs that."""
        assert self.source
        try:
            return Catalog(Target.load(self.source, self.platform, "installed", self.progress))
        except InputError as error:
            raise TargetError(f"{self.source.location}: {error}") from None

    def tensorflow_report(self) -> TensorFlowReport | None:
        if not self.source:
            return None
        distribution, version = self.source.distribution()
        is_global = self.platform.format == "elf" and self.source.loads_globally()
        return {
            "distribution": distribution,
            "version": version,
            "platform": str(self.platform),
            "mode": "global" if is_global else "local",
            "location": str(self.source.location),
            "reason": "installed",
        }

    def wanted(self, package: Installed) -> Wanted:
        """Return the TensorFlow that a package requires."""
        return wanted_by(package.requirements, self.platform, self.interpreter.version)

    def read(self, workers: Workers) -> Installation:
        arch = self.platform.arch
        work = partial(_read_system, self.interpreter, arch)
        system = workers.start([("the system's libraries", work)])
        packages = read_packages(
            find_packages(self.interpreter.paths), self.platform, workers, self.progress
        )
        if self.source and not any(package.is_tensorflow for package in packages):
            packages.append(self._unlisted_tensorflow(self.source))
        return Installation(packages, arch, self.interpreter, read=next(system))

    def _unlisted_tensorflow(self, source: Source) -> Installed:
        """One that was built in place has no RECORD."""
        site = next(Path(p) for p in self.interpreter.paths if installed_tensorflow([p]))
        package = Installed(source.name, source.version, site, listed=tuple(source.members))
        return read_package(package, self.platform)


def _read_system(interpreter: Interpreter, arch: str) -> dict[str, LibraryFile]:
    """Return what Python's own modules and the graphics drivers load, whatever is installed."""
    bare = Installation([], arch, interpreter)
    process = bare.bind(map(Load, (*bare.python_modules, *driver_roots(bare))))
    return {library.member: library.file for library in process.libraries}
