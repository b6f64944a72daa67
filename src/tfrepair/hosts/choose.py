"""Which TensorFlow a wheel is checked against."""

import shutil
import sys
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from tfrepair.facts.tensorflow import (
    DISTRIBUTION_PREFIXES,
    DISTRIBUTIONS,
    FORKS,
    NIGHTLIES,
    PUBLISHED_AS,
)
from tfrepair.hosts.download import Releases
from tfrepair.hosts.project import Project, under_cibuildwheel
from tfrepair.hosts.requirement import (
    Minor,
    minor_of,
    python_build,
    wanted_tensorflow,
)
from tfrepair.hosts.sources import Folder, Source, open_source
from tfrepair.hosts.target import Target
from tfrepair.model import Platform
from tfrepair.packages.interpreter import describe_interpreter
from tfrepair.packages.loose import Loose
from tfrepair.packages.package import Package
from tfrepair.support.errors import InputError, TargetError
from tfrepair.support.progress import Progress

Family = tuple[str, ...]  # distributions whose releases of one number are of the same source
_OLDEST_PYTHON = 7  # the minor; TensorFlow 2.0 to 2.11 were built for it


class Chooser:
    """Chooses for each wheel of a run, and fetches each TensorFlow once."""

    def __init__(
        self,
        specs: Sequence[str],
        project: Project,
        progress: Progress,
        *,
        matrix: bool = False,
        runnable: bool = False,
    ) -> None:
        """A release's libraries are the same for every Python, so only one that must be `runnable`
        has to be for the wheel's."""
        self._given = [(spec, _parse(spec)) for spec in dict.fromkeys(specs)]
        self._project, self._progress = project, progress
        self._matrix, self._runnable = matrix, runnable
        self._lock = threading.RLock()
        self._releases: dict[tuple[Platform, str], Releases] = {}
        self._guessed: set[tuple[Path, Platform]] = set()

    def has_tensorflow(self, wheel: Package, platform: Platform) -> bool:
        """Whether one is published for this platform, or the user has a build of their own."""
        musl = all(tag.platform.startswith("musllinux") for tag in wheel.tags)
        if platform in PUBLISHED_AS and not musl:
            return True
        own: list[object] = [given for _, given in self._given] or [installed_tensorflow()]
        with self._exclusive():
            return any(isinstance(s, Source) and platform in s.platforms for s in own)

    def guessed(self, wheel: Package, platform: Platform) -> bool:
        """Whether the target is the newest release only because the wheel names none."""
        return (wheel.path, platform) in self._guessed

    def targets(self, wheel: Package, platforms: Sequence[Platform]) -> list[Target]:
        """At least one for each of these platforms."""
        with self._exclusive():
            return [
                Target.load(source, platform, reason, self._progress)
                for platform in platforms
                for source, reason in self.sources(wheel, platform)
            ]

    def sources(self, wheel: Package, platform: Platform) -> list[tuple[Source, str]]:
        """Each with the reason that it was chosen."""
        with self._exclusive():
            found = self._named(wheel, platform)
            if self._matrix:
                named = {minor_of(source.version) for source, _ in found}
                found += self._each_minor(wheel, platform, named)
            elif not self._given:
                found.append(self._default(wheel, platform))
        if not found:
            raise TargetError(f"the wheel is for {platform}, and no --tensorflow target is")
        return found

    def minors(self, wheel: Package, platform: Platform, *, widely: bool = False) -> list[Version]:
        """The newest release of each minor that the wheel admits, oldest first.

        They are those of one Python, or `widely` of all that the wheel itself is for.
        """
        wanted, own = wanted_tensorflow(wheel, platform), _own_pythons(wheel)
        names = _families(wanted.names, platform)[-1]
        found: set[Version] = set()
        with self._exclusive():
            for releases in self._offers(wheel, platform):
                if found and not (widely and releases.python in own):
                    break
                found.update(releases.admitted(names, wanted.specifier))
        return list({version.release[:2]: version for version in sorted(found)}.values())

    def release(self, wheel: Package, platform: Platform, version: Version) -> Target | None:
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

    def _named(self, wheel: Package, platform: Platform) -> list[tuple[Source, str]]:
        found = []
        for spec, given in self._given:
            if isinstance(given, Requirement):
                name: str = canonicalize_name(given.name)
                # The general names stand for whichever distribution has this platform.
                general = name in (*DISTRIBUTIONS[:2], *NIGHTLIES[:2])
                others = _families([name], platform)[-1] if general else ()
                given = self._newest([(name, *others)], given.specifier, wheel, platform)
            if platform in given.platforms:
                found.append((given, f"--tensorflow {spec}"))
        return found

    def _each_minor(
        self, wheel: Package, platform: Platform, but: Collection[Minor | None]
    ) -> list[tuple[Source, str]]:
        wanted = wanted_tensorflow(wheel, platform)
        versions = [v for v in self.minors(wheel, platform) if v.release[:2] not in but]
        found = [self._release(wheel, platform, version) for version in versions]
        if not but and not any(found):
            raise TargetError(f"--matrix: {wanted}, and pip finds no such release for {platform}")
        return [(source, f"--matrix: {wanted}") for source in found if source]

    def _default(self, wheel: Package, platform: Platform) -> tuple[Source, str]:
        wanted, built = (
            wanted_tensorflow(wheel, platform),
            self._project.built_with(wheel, platform),
        )
        installed, where = _installed_for(wheel)
        version = installed.distribution()[1] if installed else ""
        fitting = (
            installed
            if installed and platform in installed.platforms and wanted.admits(version)
            else None
        )
        passed_over = (
            f"; the installed {version} does not qualify" if installed and not fitting else ""
        )
        source, reason = None, f"the newest release{' allowed' * bool(wanted.specifier)}: {wanted}"
        if built.names and not (fitting and built.admits(version)):
            # A release that the wheel does not admit would hide a mismatch with those that it does.
            both = built.specifier & wanted.specifier
            families = _families(wanted.names or built.names, platform)
            with suppress(TargetError):
                source = _first(self._offers(wheel, platform, own_only=True), families, both)
            if source:
                reason = f"its build requires {built.requirement}, and {wanted}"
            else:
                passed_over += f"; none was found that also meets its build's {built.requirement}"
        if fitting and not source:
            return fitting, f"installed {where}, and {wanted}{passed_over}"
        source = source or self._newest(
            _families(wanted.names, platform), wanted.specifier, wheel, platform
        )
        if not wanted.names:
            self._guessed.add((wheel.path, platform))
        return source, reason + passed_over

    def _offers(self, wheel: Package, platform: Platform, own_only: bool = False) -> list[Releases]:
        """Those for the wheel's own Python, and then for the others from the nearest on."""
        own = _own_pythons(wheel)
        minor = int(own[0].removeprefix("3.").removesuffix("t"))
        # tfrepair may itself run on a Python that is some years old.
        minors = range(_OLDEST_PYTHON, max(minor, sys.version_info.minor + 3) + 1)
        others = [f"3.{other}" for other in sorted(minors, key=lambda other: abs(other - minor))]
        return [
            self._releases.setdefault(
                (platform, one), Releases(platform, one, self._runnable, self._progress)
            )
            for one in dict.fromkeys(own if own_only or self._runnable else [*own, *others])
        ]

    def _release(self, wheel: Package, platform: Platform, version: Version) -> Source | None:
        found = (
            releases.fetch(names, version)
            for releases in self._offers(wheel, platform)
            for names in _families(wanted_tensorflow(wheel, platform).names, platform)
        )
        return next(filter(None, found), None)

    def _newest(
        self,
        families: Sequence[Family],
        specifier: SpecifierSet,
        wheel: Package,
        platform: Platform,
    ) -> Source:
        offers = self._offers(wheel, platform)
        if source := _first(offers, families, specifier):
            return source
        missing = f"pip finds no {(*families[0], 'tensorflow')[0]}{specifier} for {platform}"
        missing += offers[0].caveats(specifier)
        if self._runnable:
            raise TargetError(
                f"{missing} and Python {offers[0].python}, so the wheel cannot be verified:"
                " name a TensorFlow with --tensorflow, or fix it with --no-verify"
            )
        raise TargetError(f"{missing} and any Python; name a TensorFlow with --tensorflow")


