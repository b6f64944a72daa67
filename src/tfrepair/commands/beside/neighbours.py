"""The packages that `--beside` names: wheels, requirements and environments."""

from __future__ import annotations

import glob
import sys
import threading
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import mode

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from tfrepair.commands.common.installed import read_packages
from tfrepair.commands.common.workers import Workers
from tfrepair.facts.profiles import TENSORFLOW, profile_of
from tfrepair.hosts.at_hand import Named
from tfrepair.hosts.download import wheels_for
from tfrepair.hosts.requirement import python_build
from tfrepair.hosts.target import Target
from tfrepair.hosts.transfer import download_with_progress
from tfrepair.model import Platform
from tfrepair.packages.installed import Installed, find_packages, read_package
from tfrepair.packages.interpreter import Interpreter, describe_interpreter
from tfrepair.packages.package import Package
from tfrepair.packages.unpacked import unpack
from tfrepair.packages.wheel.archive import Wheel, open_wheel
from tfrepair.support.errors import InputError, TargetError
from tfrepair.support.folders import new_folder
from tfrepair.support.programs import complaint
from tfrepair.support.progress import Progress


@dataclass
class Company:
    """What stands beside the wheels of one platform and Python."""

    home: Path  # where a wheel would be installed among them
    packages: list[Installed] = field(default_factory=list)
    wheels: list[Wheel] = field(default_factory=list)  # those that are not in an environment
    environments: list[Interpreter] = field(default_factory=list)
    named: set[str] = field(default_factory=set)  # the keys of those asked for by name or file
    release: set[str] = field(default_factory=set)  # and of the command's other wheels

    def interpreter(self, python: str | None) -> Interpreter | None:
        """Return that of an environment which a wheel for this Python could be installed in."""
        usable = (each for each in self.environments if each.version)
        return next((each for each in usable if python in (None, each.version)), None)


class Gatherer:
    """Each package is fetched and read once in a run."""

    def __init__(
        self, given: Sequence[Named], scratch: Path, workers: Workers, progress: Progress
    ) -> None:
        self._given, self._scratch = given, scratch
        self._workers, self._progress = workers, progress
        self._lock = threading.Lock()
        self._known: dict[Hashable, Company] = {}
        self._read: dict[Hashable, Installed] = {}

    def company(
        self, wheel: Package, platform: Platform, hosts: Sequence[Target], others: Sequence[Wheel]
    ) -> Company:
        """`hosts` have been fetched already, and `others` are the command's other wheels."""
        python = python_build(wheel) or "{}.{}".format(*sys.version_info)
        fetched = {h.distribution: h.location for h in reversed(hosts) if not h.is_tensorflow}
        given = tuple(
            fetched.get(canonicalize_name(each.name), each)
            if isinstance(each, Requirement)
            else each
            for each in self._given
        )
        key = platform, python, repr(given)
        with self._lock:
            if key not in self._known:
                self._known[key] = self._gather(given, platform, python)
            company = self._known[key]
            # A wheel of the command takes the place of any release of its project.
            joined = {w.key: self._joined(w, platform, company.home) for w in reversed(others)}
        rest = [package for package in company.packages if package.key not in joined]
        return replace(company, packages=[*rest, *joined.values()], release=set(joined))

    def _joined(self, wheel: Wheel, platform: Platform, home: Path) -> Installed:
        if (key := (wheel.path, platform, home)) not in self._read:
            self._read[key] = read_package(unpack(wheel, new_folder(self._scratch), home), platform)
        return self._read[key]

    def _gather(self, named: Sequence[Named], platform: Platform, python: str) -> Company:
        folder = new_folder(self._scratch)
        files = [given for given in named if isinstance(given, Path)]
        environments = [given for given in named if isinstance(given, Interpreter)]
        installed = [package for each in environments for package in find_packages(each.paths)]
        home = mode([package.site for package in installed] or [folder / "site-packages"])
        company = Company(home, environments=environments)
        company.named = {canonicalize_name(file.name.partition("-")[0]) for file in files}
        if requirements := [given for given in named if isinstance(given, Requirement)]:
            company.named.update(canonicalize_name(each.name) for each in requirements)
            files += self._download(requirements, platform, python, folder / "wheels")
        unread: dict[str, Installed] = {}  # of two with one name, the first that was given
        for file in files:
            try:
                wheel = open_wheel(file)
                if wheel.name not in unread and (wheel.is_portable or platform in wheel.platforms):
                    unread[wheel.name] = unpack(wheel, folder / "site-packages", home)
                    company.wheels.append(wheel)
            except InputError as error:
                raise TargetError(f"--beside {file.name}: {error}") from None
        for package in installed:
            unread.setdefault(package.key, package)
        if named and not unread:
            raise TargetError(f"the wheel is for {platform}, and nothing that --beside names is")
        company.packages = read_packages(unread.values(), platform, self._workers, self._progress)
        for package in (package for package in company.packages if package.error):
            raise TargetError(f"--beside {package}: {package.error}")
        return company

    def _download(
        self, requirements: list[Requirement], platform: Platform, python: str, folder: Path
    ) -> list[Path]:
        """Their dependencies come too: those are in the process as well, and may open libraries.

        A host that has a profile comes alone, for PyTorch's are gigabytes of a GPU's libraries.
        """
        for is_alone in (False, True):
            if not (words := [str(r) for r in requirements if _comes_alone(r) == is_alone]):
                continue
            self._progress(f"downloading {' '.join(words)} for {platform}")
            arguments = ["--dest", str(folder), *["--no-deps"] * is_alone, *words]
            arguments += wheels_for(platform, python)
            if (done := download_with_progress(arguments, self._progress)).returncode:
                raise TargetError(
                    f"pip cannot download wheels for --beside {' '.join(words)}:"
                    f" {complaint(done)}; name a wheel or an environment"
                )
        return sorted(folder.glob("*.whl"))


def _comes_alone(requirement: Requirement) -> bool:
    profile = profile_of(canonicalize_name(requirement.name))
    return profile.is_known and profile is not TENSORFLOW


def parse_beside(specs: Sequence[str]) -> list[Named]:
    return [given for spec in dict.fromkeys(specs) for given in _parse(spec)]


def _parse(spec: str) -> Iterator[Named]:
    """A path counts before a requirement, unless it is a folder without packages."""
    path = Path(spec).expanduser()
    if spec.endswith(".whl") and "@" not in spec.partition("/")[0]:
        files = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
        if not files:
            raise TargetError(f"--beside {spec}: no such file")
        yield from files
        return
    if path.exists():
        interpreter = describe_interpreter(path)
        if interpreter.version or find_packages(interpreter.paths):
            yield interpreter
            return
    with suppress(InvalidRequirement):
        yield Requirement(spec)
        return
    raise TargetError(
        f"--beside {spec}: neither a wheel, an environment nor a requirement such as scipy==1.15"
    )
