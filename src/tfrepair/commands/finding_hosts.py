"""Which of the packages that a wheel requires, or that `--beside` names, are its hosts.

A distribution is looked at only while the wheel asks for something that nothing explains, and the
ones that cost no download come first.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from tfrepair.facts.interfaces import STABLE_NAME
from tfrepair.facts.libraries import OF_THE_MACHINE, is_bundled, library_stem, unhashed
from tfrepair.facts.profiles import PROFILES, TENSORFLOW, Profile, profile_of
from tfrepair.formats import Data
from tfrepair.hosts.choose import Supply
from tfrepair.hosts.dependencies import build_of
from tfrepair.hosts.needs import Needs
from tfrepair.hosts.requirement import is_always_required, wanted_host
from tfrepair.hosts.target import Target, file_key
from tfrepair.loader import rules_for
from tfrepair.loader.system import base_system, library_path, system_files
from tfrepair.model import NO_NAMES, Binary, Component, Platform
from tfrepair.packages.package import Package
from tfrepair.packages.wheel.archive import Wheel
from tfrepair.repair.grafts import extends
from tfrepair.support.errors import InputError, TargetError
from tfrepair.support.patterns import regex
from tfrepair.symbols.components import Vocabulary, classify, is_tensorflow_api
from tfrepair.symbols.libraries import library_of
from tfrepair.symbols.names import is_cxx

if TYPE_CHECKING:  # most wheels have no other host, and need none of this imported
    from tfrepair.hosts.at_hand import AtHand, Given, Named
    from tfrepair.hosts.distribution import Distribution
    from tfrepair.hosts.others import OtherChooser

_WORD = regex(r"[a-z]{3,}")


@dataclass
class Found:
    """For one platform."""

    choosers: list[OtherChooser] = field(default_factory=list)
    unreachable: list[str] = field(default_factory=list)  # why a requirement could not be looked at
    # Bundled libraries that have only their name in common with one of this requirement's.
    namesakes: dict[str, str] = field(default_factory=dict)


@dataclass
class Finder:
    supply: Supply
    beside: Sequence[Named]

    @cached_property
    def at_hand(self) -> AtHand:
        from tfrepair.hosts.at_hand import AtHand

        return AtHand(self.beside)

    def find(
        self,
        wheel: Package,
        binaries: Sequence[Binary],
        platform: Platform,
        release: Iterable[Wheel],
        rpaths: Sequence[str],
    ) -> Found:
        """`release` are the other wheels of the command, and `rpaths` tell where it was built."""
        own = [binary for binary in binaries if binary.platform == platform]
        siblings = {each.key: each for each in release}
        with self.supply.lock:
            return _Inquiry(self, wheel, own, platform, siblings, rpaths).run()


class _Inquiry:
    """`linked`, `bundled` and `symbols` are what is still unexplained."""

    def __init__(
        self,
        finder: Finder,
        wheel: Package,
        binaries: list[Binary],
        platform: Platform,
        release: dict[str, Wheel],
        rpaths: Sequence[str],
    ) -> None:
        self.finder, self.wheel, self.binaries = finder, wheel, binaries
        self.platform, self.release, self.rpaths = platform, release, rpaths
        self.needs, self.found = Needs.of(binaries, platform), Found()
        rules = rules_for(platform.format)
        paths = (name for binary in binaries for name in binary.needed)
        system = {file_key(name, platform) for name in paths if rules.is_system(name)}
        self.of_machine = frozenset(filter(OF_THE_MACHINE.match, self.needs.linked))
        self.linked, self.bundled = (
            {n for n in names - system if not (OF_THE_MACHINE.match(n) or TENSORFLOW.role(n))}
            for names in (self.needs.linked, self.needs.bundled)
        )
        self.bundled = {name for name in self.bundled if not rules.is_system(name)}
        self.symbols = self._open_symbols()
        self._is_familiar = cache(_is_well_known)

    def _open_symbols(self) -> set[str]:
        """What a library that links TensorFlow lacks is for TensorFlow's diagnosis to report."""
        users = (b for b in self.binaries if any(map(TENSORFLOW.role, b.needed)))
        names = self.needs.unlinked.difference(*(binary.imports for binary in users))
        names = frozenset(n for n in names if classify(n, NO_NAMES) is not Component.RUNTIME)
        if any(map(is_tensorflow_api, names)) and self._wanted(TENSORFLOW):
            return set()
        plain = NO_NAMES if self.of_machine else frozenset(n for n in names if not is_cxx(n))
        is_elf = self.platform.format == "elf"  # elsewhere the system's names come with a library
        return {*filter(is_cxx, names), *(base_system().lacks(plain) if is_elf else plain)}

    def run(self) -> Found:
        known = [p for p in PROFILES.values() if p is not TENSORFLOW and not self._is_own(p)]
        for profile in filter(self._shows, known):
            self._accept(self._chooser(profile))
        if not (self.linked or self.bundled or self.symbols):
            return self.found
        names = {canonicalize_name(each.name) for each in self.wheel.requirements}
        profiles = map(profile_of, sorted({*names, *self.finder.at_hand.named}))
        waiting = [
            self._chooser(profile)
            for profile in profiles
            if not profile.is_known and not self._is_own(profile)
            if self._wanted(profile) or profile.name in self.finder.at_hand.named
        ]
        waiting.sort(key=lambda chooser: not self._is_named_alike(chooser.profile))
        samples: dict[OtherChooser, Distribution | None] = {}
        for chooser, sample in self._samples(waiting, samples):
            if self._has_libraries(chooser, sample) or self._has_symbols(chooser, sample):
                self._accept(chooser, sample)
        # A library that was found late may have been what kept the symbols from counting.
        for chooser, seen in samples.items():
            if seen and chooser not in self.found.choosers and self._has_symbols(chooser, seen):
                self._accept(chooser, seen)
        return self.found

    def _samples(
        self, waiting: list[OtherChooser], seen: dict[OtherChooser, Distribution | None]
    ) -> Iterator[tuple[OtherChooser, Distribution]]:
        for fetch in (False, True):
            for chooser in (each for each in waiting if not seen.get(each)):
                if not (self.linked or self.bundled or self.symbols):
                    return
                if fetch and not self._is_worth_fetching(chooser.profile):
                    continue
                # An old release may lack what the wheel needs, which would then be bundled.
                newest = bool(self.linked or self.symbols)
                try:
                    sample = chooser.sample(self.wheel, self.platform, fetch=fetch, newest=newest)
                    seen[chooser] = sample
                except TargetError as error:
                    if fetch and self._is_named_alike(chooser.profile) and self.linked:
                        raise
                    self.found.unreachable += [str(error)] * fetch
                    continue
                yield from [(chooser, sample)] if sample else ()

    def _is_worth_fetching(self, profile: Profile) -> bool:
        if self._is_named_alike(profile):
            return True
        wanted = wanted_host(self.wheel, self.platform, profile)
        if wanted.extra or not wanted.names:
            return False
        if (self.symbols and not self.linked) or not all(map(self._is_on_machine, self.linked)):
            return True
        return any(
            name in self.bundled
            and not self._is_on_machine(name)
            and not self._is_familiar(library)
            for name, library in self._linked_by_own
        )

    @cached_property
    def _linked_by_own(self) -> list[tuple[str, Binary]]:
        """The libraries that the project's own link, with the quickest to look at first."""
        own = (binary for binary in self.binaries if not is_bundled(binary.member))
        linked = {file_key(name, self.platform) for binary in own for name in binary.needed}
        files = {file_key(binary.member, self.platform): binary for binary in self.binaries}
        found = ((unhashed(name), files[name]) for name in sorted(linked & files.keys()))
        return sorted(found, key=lambda pair: len(pair[1].exports))

    def _is_on_machine(self, name: str) -> bool:
        """Return whether the system has this library, which the build is then likely to use."""
        if self.platform.format == "elf":
            return any(system_files(name, self.platform.arch))
        paths = (path for binary in self.binaries for path in binary.needed)
        return any(p.startswith("/") and p.endswith(f"/{name}") and Path(p).exists() for p in paths)

    def _is_named_alike(self, profile: Profile) -> bool:
        return any(_are_alike(name, profile.name) for name in self.linked | self.bundled)

    def _is_own(self, profile: Profile) -> bool:
        """Return whether the wheel is itself a build of this host."""
        inside = (b for b in self.binaries if (b.path or "").startswith(f"{profile.module}/"))
        return self.wheel.key in profile.distributions or any(
            profile.role(b.member) for b in inside
        )

    def _wanted(self, profile: Profile) -> bool:
        return bool(wanted_host(self.wheel, self.platform, profile).names)

    def _is_required(self, profile: Profile) -> bool:
        return is_always_required(self.wheel, self.platform, profile)

    def _is_sure(self, profile: Profile) -> bool:
        """Return whether it will be installed, so that a library may be made to link it.

        One that takes the same symbols from the program that loads it would else stop loading.
        """
        return self._is_required(profile) or profile.name in self.finder.at_hand.named

    def _shows(self, profile: Profile) -> bool:
        """Return whether the wheel uses a host that has a profile, which takes no look at it."""
        if any(map(profile.role, self.linked)):
            return True
        if any(map(profile.role, self.needs.held)):
            return self._is_required(profile) or extends(self.binaries, profile)
        return any(map(Vocabulary(profile).is_api, self.symbols))

    def _chooser(self, profile: Profile) -> OtherChooser:
        from tfrepair.hosts.distribution import Distribution
        from tfrepair.hosts.others import Candidates, OtherChooser

        at_hand = self.finder.at_hand
        given: list[Given] = []
        installed: list[tuple[Distribution, str]] = []
        for name in profile.distributions:
            given += at_hand.named.get(name, ())
            if not given and (sibling := self.release.get(name)):
                given.append((Distribution(sibling), "it is another wheel of this command"))
            installed += () if given else at_hand.installed(name, self.rpaths)
        wanted = wanted_host(self.wheel, self.platform, profile)
        return OtherChooser(wanted, self.finder.supply, Candidates(given, installed), self.needs)

    def _has_libraries(self, chooser: OtherChooser, sample: Distribution) -> bool:
        """Return whether the wheel links or holds one of its libraries, of whatever release.

        What it has only bundled itself is anybody's, and has another name in each of its builds.
        What the wheel holds, or the build found elsewhere, stays the wheel's unless the host is
        sure to be installed.
        """
        paths, profile = sample.libraries_for(self.platform), chooser.profile
        files = {file_key(path, self.platform) for path in paths}
        own = {file_key(path, self.platform) for path in paths if not is_bundled(path)}
        is_named, is_required = (
            profile.name in self.finder.at_hand.named,
            self._is_required(profile),
        )
        is_this_build = is_named or wanted_host(self.wheel, self.platform, profile).is_exact
        linked = {
            name
            for name in self.linked
            if is_named or is_required or not self._is_found_outside(name, paths)
            if is_this_build or not is_bundled(name) or _are_alike(name, profile.name)
        }
        bundled = self.bundled if is_required else set()
        if bundled & own and not (is_named or self._holds_copy(sample, bundled & own)):
            self.found.namesakes |= dict.fromkeys(sorted(bundled & own), profile.name)
            bundled = bundled - own
        stems = set(map(library_stem, own))
        other_release = {
            library_stem(name)
            for name in (linked | bundled) - files
            if library_stem(name) in stems
            if _are_alike(name, profile.name) or not (name in bundled or self._is_on_machine(name))
        }
        taken = {library_stem(name) for name in bundled & own} | other_release
        if not (taken or linked & files):
            return False
        taken |= {library_stem(name) for name in linked & own}
        chooser.profile = replace(profile, libraries=tuple(sorted(taken)))
        return True

    def _is_found_outside(self, name: str, paths: Sequence[str]) -> bool:
        """Return whether the build's search gives a library that is none of the host's."""
        folders = (*self.rpaths, *library_path())
        files = (Path(folder, name) for folder in folders if folder.startswith("/"))
        found = next(filter(os.path.isfile, files), None)
        if found is None:
            return self._is_on_machine(name)
        return not found.resolve().as_posix().endswith(tuple(f"/{path}" for path in paths))

    def _holds_copy(self, sample: Distribution, names: set[str]) -> bool:
        """Return whether any of these bundled libraries is the host's by more than its name."""
        if any(_are_alike(name, sample.package.key) for name in names):
            return True
        paths = sample.libraries_for(self.platform)
        theirs = [path for path in paths if file_key(path, self.platform) in names]
        ours = (b for b in self.binaries if unhashed(file_key(b.member, self.platform)) in names)
        copies = (self.wheel.members[binary.member].opened() for binary in ours)
        return not _builds(copies, self.platform).isdisjoint(
            _builds(map(sample.open, theirs), self.platform)
        )

    def _has_symbols(self, chooser: OtherChooser, sample: Distribution) -> bool:
        """A library that is not explained may be where they come from."""
        if self.linked or not self.symbols or not sample.libraries_for(self.platform):
            return False
        if not self._is_sure(chooser.profile):
            return False
        chooser.symbols = frozenset(self.symbols)
        return bool(_answered(chooser.target_of(sample, self.platform), self.symbols))

    def _accept(self, chooser: OtherChooser, sample: Distribution | None = None) -> None:
        self.found.choosers.append(chooser)
        is_sure = self._is_sure(chooser.profile)
        chooser.is_optional = not (is_sure or chooser.profile.is_known)
        if sample:
            target = chooser.target_of(sample, self.platform)
        else:
            target = chooser.targets(self.wheel, [self.platform])[0]
        self.linked = {n for n in self.linked - target.passed_on if not target.claims(n)}
        is_api = target.vocabulary.is_api
        takes_any = is_sure and not self.linked
        chooser.symbols = frozenset(n for n in self.symbols if takes_any or is_api(n))
        self.bundled = {name for name in self.bundled if not target.claims(name)}
        self.symbols -= _answered(target, self.symbols)


def _builds(files: Iterable[AbstractContextManager[Data]], platform: Platform) -> set[bytes]:
    found = set()
    for file in files:
        with suppress(InputError), file as data:
            found.add(build_of(data, platform))
    return found


def _is_well_known(library: Binary) -> bool:
    """Return whether most of its exports are those of OpenSSL, OpenBLAS, protobuf or the like."""
    names = library.exports - library.weak
    known = (
        STABLE_NAME.match(name)
        or classify(name, NO_NAMES) is not Component.OTHER
        or not (library_of(name) or "*").endswith("*")
        for name in names
    )
    return 2 * sum(map(bool, known)) > len(names)


def _answered(target: Target, symbols: set[str]) -> set[str]:
    """Return those that it has, or that nothing else would."""
    names = sorted(symbols)
    provided = {names[position] for position in target.index.locate(names)[0].tolist()}
    return provided.union(filter(target.vocabulary.is_api, names))


def _are_alike(library: str, distribution: str) -> bool:
    """As libarrow_python and pyarrow are. It tells where to look first."""
    stem = library_stem(library).lower()
    ours, theirs = _WORD.findall(stem), _WORD.findall(distribution)
    return any(word in distribution for word in ours[:1]) or any(w in stem for w in theirs[:1])
