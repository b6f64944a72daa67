"""Choosing a TensorFlow, which is published under many names and has an option of its own."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from tfrepair.facts.profiles import TENSORFLOW
from tfrepair.facts.tensorflow import (
    DISTRIBUTION_PREFIXES,
    DISTRIBUTIONS,
    FORKS,
    NIGHTLIES,
    PUBLISHED_AS,
)
from tfrepair.hosts.choose import Chooser, Family, Supply
from tfrepair.hosts.project import under_cibuildwheel
from tfrepair.hosts.sources import Source, installed_tensorflow, open_source
from tfrepair.hosts.target import Target
from tfrepair.model import Platform
from tfrepair.packages.loose import Loose
from tfrepair.packages.package import Package
from tfrepair.support.errors import TargetError


class TensorFlowChooser(Chooser):
    option = "--tensorflow"

    def __init__(self, specs: Sequence[str], supply: Supply) -> None:
        super().__init__(TENSORFLOW, supply)
        self._given = [(spec, _parse(spec)) for spec in dict.fromkeys(specs)]

    @property
    def is_given(self) -> bool:
        return bool(self._given)

    def has_tensorflow(self, wheel: Package, platform: Platform) -> bool:
        """Whether one is published for this platform, or the user has a build of their own."""
        musl = all(tag.platform.startswith("musllinux") for tag in wheel.tags)
        if platform in PUBLISHED_AS and not musl:
            return True
        own: list[object] = [given for _, given in self._given] or [installed_tensorflow()]
        with self._exclusive():
            return any(isinstance(s, Source) and platform in s.platforms for s in own)

    def is_at_hand(self, wheel: Package, platform: Platform) -> bool:
        """Whether one that the wheel could be checked against is installed."""
        with self._exclusive():
            source = self._installed(wheel)[0]
            return source is not None and platform in source.platforms

    def _named(self, wheel: Package, platform: Platform) -> list[tuple[Source, str]]:
        found = []
        for spec, given in self._given:
            if isinstance(given, Requirement):
                name: str = canonicalize_name(given.name)
                # The general names stand for whichever distribution has this platform.
                general = name in (*DISTRIBUTIONS[:2], *NIGHTLIES[:2])
                others = self._families([name], platform)[-1] if general else ()
                given = self._newest([(name, *others)], given.specifier, wheel, platform)
            if platform in given.platforms:
                found.append((given, f"--tensorflow {spec}"))
        return found

    def _families(self, named: Sequence[str], platform: Platform) -> list[Family]:
        """The one that is named leads its family: builds of one release differ in their exports. A
        fork may be only on its makers' index, and then the release that it follows stands in."""
        nightly = bool(named) and named[0].startswith(NIGHTLIES[0])
        family = NIGHTLIES if nightly else PUBLISHED_AS.get(platform, ())
        forks: list[Family] = [(name,) for name in named[:1] if name in FORKS]
        return [*forks, tuple(sorted(family, key=lambda name: name not in named))]

    def _installed(self, wheel: Package) -> tuple[Source | None, str]:
        if source := installed_tensorflow():
            return source, "beside tfrepair"
        # There tfrepair has an environment of its own, and the build's Python leads PATH.
        if under_cibuildwheel() or isinstance(wheel, Loose):
            with suppress(TargetError):
                python = Path(shutil.which("python") or "python")
                from tfrepair.packages.interpreter import describe_interpreter

                source = installed_tensorflow(describe_interpreter(python).paths)
        return source, "for the python on PATH"

    def _target(self, source: Source, platform: Platform, reason: str) -> Target:
        return Target.load(source, platform, reason, self._supply.progress)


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
