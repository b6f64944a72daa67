"""Applying a package's edits, checking the result, and writing it."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, count
from pathlib import Path
from posixpath import basename

from tfrepair.commands.common import tasks
from tfrepair.commands.common.assembly import write_repaired
from tfrepair.commands.common.loading import Loaded
from tfrepair.commands.common.results import Change, Examination, Summary, WheelResult
from tfrepair.commands.common.strategies import contradicting
from tfrepair.commands.common.workers import Workers
from tfrepair.diagnose.case import Diagnosis
from tfrepair.formats.elf.stub import stub_for
from tfrepair.formats.listing import Listing
from tfrepair.loader import rules_for
from tfrepair.loader.layout import shared_object
from tfrepair.loader.process import SharedObject
from tfrepair.model import Binary, Finding, Outcome, Platform, Policy, Severity, refusal
from tfrepair.packages.package import File, PlainFile
from tfrepair.packages.wheel.archive import Wheel
from tfrepair.packages.wheel.ratio import packs_too_well
from tfrepair.packages.wheel.writer import Packed
from tfrepair.repair.audit import unplanned_change
from tfrepair.repair.plan import Host, diagnose
from tfrepair.repair.safety import unmeant_moves
from tfrepair.repair.withholding import withholding
from tfrepair.support.atomic import atomic_write
from tfrepair.support.errors import UnsafeRepair
from tfrepair.support.heap import trim_heap
from tfrepair.support.progress import Progress


class Repair:
    """One package's repair. `loaded` follows the edits; its own files are never touched."""

    def __init__(
        self,
        loaded: Loaded,
        result: WheelResult,
        hosts: Sequence[Host],
        policy: Policy,
        workers: Workers,
        progress: Progress,
    ) -> None:
        self.loaded, self.result, self.hosts = loaded, result, hosts
        self.policy, self.workers, self.progress = policy, workers, progress
        self.files: dict[str, Path] = {}  # the latest edit of each member that has one
        self._packing: Iterator[Packed] = iter(())
        self._serial = count()

    def run(self, *, packing: bool, level: int | None = None) -> None:
        """Fill in the changes and remaining findings. No change is kept if an error remains."""
        examinations = self.result.examinations
        if any(f.repair is None for e in examinations for f in e.diagnosis.errors):
            return
        if contradiction := contradicting(examinations):
            examination, refusals = contradiction
            examination.remaining = [*refusals, *examination.diagnosis.findings]
            return
        while refused := self._attempt(packing, level):
            examination, plan, blockers = refused
            self.result.changes.clear()
            if not (policy := withholding(plan, self.policy, blockers)):
                examination.remaining = [*blockers, *examination.diagnosis.findings]
                return
            self.policy, self.files = policy, {}
            self.loaded.binaries = self.loaded.read_again()
            for examination, host in zip(examinations, self.hosts, strict=True):
                examination.diagnosis = self._diagnose(host)
        for examination, host in zip(examinations, self.hosts, strict=True):
            after = self._diagnose(host) if self.result.changes else examination.diagnosis
            examination.remaining = [*map(_unrepaired, after.findings)]
        if self.result.has(Severity.ERROR):
            self.result.changes.clear()

    def _attempt(
        self, packing: bool, level: int | None
    ) -> tuple[Examination, Diagnosis, list[Finding]] | None:
        """Edit for each target in turn. Returns the first that fails, its plan and its refusals."""
        pairs = zip(self.result.examinations, self.hosts, strict=True)
        # A library that one host takes away is not worth editing for another.
        order = sorted(pairs, key=lambda pair: not _removes(pair[0].diagnosis))
        for examination, host in order:
            plan = self._diagnose(host) if self.result.changes else examination.diagnosis
            blockers = [finding for finding in plan.errors if finding.repair is None]
            if not blockers:
                platform = examination.target.platform
                before = self._objects(platform)
                outcomes, blockers = self._edit(plan, platform)
                outcomes |= {} if blockers else self._add_stubs(plan)
                last = packing and examination is order[-1][0] and not blockers
                packed = self._edited() if last else []
                # The longest task goes first, and the rest are deflated during the check.
                largest = self._start_packing(packed[:1], level)
                readings = self._start_reading(outcomes)
                self._packing = chain(largest, self._start_packing(packed[1:], level))
                blockers += self._check(plan, platform, outcomes, readings)
                trim_heap()
                blockers = blockers or self._unmeant(plan, platform, before)
                del before
            if blockers:
                return examination, plan, blockers
        return None

    def _diagnose(self, host: Host) -> Diagnosis:
        return diagnose(self.loaded.all_binaries(), self.loaded.facts, host, self.policy)

    def _edited(self) -> list[str]:
        return self._largest_first(self.files)

    def _largest_first(self, members: Iterable[str]) -> list[str]:
        return sorted(members, key=lambda name: (-self._latest(name).size, name))

    def _latest(self, member: str) -> File:
        file = self.files.get(member)
        return PlainFile(member, file) if file else self.loaded.package.members[member]

    def _objects(self, platform: Platform) -> dict[str, SharedObject]:
        binaries = self.loaded.all_binaries()
        return {b.member: shared_object(b) for b in binaries if b.platform == platform}

    def _new_file(self) -> Path:
        return next(iter(self.loaded.files.values())).with_name(f"e{next(self._serial)}")

    def _edit(
        self, plan: Diagnosis, platform: Platform
    ) -> tuple[dict[str, Outcome], list[Finding]]:
        """Make the edits, and return what came of each, and the refusals."""
        loaded = self.loaded
        for name, edit in plan.edits.items():
            if edit.remove:
                before = _for_platform(loaded.binaries.pop(name), platform)
                self.result.changes.append(Change(Summary.of(before), None, edit, Outcome()))
                self.files.pop(name, None)
        names = self._largest_first(
            name
            for name, edit in plan.edits.items()
            if name in loaded.binaries and (edit.moved_to or not edit.forward)
        )
        work = []
        for name in names:
            source = self.files.get(name) or loaded.files[name]
            original = None if name in self.files else loaded.package.members[name]
            edited = self.files[name] = self._new_file()
            what = (loaded.readings[name], platform.arch, plan.edits[name])
            arguments = (source, original, edited, *what)
            work.append((name, partial(tasks.edit_library, *arguments)))

        outcomes, refusals, results = {}, [], self.workers.start(work)
        trim_heap()
        for number, (name, done) in enumerate(zip(names, results, strict=True), 1):
            self.progress(f"{loaded.package.path.name}: edited library {number} of {len(names)}")
            if isinstance(done, UnsafeRepair):
                refusals.append(refusal(name, done.reason, done.at_source))
            else:
                outcomes[name] = done
        return outcomes, refusals

    def _add_stubs(self, plan: Diagnosis) -> dict[str, Outcome]:
        """Write the stubs, and move the libraries that one replaces. Returns the new members."""
        loaded, new = self.loaded, {}
        moved = {name: edit.moved_to for name, edit in plan.edits.items() if edit.moved_to}
        for old, member in moved.items():
            self.files[member], new[member] = self.files[old], old
        for member, stub in plan.stubs.items():
            with self._latest(moved.get(stub.library, stub.library)).opened() as data:
                content = stub_for(data, stub)
            self.files[member], new[member] = self._new_file(), stub.library
            self.files[member].write_bytes(content)
        for member, library in new.items():
            path = loaded.package.installed_path(member)
            loaded.readings[member] = loaded.readings[library]._replace(member=member, path=path)
        return {member: Outcome() for member in new if member not in moved}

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
        old = {
            name: _for_platform(binaries[name], platform) for name in outcomes if name in plan.edits
        }
        for name, read in zip(outcomes, readings, strict=True):
            if isinstance(read, UnsafeRepair):
                refusals.append(refusal(name, read.reason, read.at_source))
            else:
                binaries[name] = [listing.binary(self.loaded.interner) for listing in read]
        for name, before in () if refusals else old.items():
            edit, outcome = plan.edits[name], outcomes[name]
            after = _for_platform(binaries.get(edit.moved_to or name) or binaries[name], platform)
            if not after.is_stub and (
                surprise := unplanned_change(before, after, edit.keeping(outcome.kept))
            ):
                refusals.append(refusal(name, f"the edit did not come out as planned: {surprise}"))
            asked = set(after.needed).difference(before.needed)
            links = {
                m: stub.library
                for m, stub in plan.stubs.items()
                if stub.auxiliary and basename(m) in asked
            }
            withdrawn = edit.withdrawn(before.exports)
            self.result.changes.append(
                Change(Summary.of(before), Summary.of(after), edit, outcome, withdrawn, links)
            )
        return refusals

    def _unmeant(
        self, plan: Diagnosis, platform: Platform, before: dict[str, SharedObject]
    ) -> list[Finding]:
        """Return a refusal if the model shows that the written files move another reference."""
        facts, after = self.loaded.facts, list(self._objects(platform).values())
        rules, globally = rules_for(platform.format, facts.libc), facts.openings.asks_for_global
        return (
            list(unmeant_moves(rules, before, after, plan, globally=globally)) if plan.edits else []
        )

    @property
    def contents(self) -> dict[str, Path | None]:
        """The new content of each member that changes; None if it is removed."""
        removed = (change.before.member for change in self.result.changes if change.after is None)
        return {**dict.fromkeys(removed), **self.files} if self.result.changes else {}

    def write(self, output: Path, scratch: Path) -> None:
        """Write the repaired wheel."""
        wheel, changes = self.loaded.package, self.result.changes
        assert isinstance(wheel, Wheel)
        changed = dict(zip(self._edited(), self._packing, strict=True))
        with atomic_write(output) as file:
            if changes or wheel.record_faults or packs_too_well(wheel):
                write_repaired(wheel, file, changes, changed, self.result.examinations, scratch)
            else:
                with wheel.path.open("rb") as original:
                    shutil.copyfileobj(original, file)


def _removes(plan: Diagnosis) -> bool:
    return any(edit.remove for edit in plan.edits.values())


def _for_platform(binaries: list[Binary], platform: Platform) -> Binary:
    return next(binary for binary in binaries if binary.platform == platform)


def _unrepaired(finding: Finding) -> Finding:
    """A finding that outlived its own repair means that the edit cannot be trusted."""
    if finding.repair is None:
        return finding
    reason = f"its {finding.code} would remain after the edit"
    refused = refusal(finding.member, reason, finding.at_source)
    return refused._replace(symbols=finding.symbols, evidence=(finding.message,))
