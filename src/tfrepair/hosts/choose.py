"""Which TensorFlow a wheel is checked against."""

import sys
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from tfrepair.facts.tensorflow import DISTRIBUTION_PREFIXES, DISTRIBUTIONS, PUBLISHED_AS
from tfrepair.hosts.download import Releases
from tfrepair.hosts.requirement import (
    Minor,
    minor_of,
    python_version,
    wanted_tensorflow,
)
from tfrepair.hosts.sources import Folder, Source, open_source
from tfrepair.hosts.target import Target
from tfrepair.model import Platform
from tfrepair.support.errors import InputError, TargetError
from tfrepair.support.progress import Progress
from tfrepair.wheel.archive import Wheel

_RUNNING_PYTHON = "{}.{}".format(*sys.version_info)


class Chooser:
    """Chooses for each wheel of a run, and fetches each TensorFlow once."""

    def __init__(self, specs: Sequence[str], progress: Progress, *, matrix: bool = False) -> None:
        self._given = [(spec, _parse(spec)) for spec in dict.fromkeys(specs)]
        self._progress, self._matrix = progress, matrix
        self._lock = threading.RLock()
        self._releases: dict[tuple[Platform, str], Releases] = {}

    def targets(self, wheel: Wheel, platforms: Sequence[Platform]) -> list[Target]:
        """At least one for every platform of the wheel."""
        with self._exclusive():
            return [
                Target.load(source, platform, reason, self._progress)
                for platform in platforms
                for source, reason in self.sources(wheel, platform)
            ]

    def sources(self, wheel: Wheel, platform: Platform) -> list[tuple[Source, str]]:
        """Each with the reason that it was chosen."""
        with self._exclusive():
            found = self._named(wheel, platform)
            if self._matrix:
                named = {minor_of(source.distribution()[1]) for source, _ in found}
                found += self._each_minor(wheel, platform, named)
            elif not self._given:
                found.append(self._default(wheel, platform))
        if not found:
            raise TargetError(f"the wheel is for {platform}, and no --tensorflow target is")
        return found

    def minors(self, wheel: Wheel, platform: Platform) -> list[Version]:
        """The newest release of each minor that the wheel admits, oldest first."""
        specifier = wanted_tensorflow(wheel, platform).specifier
        with self._exclusive():
            for releases in self._offers(wheel, platform):
                if versions := releases.admitted(PUBLISHED_AS.get(platform, ()), specifier):
                    return list({v.release[:2]: v for v in reversed(versions)}.values())
        return []

    def release(self, wheel: Wheel, platform: Platform, version: Version) -> Target | None:
        with self._exclusive():
            source = self._release(wheel, platform, version)
            return Target.load(source, platform, "a candidate", self._progress) if source else None

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except InputError as error:
                raise TargetError(f"the TensorFlow target: {error}") from None

    def _named(self, wheel: Wheel, platform: Platform) -> list[tuple[Source, str]]:
        found = []
        for spec, given in self._given:
            if isinstance(given, Requirement):
                name: str = canonicalize_name(given.name)
                # The two general names stand for whichever distribution has this platform.
                others = PUBLISHED_AS.get(platform, ()) if name in DISTRIBUTIONS[:2] else ()
                given = self._newest((name, *others), given.specifier, wheel, platform)
            if platform in given.platforms():
                found.append((given, f"--tensorflow {spec}"))
        return found

    def _each_minor(
        self, wheel: Wheel, platform: Platform, but: Collection[Minor | None]
    ) -> list[tuple[Source, str]]:
        wanted = wanted_tensorflow(wheel, platform)
        versions = [v for v in self.minors(wheel, platform) if v.release[:2] not in but]
        found = [self._release(wheel, platform, version) for version in versions]
        if not but and not any(found):
            raise TargetError(f"--matrix: {wanted}, and pip finds no such release for {platform}")
        return [(source, f"--matrix: {wanted}") for source in found if source]

    def _default(self, wheel: Wheel, platform: Platform) -> tuple[Source, str]:
        wanted = wanted_tensorflow(wheel, platform)
        passed_over = ""
        if installed := installed_tensorflow():
            version = installed.distribution()[1]
            if platform in installed.platforms() and wanted.admits(version):
                return installed, f"installed beside tfrepair, and {wanted}"
            passed_over = f"; the installed {version} does not fit"
        source = self._newest(_distributions(wheel, platform), wanted.specifier, wheel, platform)
        return source, f"the newest release that fits: {wanted}{passed_over}"

    def _offers(self, wheel: Wheel, platform: Platform) -> list[Releases]:
        # TensorFlow's libraries are the same for every Python, so any will do for a wheel that
        # names none.
        python = python_version(wheel)
        return [
            self._releases.setdefault((platform, one), Releases(platform, one, self._progress))
            for one in dict.fromkeys([python] if python else [_RUNNING_PYTHON, "3.11", "3.9"])
        ]

    def _release(self, wheel: Wheel, platform: Platform, version: Version) -> Source | None:
        names = _distributions(wheel, platform)
        found = (releases.fetch(names, version) for releases in self._offers(wheel, platform))
        return next(filter(None, found), None)

    def _newest(
        self, names: tuple[str, ...], specifier: SpecifierSet, wheel: Wheel, platform: Platform
    ) -> Source:
        offers = self._offers(wheel, platform)
        for releases in offers:
            if source := releases.newest(names, specifier):
                return source
        raise TargetError(
            f"pip finds no {(*names, 'tensorflow')[0]}{specifier} for {platform} and Python"
            f" {offers[0].python}; name a TensorFlow with --tensorflow"
        )


def _distributions(wheel: Wheel, platform: Platform) -> tuple[str, ...]:
    """The one that the wheel names comes first: builds of one release differ in their exports."""
    named = wanted_tensorflow(wheel, platform).names
    return tuple(sorted(PUBLISHED_AS.get(platform, ()), key=lambda name: name not in named))


def installed_tensorflow(paths: Sequence[str] | None = None) -> Source | None:
    """The TensorFlow that a Python with this search path would import. Default: the running one."""
    for entry in sys.path if paths is None else paths:
        source = Folder(Path(entry, "tensorflow").resolve())
        with suppress(OSError):
            if source.libraries:
                return source
    return None


def _parse(spec: str) -> Source | Requirement:
    """A target as the user wrote it: a path if there is one, else a requirement."""
    path = Path(spec).expanduser()
    requirement = None
    with suppress(InvalidRequirement):
        requirement = Requirement(spec.strip())
    if requirement and not canonicalize_name(requirement.name).startswith(DISTRIBUTION_PREFIXES):
        requirement = None
    if spec and path.exists():
        return open_source(path)
    if requirement is None or requirement.url or spec.endswith(".whl"):
        raise TargetError(
            f"--tensorflow {spec}: neither an existing path nor a requirement such as"
            " tensorflow-cpu==2.19.0"
        )
    return requirement
