"""Which releases of a host a wheel is checked against."""

import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tfrepair.facts.profiles import Profile
from tfrepair.hosts.download import Releases
from tfrepair.hosts.project import Project
from tfrepair.hosts.requirement import Minor, Wanted, minor_of, python_build, wanted_host
from tfrepair.hosts.sources import Source
from tfrepair.hosts.target import Target
from tfrepair.model import Platform
from tfrepair.packages.package import Package
from tfrepair.support.errors import InputError, TargetError
from tfrepair.support.progress import Progress

Family = tuple[str, ...]  # distributions whose releases of one number are of the same source
_OLDEST_PYTHON = 7  # the minor; TensorFlow 2.0 to 2.11 were built for it


class Supply:
    """What the choosers of one run have in common, so that each release is fetched once."""

    def __init__(
        self, project: Project, progress: Progress, *, matrix: bool = False, runnable: bool = False
    ) -> None:
        """A release's libraries are the same for every Python, so only one that must be `runnable`
        has to be for the wheel's."""
        self.project, self.progress = project, progress
        self.matrix, self.runnable = matrix, runnable
        self.lock = threading.RLock()
        self._releases: dict[tuple[Platform, str], Releases] = {}

    def offers(self, wheel: Package, platform: Platform, own_only: bool = False) -> list[Releases]:
        """Those for the wheel's own Python, and then for the others from the nearest on."""
        own = _own_pythons(wheel)
        minor = int(own[0].removeprefix("3.").removesuffix("t"))
        # tfrepair may itself run on a Python that is some years old.
        minors = range(_OLDEST_PYTHON, max(minor, sys.version_info.minor + 3) + 1)
        others = [f"3.{other}" for other in sorted(minors, key=lambda other: abs(other - minor))]
        return [
            self._releases.setdefault(
                (platform, one), Releases(platform, one, self.runnable, self.progress)
            )
            for one in dict.fromkeys(own if own_only or self.runnable else [*own, *others])
        ]


