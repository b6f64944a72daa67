"""Choosing a wheel's targets, and diagnosing it beside each."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from tfrepair.commands.common.loading import (
    Loaded,
    holds_libraries,
    load,
    native_members,
    this_platform,
)
from tfrepair.commands.common.metadata import (
    metadata_findings,
    namesakes,
    unexamined,
    unseen_requirements,
)
from tfrepair.commands.common.results import Examination, Options, Summary, WheelResult
from tfrepair.commands.common.workers import Workers
from tfrepair.commands.finding_hosts import Finder
from tfrepair.commands.fitting import Search, review_fit
from tfrepair.commands.oldest import Span, oldest_that_fits
from tfrepair.commands.origin import Build, trace
from tfrepair.diagnose.case import Diagnosis
from tfrepair.diagnose.pins import mismatches
from tfrepair.facts.profiles import TENSORFLOW
from tfrepair.facts.tensorflow import PLUGIN_FOLDER, library_role
from tfrepair.hosts.catalog import Catalog
from tfrepair.hosts.choose import Chooser
from tfrepair.hosts.needs import Needs
from tfrepair.hosts.requirement import is_always_required
from tfrepair.hosts.target import Target
from tfrepair.hosts.tensorflow import TensorFlowChooser
from tfrepair.model import NO_NAMES, Binary, Finding, Names, Platform, Policy
from tfrepair.packages.loose import Loose
from tfrepair.packages.package import Package
from tfrepair.packages.wheel.archive import Wheel
from tfrepair.repair.plan import Host, diagnose
from tfrepair.support.errors import InputError, TargetError
from tfrepair.support.progress import Progress
from tfrepair.support.words import count
from tfrepair.symbols.components import is_tensorflow_api

# Loose libraries have no metadata, and no known place beside a host. Their rpaths are for the
# machine that they are on.
_ONLY_FOR_WHEELS = ("missing-rpath", "loose-pin")


@dataclass
class Use:
    """One host of a package, on one platform."""

    chooser: Chooser
    platform: Platform
    targets: list[Target]
    span: Span | None = None  # if older releases were searched


@dataclass
class Examiner:
    package: Package
    options: Options
    tensorflow: TensorFlowChooser
    finder: Finder
    workers: Workers
    progress: Progress
    release: Sequence[Wheel] = ()  # the other wheels of the command that it can be installed with
    rpaths: Sequence[str] = ()  # those that it had before it was bundled
    uses: list[Use] = field(default_factory=list)
    doubts: list[Finding] = field(default_factory=list)  # that all of its hosts were found

    @cached_property
    def _native(self) -> dict[str, list[Platform]]:
        return native_members(self.package)

    @property
    def policy(self) -> Policy:
        policy = self.options.policy
        return policy._replace(
            ignore=policy.ignore + _ONLY_FOR_WHEELS * isinstance(self.package, Loose)
        )

    @property
    def targets(self) -> list[Target]:
        """Those that were chosen, by `examine` or `choose_on`."""
        return [target for use in self.uses for target in use.targets]

    def examine(
        self, result: WheelResult, scratch: Path | None = None, *, to_repair: bool = False
    ) -> tuple[Loaded, list[Host]]:
        """Fill in what is found. With `scratch`, the libraries are unpacked there."""
        wheel = self.package
        platforms = sorted({platform for found in self._native.values() for platform in found})
        platforms = [] if wheel.is_tensorflow else platforms  # it would replace any target
        loaded, catalogs = self._choose(platforms, scratch)
        examinations = self._examinations(loaded, catalogs)
        first = {e.target: e.diagnosis for e in examinations}
        for use in self.uses if self.options.search else ():
            self._trace_origin(use, first[use.targets[0]], loaded.all_binaries())
            if to_repair:
                self._add_oldest(use, first.get(use.targets[0]))
        if self.targets != [catalog.target for catalog in catalogs]:
            loaded, catalogs = self._load(self.targets, scratch)
            examinations = self._examinations(loaded, catalogs)

        binaries = loaded.all_binaries()
        result.libraries, result.examinations = [*map(Summary.of, binaries)], examinations
        found = [*metadata_findings(loaded.package), *self.doubts, *self._unexamined(platforms)]
        result.findings += [
            f for f in dict.fromkeys(found) if not self.policy.ignores(f.code, None)
        ]
        for use in self.uses:
            pairs = [
                (c, e)
                for c, e in zip(catalogs, examinations, strict=True)
                if c.target in use.targets
            ]
            search = Search(use.chooser, self._diagnosis) if self.options.search else None
            review_fit(wheel, binaries, result, dict(pairs), self.policy, search, use.span)
        return loaded, [*catalogs]

    def choose_on(self, platform: Platform) -> None:
        """Choose the targets that `examine` would, for one platform."""
        if self.package.is_tensorflow:
            raise InputError(
                "it is TensorFlow itself; pass it as --tensorflow, beside another wheel"
            )
        loaded, catalogs = self._choose([platform], None, must_run=True)
        for use in self.uses if self.options.search else ():
            if use.chooser.guessed(self.package, platform):
                own = [catalog for catalog in catalogs if catalog.target is use.targets[0]]
                diagnosis = self._examinations(loaded, own)[0].diagnosis
                self._trace_origin(use, diagnosis, loaded.all_binaries())

    def other_hosts(self, binaries: Sequence[Binary], platforms: Sequence[Platform]) -> list[Use]:
        """Return its hosts but for TensorFlow."""
        uses = []
        for platform in platforms:
            rpaths = [*self.rpaths, *(rpath for binary in binaries for rpath in binary.rpaths)]
            found = self.finder.find(self.package, binaries, platform, self.release, rpaths)
            self.doubts += unseen_requirements(found.unreachable) + namesakes(found.namesakes)
            uses += [Use(c, platform, c.targets(self.package, [platform])) for c in found.choosers]
        return uses

    def _choose(
        self, platforms: Sequence[Platform], scratch: Path | None, *, must_run: bool = False
    ) -> tuple[Loaded, list[Catalog]]:
        """Where the metadata tells the targets, as it mostly does, the wheel is read only once."""
        wheel, chooser = self.package, self.tensorflow
        published = [p for p in platforms if must_run or chooser.has_tensorflow(wheel, p)]

        def tensorflow() -> list[Use]:
            return [Use(chooser, each, chooser.targets(wheel, [each])) for each in published]

        self.uses = tensorflow() if self._asks_for_tensorflow else []
        libraries = count(len(self._native), "library", "libraries")
        self.progress(f"{wheel.path.name}: reading {libraries}")
        loaded, catalogs = self._load(self.targets, scratch)
        binaries = loaded.all_binaries()
        others = self.other_hosts(binaries, platforms)
        if not self.uses and self._suits_tensorflow(binaries, others, published):
            self.uses = tensorflow()
        self.uses += others
        if len(self.targets) != len(catalogs):
            del loaded, binaries
            loaded, catalogs = self._load(self.targets, scratch)
        return loaded, catalogs

    @property
    def _asks_for_tensorflow(self) -> bool:
        wheel, project = self.package, self.options.project
        return self.tensorflow.is_given or any(
            self.tensorflow.wanted(wheel, each).names
            or project.built_with(wheel, each, TENSORFLOW).names
            for each in {
                *wheel.platforms,
                *(p for found in self._native.values() for p in found),
                *self._here,
            }
        )

    @property
    def _here(self) -> list[Platform]:
        """A wheel for any platform may have no library that tells of one."""
        return [this_platform()] * self.package.is_portable

    def _suits_tensorflow(
        self, binaries: Sequence[Binary], others: Sequence[Use], platforms: Sequence[Platform]
    ) -> bool:
        """A wheel with no sign of any host is checked against a TensorFlow that is there anyway."""
        answered = _answered(binaries, [target for use in others for target in use.targets])
        if any(_shows_tensorflow(binary, answered) for binary in binaries):
            return True
        if others or self.options.matrix:
            return not others
        is_at_hand = partial(self.tensorflow.is_at_hand, self.package)
        return not self.options.beside and all(map(is_at_hand, platforms))

    def _unexamined(self, platforms: Sequence[Platform]) -> list[Finding]:
        wheel = self.package
        if self.uses or not holds_libraries(wheel, self._native):
            return []
        has_choice = any(self.tensorflow.has_tensorflow(wheel, each) for each in platforms)
        is_asked = not (self.options.beside or self.release) or self._asks_for_tensorflow
        return [unexamined(wheel, has_choice=has_choice)] * is_asked

    def _load(
        self, targets: Sequence[Target], scratch: Path | None = None
    ) -> tuple[Loaded, list[Catalog]]:
        catalogs = [Catalog(target) for target in targets]
        debug_files = self.options.debug_files
        loaded = load(self.package, self._native, self.workers, catalogs, debug_files, scratch)
        if len({use.chooser.profile.name for use in self.uses}) > 1:
            answered = _answered(loaded.all_binaries(), self.targets)
            loaded.facts = loaded.facts._replace(of_hosts=answered)
        if isinstance(wheel := self.package, Wheel):
            optional = (t for t in targets if not is_always_required(wheel, t.platform, t.profile))
            loaded.facts = loaded.facts._replace(optional=frozenset(t.host for t in optional))
        return loaded, catalogs

    def _examinations(self, loaded: Loaded, catalogs: Sequence[Catalog]) -> list[Examination]:
        beside = partial(diagnose, loaded.all_binaries(), loaded.facts, policy=self.policy)
        return [Examination(catalog.target, beside(catalog)) for catalog in catalogs]

    def _diagnosis(self, target: Target) -> Diagnosis:
        return self._examinations(*self._load([target]))[0].diagnosis

    def _fits(self, target: Target) -> bool:
        return not mismatches(self._diagnosis(target))

    def _trace_origin(self, use: Use, found: Diagnosis, binaries: Sequence[Binary]) -> None:
        """Put a better target in the place of one that was a guess and does not fit."""
        misfits = {finding.member for finding in mismatches(found)}
        if not (misfits and use.chooser.guessed(self.package, use.platform)):
            return
        build = Build.of(
            [b for b in binaries if b.member in misfits and b.platform == use.platform]
        )
        fetch = partial(use.chooser.release, self.package, use.platform)
        with suppress(TargetError):  # an index out of reach leaves the mismatch to be reported
            versions = use.chooser.minors(self.package, use.platform, widely=True)
            if traced := trace(build, versions, fetch, self._fits):
                reason = f"it was built with {build}, as this release was"
                use.targets = [replace(traced, reason=reason)]

    def _add_oldest(self, use: Use, found: Diagnosis | None) -> None:
        """`found` is None for a target that was traced, and so fits."""
        if use.chooser.is_given or self.options.matrix or (found and mismatches(found)):
            return
        use.span = oldest_that_fits(use.chooser, self.package, use.targets[0], found, self._fits)
        use.targets += [use.span.oldest] if use.span and use.span.oldest else []


def _answered(binaries: Sequence[Binary], targets: Sequence[Target]) -> Names:
    """Return the dependencies and the unlinked imports that some of these hosts has."""
    found = NO_NAMES
    for target in targets:
        needs = Needs.of(binaries, target.platform)
        found = found.union(filter(target.claims, needs.linked), target.passed_on)
        found |= Catalog(target).provided(needs.unlinked)
    return found


def _shows_tensorflow(binary: Binary, answered: Names) -> bool:
    """Return whether it is a plugin, or links, calls or embeds TensorFlow."""
    if (binary.path or "").startswith(f"{PLUGIN_FOLDER}/") or any(map(library_role, binary.needed)):
        return True
    return any(map(is_tensorflow_api, binary.imports - answered | binary.exports))
