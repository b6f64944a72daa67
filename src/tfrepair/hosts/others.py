"""Choosing a release of any host but TensorFlow, for one package."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement

from tfrepair.hosts.at_hand import Given
from tfrepair.hosts.choose import Chooser, Family, Supply
from tfrepair.hosts.distribution import Distribution
from tfrepair.hosts.extent import target_for
from tfrepair.hosts.needs import Needs
from tfrepair.hosts.requirement import Wanted
from tfrepair.hosts.sources import Source
from tfrepair.hosts.target import Target
from tfrepair.model import NO_NAMES, Names, Platform
from tfrepair.packages.package import Package


@dataclass
class Candidates:
    """The builds of one distribution that are there without a download."""

    given: list[Given]
    installed: list[tuple[Distribution, str]]


class OtherChooser(Chooser):
    option = "--beside"

    def __init__(
        self, wanted: Wanted, supply: Supply, candidates: Candidates, needs: Needs
    ) -> None:
        super().__init__(wanted.profile, supply)
        self._wanted, self._candidates, self._needs = wanted, candidates, needs
        self.symbols: Names = NO_NAMES  # imports that it may have, though none of it is linked
        self.is_optional = False

    @property
    def is_given(self) -> bool:
        return bool(self._candidates.given)

    def sample(
        self, wheel: Package, platform: Platform, *, fetch: bool, newest: bool
    ) -> Distribution | None:
        """Return a build that shows which libraries it has. Most have none for other Pythons."""
        with self._exclusive():
            found = self._named(wheel, platform) or self._candidates.installed
            source: Source | None = next((each for each, _ in found), None)
            if fetch and not self.is_given and (not source or _is_foreign(source, platform)):
                releases = self._supply.offers(wheel, platform, own_only=True)[0]
                choose = releases.newest if newest else releases.any_of
                source = choose(self.profile.distributions, self._wanted.specifier)
        return source if isinstance(source, Distribution) else None

    def target_of(self, source: Distribution, platform: Platform) -> Target:
        with self._exclusive():
            return self._target(source, platform, "a candidate")

    def _named(self, wheel: Package, platform: Platform) -> list[tuple[Source, str]]:
        found: list[tuple[Source, str]] = []
        for given, reason in self._candidates.given:
            source = given if isinstance(given, Source) else self._fetch(given, wheel, platform)
            found += [(source, reason)] * (platform in source.platforms)
        return found

    def _fetch(self, requirement: Requirement, wheel: Package, platform: Platform) -> Source:
        if requirement.url:
            return self._supply.offers(wheel, platform, own_only=True)[0].at_url(requirement)
        families = self._families((), platform)
        return self._newest(families, requirement.specifier, wheel, platform)

    def _installed(self, wheel: Package) -> tuple[Source | None, str]:
        found = self._candidates.installed
        admitted = (each for each in found if self._wanted.admits(each[0].version))
        return next(admitted, found[0] if found else (None, ""))

    def _families(self, named: Sequence[str], platform: Platform) -> list[Family]:
        return [tuple(sorted(self.profile.distributions, key=lambda name: name not in named))]

    def _target(self, source: Source, platform: Platform, reason: str) -> Target:
        assert isinstance(source, Distribution)
        arguments = (self._needs, self.symbols, platform, self._supply.progress)
        target = target_for(source, self.profile, *arguments)
        is_admitted = self._wanted.admits(target.version)
        return replace(target, reason=reason, is_admitted=is_admitted, is_optional=self.is_optional)


def _is_foreign(source: Source, platform: Platform) -> bool:
    """Return whether it has libraries, and only for other platforms."""
    return bool(source.platforms) and platform not in source.platforms
