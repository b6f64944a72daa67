"""Fetching hosts' wheels through pip, so that the user's index settings apply."""

import atexit
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from tfrepair.facts.profiles import TENSORFLOW
from tfrepair.hosts.cache import cache_folder
from tfrepair.hosts.sources import Source, open_source
from tfrepair.hosts.transfer import download_with_progress
from tfrepair.model import Platform
from tfrepair.support.cleanup import temporary
from tfrepair.support.errors import TargetError
from tfrepair.support.pip import PipRun, pip
from tfrepair.support.programs import complaint
from tfrepair.support.progress import Progress


class _Offer(NamedTuple):
    versions: list[Version]
    yanked: set[Version]  # those with a yanked wheel, for whatever platform
    refusals: list[str]  # of indexes that might have had more


class Releases:
    """What the user's index offers for one platform and Python. pip is asked each thing once."""

    def __init__(self, platform: Platform, python: str, exact: bool, progress: Progress) -> None:
        """Unless it is `exact`, another Python's build of a release will do if it is cached."""
        self.platform, self.python, self._progress = platform, python, progress
        self._exact = exact
        self._listed: dict[str, _Offer] = {}
        self._fetched: dict[tuple[str, Version], Source | None] = {}
        self._direct: dict[str, Source] = {}

    def admitted(self, names: Sequence[str], specifier: SpecifierSet) -> list[Version]:
        """Newest first. Pre-releases count only if they are asked for, or are all there is."""
        offered = {version for name in names for version in self._offer(name).versions}
        return sorted(specifier.filter(offered), reverse=True)

    def newest(self, names: Sequence[str], specifier: SpecifierSet) -> Source | None:
        pins = [s.version for s in specifier if s.operator == "==" and "*" not in s.version]
        if len(pins) == 1 and names and specifier.contains(pins[0], prereleases=True):
            if source := self._cached(names[0], Version(pins[0])):
                return source
            # An exact pin is the one request that a yanked file meets (PEP 592).
            if not self.admitted(names[:1], specifier) and (
                source := self.fetch(names[:1], Version(pins[0]))
            ):
                return source
        # pip installs the newest of the distribution that is named, though another has a later one.
        found = self.admitted(names[:1], specifier) or self.admitted(names, specifier)
        return self.fetch(names, found[0]) if found else None

    def any_of(self, names: Sequence[str], specifier: SpecifierSet) -> Source | None:
        """Return the newest that is cached, so that the index is not asked; or else the newest."""
        pattern = _folder(names[0], "*", self.platform, "*")
        cached = (
            f.name[len(names[0]) + 1 :].partition("-")[0] for f in pattern.parent.glob(pattern.name)
        )
        versions = sorted(specifier.filter(_versions(cached)), reverse=True)
        found = (self._cached(names[0], version) for version in versions)
        return next(filter(None, found), None) or self.newest(names, specifier)

    def fetch(self, names: Sequence[str], version: Version) -> Source | None:
        """That release, under the first name whose wheel holds libraries."""
        for name in names:
            offer = self._offer(name)
            if version in (*offer.versions, *offer.yanked) and (name, version) not in self._fetched:
                self._fetched[name, version] = self._cached(name, version) or _download(
                    name,
                    version,
                    self.platform,
                    self.python,
                    self._progress,
                    version in offer.versions,
                )
            if source := self._fetched.get((name, version)):
                return source
        return None

    def at_url(self, requirement: Requirement) -> Source:
        """Return the wheel that a direct reference names. It may change, so it is not kept."""
        if (key := str(requirement)) not in self._direct:
            folder = _for_this_run()
            arguments = ("--no-deps", "--dest", str(folder), key)
            done = pip_for("download", *arguments, platform=self.platform, python=self.python)
            if not (source := _stored(canonicalize_name(requirement.name), folder)):
                raise TargetError(f"pip cannot download {requirement.name}: {complaint(done)}")
            self._direct[key] = source
        return self._direct[key]

    def caveats(self, specifier: SpecifierSet) -> str:
        """Return why a release that was not found may exist even so, as the end of a sentence."""
        found = [refusal for offer in self._listed.values() for refusal in offer.refusals][:1]
        for name, offer in self._listed.items():
            for version in sorted(specifier.filter(offer.yanked - {*offer.versions}))[-1:]:
                found.append(f"{name} {version} is yanked, and only an exact pin takes it")
        return f" ({'; '.join(found)})" if found else ""

    def _cached(self, name: str, version: Version) -> Source | None:
        own = _folder(name, version, self.platform, self.python)
        others = sorted(own.parent.glob(_folder(name, version, self.platform, "*").name))
        found = (_stored(name, folder) for folder in ([own] if self._exact else [own, *others]))
        return next(filter(None, found), None)

    def _offer(self, name: str) -> _Offer:
        if name not in self._listed:
            self._listed[name] = _list(name, self.platform, self.python)
        return self._listed[name]