def _first(
    offers: Sequence[Releases], families: Sequence[Family], specifier: SpecifierSet
) -> Source | None:
    found = (releases.newest(names, specifier) for releases, names in product(offers, families))
    return next(filter(None, found), None)


def _own_pythons(wheel: Package) -> list[str]:
    """For a wheel that names none, 3.11 and 3.9 between them have TensorFlow 2.5 and later."""
    python = python_build(wheel)
    return [python] if python else ["{}.{}".format(*sys.version_info), "3.11", "3.9"]


def _families(named: Sequence[str], platform: Platform) -> list[Family]:
    """Where to look for what these names stand for, in order.

    The one that is named leads its family: builds of one release differ in their exports. A fork
    may be only on its makers' index, and then the release that it follows stands in.
    """
    nightly = bool(named) and named[0].startswith(NIGHTLIES[0])
    family = NIGHTLIES if nightly else PUBLISHED_AS.get(platform, ())
    forks: list[Family] = [(name,) for name in named[:1] if name in FORKS]
    return [*forks, tuple(sorted(family, key=lambda name: name not in named))]


def _installed_for(wheel: Package) -> tuple[Source | None, str]:
    """The TensorFlow that it may have been built with, and where that is installed."""
    if source := installed_tensorflow():
        return source, "beside tfrepair"
    # There tfrepair has an environment of its own, and the build's Python leads PATH.
    if under_cibuildwheel() or isinstance(wheel, Loose):
        with suppress(TargetError):
            source = installed_tensorflow(
                describe_interpreter(Path(shutil.which("python") or "python")).paths
            )
    return source, "for the python on PATH"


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
