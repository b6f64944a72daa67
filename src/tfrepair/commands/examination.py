"""Choosing a wheel's targets, and diagnosing it beside each."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from tfrepair.commands.common.loading import Loaded, holds_libraries, load, native_members
from tfrepair.commands.common.metadata import metadata_findings
from tfrepair.commands.common.results import Examination, Options, Summary, WheelResult
from tfrepair.commands.common.workers import Workers
from tfrepair.commands.fitting import Search, review_fit
from tfrepair.commands.origin import Build, trace
from tfrepair.diagnose.case import Diagnosis
from tfrepair.diagnose.pins import mismatches
from tfrepair.facts.tensorflow import PLUGIN_FOLDER, library_role
from tfrepair.hosts.catalog import Catalog
from tfrepair.hosts.choose import Chooser
from tfrepair.hosts.target import Target
from tfrepair.model import Binary, Platform, Policy
from tfrepair.packages.loose import Loose
from tfrepair.packages.package import Package
from tfrepair.repair.plan import Host, diagnose
from tfrepair.support.errors import InputError, TargetError
from tfrepair.support.progress import Progress
from tfrepair.support.words import count
from tfrepair.symbols.components import is_tensorflow_api

# Loose libraries have no metadata, and no known place beside TensorFlow. Their rpaths are for the
# machine that they are on.
_ONLY_FOR_WHEELS = ("missing-rpath", "loose-pin")


@dataclass
class Examiner:
    package: Package
    options: Options
    chooser: Chooser
    workers: Workers
    progress: Progress

    def __post_init__(self) -> None:
        self._native = native_members(self.package)

    @property
    def policy(self) -> Policy:
        policy = self.options.policy
        return replace(
            policy, ignore=policy.ignore + _ONLY_FOR_WHEELS * isinstance(self.package, Loose)
        )

    @cached_property
    def needs_tensorflow(self) -> bool:
        """With --beside, only if one is asked for or the wheel shows some sign of it."""
        options, wheel = self.options, self.package
        if not options.beside or options.tensorflow or options.matrix:
            return True
        if any(options.project.built_with(wheel, platform).names for platform in wheel.platforms):
            return True
        loaded = load(wheel, self._native, self.workers)
        return loaded.facts.requires_tensorflow or any(
            map(_shows_tensorflow, loaded.all_binaries())
        )

    def examine(
        self, result: WheelResult, scratch: Path | None = None
    ) -> tuple[Loaded, list[Host]]:
        """Fill in what is found. With `scratch`, the libraries are unpacked there."""
        wheel, chooser = self.package, self.chooser
        platforms = sorted({platform for found in self._native.values() for platform in found})
        if wheel.is_tensorflow or not self.needs_tensorflow:  # it would replace any target
            platforms = []
        targets = chooser.targets(wheel, [p for p in platforms if chooser.has_tensorflow(wheel, p)])
        libraries = count(len(self._native), "library", "libraries")
        self.progress(f"{wheel.path.name}: reading {libraries}")
        loaded, catalogs, examinations = self._beside(targets, scratch)
        better = self._better(catalogs, examinations, loaded)
        if better != targets:
            loaded, catalogs, examinations = self._beside(better, scratch)

        binaries = loaded.all_binaries()
        unexamined = self.needs_tensorflow and not targets and holds_libraries(wheel, self._native)
        result.libraries, result.examinations = [*map(Summary.of, binaries)], examinations
        result.findings += metadata_findings(loaded.package, unexamined, self.policy)
        search = Search(chooser, self._diagnosis) if self.options.search else None
        review_fit(wheel, binaries, result, catalogs, self.policy, search)
        return loaded, [*catalogs]

    def targets_on(self, platform: Platform) -> list[Target]:
        """Those that `examine` would choose."""
        if self.package.is_tensorflow:
            raise InputError(
                "it is TensorFlow itself; pass it as --tensorflow, beside another wheel"
            )
        targets = self.chooser.targets(self.package, [platform])
        if not (self.options.search and self.chooser.guessed(self.package, platform)):
            return targets
        loaded, catalogs, examinations = self._beside(targets)
        return self._better(catalogs, examinations, loaded)

    def _beside(
        self, targets: Sequence[Target], scratch: Path | None = None
    ) -> tuple[Loaded, list[Catalog], list[Examination]]:
        catalogs = [Catalog(target) for target in targets]
        debug_files = self.options.debug_files
        loaded = load(self.package, self._native, self.workers, catalogs, debug_files, scratch)
        beside = partial(diagnose, loaded.all_binaries(), loaded.facts, policy=self.policy)
        return loaded, catalogs, [Examination(c.target, beside(c)) for c in catalogs]

    def _diagnosis(self, target: Target) -> Diagnosis:
        return self._beside([target])[2][0].diagnosis

    def _better(
        self, catalogs: Sequence[Catalog], examinations: Sequence[Examination], loaded: Loaded
    ) -> list[Target]:
        pairs = zip(catalogs, examinations, strict=True)
        return [self._built_with(c.target, e.diagnosis, loaded.all_binaries()) for c, e in pairs]

    def _built_with(self, guess: Target, found: Diagnosis, binaries: Sequence[Binary]) -> Target:
        """A better target than one that was a guess and does not fit; or else the same."""
        platform = guess.platform
        misfits = {finding.member for finding in mismatches(found)}
        if misfits and self.options.search and self.chooser.guessed(self.package, platform):
            build = Build.of(
                [b for b in binaries if b.member in misfits and b.platform == platform]
            )
            fetch = partial(self.chooser.release, self.package, platform)
            with suppress(TargetError):  # an index out of reach leaves the mismatch to be reported
                versions = self.chooser.minors(self.package, platform, widely=True)
                if traced := trace(
                    build, versions, fetch, lambda t: not mismatches(self._diagnosis(t))
                ):
                    return replace(traced, reason=f"it was built with {build}, as this release was")
        return guess


def _shows_tensorflow(binary: Binary) -> bool:
    """Return whether it is a plugin, or links, calls or embeds TensorFlow."""
    if (binary.path or "").startswith(f"{PLUGIN_FOLDER}/") or any(map(library_role, binary.needed)):
        return True
    return any(map(is_tensorflow_api, binary.imports | binary.exports))
