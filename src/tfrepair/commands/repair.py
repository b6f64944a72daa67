"""Applying a wheel's edits, checking the result, and writing it."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, count
from pathlib import Path

from tfrepair.commands.common import tasks
from tfrepair.commands.common.assembly import write_repaired
from tfrepair.commands.common.loading import Loaded
from tfrepair.commands.common.results import Change, Examination, Summary, WheelResult
from tfrepair.commands.common.workers import Workers
from tfrepair.diagnose.case import Diagnosis
from tfrepair.formats.elf.forwarder import forwarder
from tfrepair.formats.listing import Listing
from tfrepair.hosts.catalog import Catalog
from tfrepair.model import Binary, Finding, Outcome, Platform, Policy, Severity, refusal
from tfrepair.packages.wheel.ratio import packs_too_well
from tfrepair.packages.wheel.writer import Packed
from tfrepair.repair.audit import unplanned_change
from tfrepair.repair.plan import diagnose
from tfrepair.repair.withholding import withholding
from tfrepair.support.atomic import atomic_write
from tfrepair.support.errors import UnsafeRepair
from tfrepair.support.heap import trim_heap
from tfrepair.support.progress import Progress


class Repair:
    """One wheel's repair. `loaded` follows the edits; the wheel on disk is never touched."""

    def __init__(
        self,
        loaded: Loaded,
        result: WheelResult,
        catalogs: list[Catalog],
        policy: Policy,
        workers: Workers,
        progress: Progress,
    ) -> None:
        self.loaded, self.result, self.catalogs = loaded, result, catalogs
        self.policy, self.workers, self.progress = policy, workers, progress
        self.files: dict[str, Path] = {}  # the latest edit of each member that has one
        self._packing: Iterator[Packed] = iter(())
        self._serial = count()

    def run(self, *, packing: bool, level: int | None = None) -> None:
        """Fill in the changes and remaining findings. No change is kept if an error remains."""
        examinations = self.result.examinations
        if any(f.repair is None for e in examinations for f in e.diagnosis.errors):
            return
        while refused := self._attempt(packing, level):
            examination, plan, blockers = refused
            self.result.changes.clear()
            if not (policy := withholding(plan, self.policy, blockers)):
                examination.remaining = [*blockers, *examination.diagnosis.findings]
                return
            self.policy, self.files = policy, {}
            self.loaded.binaries = self.loaded.read_again()
            for examination, catalog in zip(examinations, self.catalogs, strict=True):
                examination.diagnosis = self._diagnose(catalog)
        for examination, catalog in zip(examinations, self.catalogs, strict=True):
            after = self._diagnose(catalog) if self.result.changes else examination.diagnosis
            examination.remaining = [*map(_unrepaired, after.findings)]
        if self.result.has(Severity.ERROR):
            self.result.changes.clear()

    def _attempt(
        self, packing: bool, level: int | None
    ) -> tuple[Examination, Diagnosis, list[Finding]] | None:
        """Edit for each target in turn. Returns the first that fails, its plan and its refusals."""
        examinations = self.result.examinations
        for examination, catalog in zip(examinations, self.catalogs, strict=True):
            plan = self._diagnose(catalog) if self.result.changes else examination.diagnosis
            blockers = [finding for finding in plan.errors if finding.repair is None]
            if not blockers:
                platform = catalog.target.platform
                outcomes, blockers = self._edit(plan, platform)
                last = packing and examination is examinations[-1] and not blockers
                packed = self._edited() if last else []
                # The longest task goes first, and the rest are deflated during the check.
                largest = self._start_packing(packed[:1], level)
                readings = self._start_reading(outcomes)
                self._packing = chain(largest, self._start_packing(packed[1:], level))
                blockers += self._check(plan, platform, outcomes, readings)
            if blockers:
                return examination, plan, blockers
        return None

    def _diagnose(self, catalog: Catalog) -> Diagnosis:
        return diagnose(self.loaded.all_binaries(), self.loaded.facts, catalog, self.policy)

    def _edited(self) -> list[str]:
        return self._largest_first(self.files.keys() & self.loaded.binaries.keys())

    def _largest_first(self, members: set[str]) -> list[str]:
        return sorted(members, key=lambda name: (-self.loaded.wheel.members[name].size, name))

    def _edit(
        self, plan: Diagnosis, platform: Platform
    ) -> tuple[dict[str, Outcome], list[Finding]]:
        """Make the edits, and return what came of each, and the refusals."""
        loaded = self.loaded
        for name, edit in plan.edits.items():
            if edit.remove:
                before = _for_platform(loaded.binaries.pop(name), platform)
                self.result.changes.append(Change(Summary.of(before), None, edit, Outcome()))
        names = self._largest_first(plan.edits.keys() & loaded.binaries.keys())
        work = []
        for name in names:
            source = self.files.get(name, loaded.files[name])
            original = None if name in self.files else loaded.wheel.members[name]
            edited = self.files[name] = source.with_name(f"{source.name}e{next(self._serial)}")
            what = (loaded.readings[name], platform.arch, plan.edits[name])
            arguments = (source, original, edited, *what)
            work.append((name, partial(tasks.edit_library, *arguments)))

        outcomes, refusals, results = {}, [], self.workers.start(work)
        trim_heap()
        for number, (name, done) in enumerate(zip(names, results, strict=True), 1):
            self.progress(f"{loaded.wheel.path.name}: edited library {number} of {len(names)}")
            if isinstance(done, UnsafeRepair):
                refusals.append(refusal(name, done.reason, done.at_source))
            else:
                outcomes[name] = done
        return outcomes, refusals

    def _start_reading(self, names: Iterable[str]) -> Iterator[list[Listing] | UnsafeRepair]:
        readings = self.loaded.readings
        return self.workers.start(
            [(name, partial(tasks.read_edited, self.files[name], readings[name])) for name in names]
        )

    def _start_packing(self, names: list[str], level: int | None) -> Iterator[Packed]:
        return self.workers.start(
            [(n, partial(tasks.pack_file, self.files[n], level)) for n in names]
        )

    def _check(
        self,
        plan: Diagnosis,
        platform: Platform,
        outcomes: dict[str, Outcome],
        readings: Iterator[list[Listing] | UnsafeRepair],
    ) -> list[Finding]:
        """Compare each library, read again from its bytes, with the plan. Returns the refusals."""
        binaries, refusals = self.loaded.binaries, []
        for (name, outcome), read in zip(outcomes.items(), readings, strict=True):
            if isinstance(read, UnsafeRepair):
                refusals.append(refusal(name, read.reason, read.at_source))
                continue
            trim_heap()
            before = _for_platform(binaries[name], platform)
            binaries[name] = [listing.binary(self.loaded.interner) for listing in read]
            after = _for_platform(binaries[name], platform)
            edit = plan.edits[name]
            if surprise := unplanned_change(before, after, edit.keeping(outcome.kept)):
                refusals.append(refusal(name, f"the edit did not come out as planned: {surprise}"))
            self.result.changes.append(Change(Summary.of(before), Summary.of(after), edit, outcome))
        return refusals

    def forwarders(self) -> dict[str, bytes]:
        """Return what takes the old path of each renamed library that may be opened there."""
        return {
            change.before.member: forwarder(self.files[change.before.member], name)
            for change in self.result.changes
            if change.edit.forward and (name := change.edit.file_name)
        }

    def write(self, output: Path, scratch: Path) -> None:
        wheel, changes = self.loaded.wheel, self.result.changes
        changed = dict(zip(self._edited(), self._packing, strict=True))
        with atomic_write(output) as file:
            if changes or wheel.record_faults or packs_too_well(wheel):
                stubs, examinations = self.forwarders(), self.result.examinations
                write_repaired(wheel, file, changes, changed, stubs, examinations, scratch)
            else:
                with wheel.path.open("rb") as original:
                    shutil.copyfileobj(original, file)


def _for_platform(binaries: list[Binary], platform: Platform) -> Binary:
    return next(binary for binary in binaries if binary.platform == platform)


def _unrepaired(finding: Finding) -> Finding:
    """A finding that outlived its own repair means that the edit cannot be trusted."""
    if finding.repair is None:
        return finding
    reason = f"its {finding.code} would remain after the edit"
    refused = refusal(finding.member, reason, finding.at_source)
    return replace(refused, symbols=finding.symbols, evidence=(finding.message,))