class Chooser(ABC):
    """Chooses among the releases of one host."""

    option: str  # by which the user names one

    def __init__(self, profile: Profile, supply: Supply) -> None:
        self.profile, self._supply = profile, supply
        self._guessed: set[tuple[Path, Platform]] = set()

    @property
    @abstractmethod
    def is_given(self) -> bool:
        """Whether the user named the releases."""

    @abstractmethod
    def _named(self, wheel: Package, platform: Platform) -> list[tuple[Source, str]]:
        """Those that the user named, each with the words that did."""

    @abstractmethod
    def _installed(self, wheel: Package) -> tuple[Source | None, str]:
        """The one that it may have been built with, and where that is installed."""

    @abstractmethod
    def _families(self, named: Sequence[str], platform: Platform) -> list[Family]:
        """Where to look for what these names stand for, in order."""

    @abstractmethod
    def _target(self, source: Source, platform: Platform, reason: str) -> Target: ...

    def wanted(self, wheel: Package, platform: Platform) -> Wanted:
        return wanted_host(wheel, platform, self.profile)

    def guessed(self, wheel: Package, platform: Platform) -> bool:
        """Whether the target is the newest release only because the wheel names none."""
        return (wheel.path, platform) in self._guessed

    def targets(self, wheel: Package, platforms: Sequence[Platform]) -> list[Target]:
        """At least one for each of these platforms."""
        with self._exclusive():
            return [
                self._target(source, platform, reason)
                for platform in platforms
                for source, reason in self.sources(wheel, platform)
            ]

    def sources(self, wheel: Package, platform: Platform) -> list[tuple[Source, str]]:
        """Each with the reason that it was chosen."""
        with self._exclusive():
            found = self._named(wheel, platform)
            if self._supply.matrix:
                named = {minor_of(source.version) for source, _ in found}
                found += self._each_minor(wheel, platform, named)
            elif not self.is_given:
                found.append(self._default(wheel, platform))
        if not found:
            raise TargetError(f"the wheel is for {platform}, and no {self.option} target is")
        return found

    def admitted(
        self, wheel: Package, platform: Platform, *, widely: bool = False
    ) -> list[Version]:
        """The releases that the wheel admits, oldest first.

        They are those of one Python, or `widely` of all that the wheel itself is for.
        """
        wanted, own = self.wanted(wheel, platform), _own_pythons(wheel)
        names = self._families(wanted.names, platform)[-1]
        found: set[Version] = set()
        with self._exclusive():
            for releases in self._supply.offers(wheel, platform):
                if found and not (widely and releases.python in own):
                    break
                found.update(releases.admitted(names, wanted.specifier))
        return sorted(found)

    def minors(self, wheel: Package, platform: Platform, *, widely: bool = False) -> list[Version]:
        """The newest of each minor among those that are `admitted`."""
        found = self.admitted(wheel, platform, widely=widely)
        return list({version.release[:2]: version for version in found}.values())

    def release(self, wheel: Package, platform: Platform, version: Version) -> Target | None:
        with self._exclusive():
            source = self._release(wheel, platform, version)
            return self._target(source, platform, "a candidate") if source else None

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        with self._supply.lock:
            try:
                yield
            except InputError as error:
                raise TargetError(f"the {self.profile.name} target: {error}") from None

    def _each_minor(
        self, wheel: Package, platform: Platform, but: Collection[Minor | None]
    ) -> list[tuple[Source, str]]:
        wanted = self.wanted(wheel, platform)
        versions = [v for v in self.minors(wheel, platform) if v.release[:2] not in but]
        found = [self._release(wheel, platform, version) for version in versions]
        if not but and not any(found):
            raise TargetError(f"--matrix: {wanted}, and pip finds no such release for {platform}")
        return [(source, f"--matrix: {wanted}") for source in found if source]

    def _default(self, wheel: Package, platform: Platform) -> tuple[Source, str]:
        wanted = self.wanted(wheel, platform)
        built = self._supply.project.built_with(wheel, platform, self.profile)
        installed, where = self._installed(wheel)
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
            families = self._families(wanted.names or built.names, platform)
            with suppress(TargetError):
                source = _first(self._supply.offers(wheel, platform, own_only=True), families, both)
            if source:
                reason = f"its build requires {built.requirement}, and {wanted}"
            else:
                passed_over += f"; none was found that also meets its build's {built.requirement}"
        if fitting and not source:
            return fitting, f"installed {where}, and {wanted}{passed_over}"
        source = source or self._newest(
            self._families(wanted.names, platform), wanted.specifier, wheel, platform
        )
        if not wanted.names:
            self._guessed.add((wheel.path, platform))
        return source, reason + passed_over

    def _release(self, wheel: Package, platform: Platform, version: Version) -> Source | None:
        found = (
            releases.fetch(names, version)
            for releases in self._supply.offers(wheel, platform)
            for names in self._families(self.wanted(wheel, platform).names, platform)
        )
        return next(filter(None, found), None)

    def _newest(
        self,
        families: Sequence[Family],
        specifier: SpecifierSet,
        wheel: Package,
        platform: Platform,
    ) -> Source:
        offers = self._supply.offers(wheel, platform)
        if source := _first(offers, families, specifier):
            return source
        name = (*families[0], *self.profile.distributions)[0]
        missing = f"pip finds no {name}{specifier} for {platform}"
        missing += offers[0].caveats(specifier)
        way_out = f"name a {self.profile.name} with {self.option}"
        if self._supply.runnable:
            raise TargetError(
                f"{missing} and Python {offers[0].python}, so the wheel cannot be verified:"
                f" {way_out}, or fix it with --no-verify"
            )
        raise TargetError(f"{missing} and any Python; {way_out}")


def _first(
    offers: Sequence[Releases], families: Sequence[Family], specifier: SpecifierSet
) -> Source | None:
    found = (releases.newest(names, specifier) for releases, names in product(offers, families))
    return next(filter(None, found), None)


def _own_pythons(wheel: Package) -> list[str]:
    """For a wheel that names none, 3.11 and 3.9 between them have TensorFlow 2.5 and later."""
    python = python_build(wheel)
    return [python] if python else ["{}.{}".format(*sys.version_info), "3.11", "3.9"]
