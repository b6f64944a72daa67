"""What a wheel's metadata asks of a host."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from tfrepair.facts.profiles import TENSORFLOW, Profile
from tfrepair.model import Platform
from tfrepair.packages.package import Package

Minor = tuple[int, int]  # a minor release, such as (2, 19)

_MINORS = range(10, 40)  # of Python 3, with room for those to come
_SYSTEMS = {
    "elf": ("linux", "Linux", "posix", {}),
    "macho": ("darwin", "Darwin", "posix", {"aarch64": "arm64"}),
    "pe": ("win32", "Windows", "nt", {"x86_64": "AMD64", "aarch64": "ARM64"}),
}


class Wanted(NamedTuple):
    names: tuple[str, ...]  # empty if the wheel names none of its distributions
    specifier: SpecifierSet
    extra: str | None = None  # set if only an extra names it
    profile: Profile = TENSORFLOW

    def admits(self, version: str) -> bool:
        try:
            return self.specifier.contains(Version(version), prereleases=True)
        except InvalidVersion:
            return not self.specifier

    @property
    def is_exact(self) -> bool:
        """Whether it admits one release only."""
        return any(x.operator in ("==", "===") and "*" not in x.version for x in self.specifier)

    @property
    def requirement(self) -> str | None:
        """As it would be written, with the lower bound first."""
        parts = sorted(map(str, self.specifier), key=lambda part: ("=~><!".index(part[0]), part))
        return self.names[0] + ",".join(parts) if self.names else None

    def __str__(self) -> str:
        if not self.names:
            return f"the wheel names no {self.profile.name}"
        where = f"its extra '{self.extra}'" if self.extra else "the wheel"
        return f"{where} requires {self.requirement}"


def minor_of(version: str) -> Minor | None:
    match = re.match(r"(\d+)(?:\.(\d+))?", version)
    return (int(match[1]), int(match[2] or 0)) if match else None


def python_version(wheel: Package) -> str | None:
    """The one CPython version that the wheel is for, if it is for only one."""
    for tag in sorted(wheel.tags, key=str, reverse=True):
        match = re.fullmatch(r"cp3(\d+)", tag.interpreter)
        if match and tag.abi != "abi3":
            return f"3.{match[1]}"
    return None


def python_build(wheel: Package) -> str | None:
    """The same, with a `t` after it if it is free-threaded."""
    version = python_version(wheel)
    return version and version + "t" * any(
        re.fullmatch(r"cp\d+t", t.abi) is not None for t in wheel.tags
    )


def wanted_host(wheel: Package, platform: Platform, profile: Profile) -> Wanted:
    return wanted_by(wheel.requirements, platform, python_version(wheel), profile)


def is_always_required(wheel: Package, platform: Platform, profile: Profile) -> bool:
    """Return whether every plain install brings the host, on each Python that the wheel is for."""
    one = python_version(wheel)
    pythons = [one] if one else [f"3.{minor}" for minor in _MINORS if _admits(wheel, minor)]
    found = (wanted_by(wheel.requirements, platform, python, profile) for python in pythons)
    return all(wanted.names and not wanted.extra for wanted in found)


def _admits(wheel: Package, minor: int) -> bool:
    """A tag for several Pythons names the oldest."""
    named = (re.fullmatch(r"[a-z]+3(\d+)", tag.interpreter) for tag in wheel.tags)
    return minor >= min((int(match[1]) if match else 0 for match in named), default=0)


def wanted_tensorflow(wheel: Package, platform: Platform) -> Wanted:
    return wanted_host(wheel, platform, TENSORFLOW)


def wanted_by(
    requirements: Iterable[Requirement],
    platform: Platform,
    python: str | None,
    profile: Profile = TENSORFLOW,
) -> Wanted:
    """The unconditional requirement, or else an extra's: the first with a bound, or the first."""
    known = profile.distributions
    named = [r for r in requirements if canonicalize_name(r.name) in known]
    named.sort(key=lambda requirement: known.index(canonicalize_name(requirement.name)))
    bounded_first = sorted(named, key=lambda requirement: not requirement.specifier)
    extras = [e for r in bounded_first for e in re.findall(r'extra == "([^"]+)"', str(r.marker))]
    for extra in ("", *extras):
        environment = {**_environment(platform, python), "extra": extra}
        if active := [r for r in named if _applies(r, environment)]:
            names = tuple(dict.fromkeys(canonicalize_name(r.name) for r in active))
            specifier = SpecifierSet(",".join(str(r.specifier) for r in active if r.specifier))
            return Wanted(names, specifier, extra or None, profile)
    return Wanted((), SpecifierSet(), None, profile)


def _applies(requirement: Requirement, environment: dict[str, str]) -> bool:
    try:
        return requirement.marker is None or requirement.marker.evaluate(environment)
    except (ValueError, KeyError):
        return True  # it compares something that only the installing machine knows


def _environment(platform: Platform, python: str | None) -> dict[str, str]:
    sys_platform, system, os_name, machines = _SYSTEMS[platform.format]
    environment = {
        "sys_platform": sys_platform,
        "platform_system": system,
        "os_name": os_name,
        "platform_machine": machines.get(platform.arch, platform.arch),
    }
    if python:
        environment |= {"python_version": python, "python_full_version": f"{python}.0"}
    return environment