def _list(name: str, platform: Platform, python: str) -> _Offer:
    done = pip_for("index", "versions", "--pre", name, platform=platform, python=python)
    listed = re.search(r"^Available versions: (.*)$", done.stdout, re.MULTILINE)
    if not listed and done.failures:
        raise TargetError(f"pip cannot list {name}: {done.failures[0]}")
    if not listed and not done.found_nothing:
        raise TargetError(f"pip cannot list {name}: {complaint(done)}")
    yanked = (unquote(file).split("-")[1] for file in done.yanked if "-" in file)
    versions = _versions(listed[1].split(",") if listed else ())
    return _Offer(versions, set(_versions(yanked)), done.refusals)


def _versions(texts: Iterable[str]) -> list[Version]:
    versions = []
    for text in texts:
        with suppress(InvalidVersion):
            versions.append(Version(text))
    return versions


def _folder(name: str, version: Version | str, platform: Platform, python: str) -> Path:
    return cache_folder() / "wheels" / f"{name}-{version}-{'-'.join(platform)}-{python}"


def _stored(name: str, folder: Path) -> Source | None:
    from tfrepair.hosts.distribution import open_distribution

    opener = open_source if name in TENSORFLOW.distributions else open_distribution
    for wheel in folder.glob("*.whl"):
        with suppress(TargetError):
            return opener(wheel)
    return None


def _download(
    name: str, version: Version, platform: Platform, python: str, progress: Progress, listed: bool
) -> Source | None:
    """One that is not `listed` may turn out to have no wheel for this platform and Python."""
    folder = _folder(name, version, platform, python)
    if any(folder.glob("*.whl")) and all(map(zipfile.is_zipfile, folder.glob("*.whl"))):
        return _stored(name, folder)  # None for a wheel that only requires another
    try:
        folder.mkdir(parents=True, exist_ok=True)
        incoming = Path(tempfile.mkdtemp(dir=folder))
    except OSError:
        folder = _for_this_run()
        incoming = folder / "incoming"
    with temporary(incoming):
        progress(f"downloading {name} {version} for {platform}")
        arguments = ("--no-deps", "--dest", str(incoming), f"{name}=={version}")
        done = download_with_progress([*arguments, *wheels_for(platform, python)], progress)
        if done.found_nothing and not (listed or done.failures):
            return None
        if done.returncode:
            raise TargetError(f"pip cannot download {name}=={version}: {complaint(done)}")
        for wheel in list(incoming.glob("*.whl")):
            wheel.replace(folder / wheel.name)
    return _stored(name, folder)


def _for_this_run() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="tfrepair-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def pip_for(*arguments: str, platform: Platform, python: str) -> PipRun:
    """Run pip on the wheels of another platform and Python."""
    return pip(*arguments, *wheels_for(platform, python))


def wheels_for(platform: Platform, python: str) -> list[str]:
    """Return the options that make pip take only the wheels of this platform and Python."""
    tags = [f"--platform={tag}" for tag in _platform_tags(platform)]
    tags += [f"--abi=cp{python.replace('.', '')}"] * python.endswith("t")
    return ["--only-binary=:all:", "--python-version", python.rstrip("t"), *tags]


def _platform_tags(platform: Platform) -> list[str]:
    arch = platform.arch
    if platform.format == "pe":
        return ["win_amd64" if arch == "x86_64" else "win_arm64"]
    if platform.format == "macho":  # pip adds every older macOS
        return [f"macosx_26_0_{'arm64' if arch == 'aarch64' else arch}"]
    recent = [f"manylinux_2_{glibc}_{arch}" for glibc in range(45, 16, -1)]
    return [*recent, f"manylinux2014_{arch}", f"linux_{arch}"]
