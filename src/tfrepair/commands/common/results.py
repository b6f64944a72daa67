"""What a run is asked to do, and what came of each wheel."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tfrepair.diagnose.case import Diagnosis
from tfrepair.diagnose.pins import Pin
from tfrepair.hosts.project import Project
from tfrepair.hosts.target import Target
from tfrepair.model import (
    NO_NAMES,
    Binary,
    Edit,
    Finding,
    Names,
    Outcome,
    Platform,
    Policy,
    Severity,
)
from tfrepair.model.binary import DebugMatch
from tfrepair.repair.remedies import Neighbours
from tfrepair.report.types import BundlingReport, VerificationReport


class Bundling(NamedTuple):
    wanted: bool | None = None  # None: when the wheel needs it and this system can
    plat: str | None = None
    exclude: tuple[str, ...] = ()
    require_archs: str | None = None
    only_plat: bool = False
    lib_sdir: str | None = None
    add_path: tuple[str, ...] = ()
    no_dll: tuple[str, ...] = ()
    require_target_macos_version: str | None = None
    arguments: tuple[str, ...] = ()  # each is one word, perhaps after the tool's name and a colon
    strip: bool = False
    compression: int | None = None
    verbose: int = 0


class Verifying(NamedTuple):
    script: Path | None = None
    ops: tuple[str, ...] = ()  # that must be registered
    skip: tuple[str, ...] = ()  # globs of libraries that are not to be loaded
    timeout: float = 300
    dependencies: bool = True  # install the wheel's other requirements


class Options(NamedTuple):
    tensorflow: tuple[str, ...] = ()
    beside: tuple[str, ...] = ()  # wheels, requirements and environments
    separate_pybind11: bool = False
    project: Project = Project()
    policy: Policy = Policy()
    debug_files: tuple[Path, ...] = ()
    jobs: int | None = None
    wheel_dir: Path = Path("wheelhouse")
    dry_run: bool = False
    matrix: bool = False
    search: bool = False  # download other releases: one that fits, and the oldest that does
    bundling: Bundling = Bundling()
    verify: bool = False  # for `fix`
    verifying: Verifying = Verifying()


class Summary(NamedTuple):
    """What a report says of a `Binary`, whose sets of names are too large to keep for that."""

    member: str
    platform: Platform
    name: str | None
    needed: tuple[str, ...]
    rpaths: tuple[str, ...]
    exports: int
    imports: int
    initialisers: int
    debug_matches: tuple[DebugMatch, ...] = ()

    @staticmethod
    def of(binary: Binary) -> Summary:
        identity = binary.member, binary.platform, binary.name, binary.needed, binary.rpaths
        imports = len(binary.imports) + len(binary.optional_imports)
        counts = len(binary.exports), imports, binary.initialisers
        return Summary(*identity, *counts, binary.debug_matches)


class Change(NamedTuple):
    """One edit of one library."""

    before: Summary
    after: Summary | None  # None if it was removed
    edit: Edit  # as planned: it still shares what `outcome` kept
    outcome: Outcome
    withdrawn: Names = NO_NAMES  # exports that no longer answer under their names
    links: Mapping[str, str] = {}  # its new stubs, and where each leads


class Companions(Neighbours):
    """Neighbours that nobody named: the other wheels of the command."""


@dataclass
class Examination:
    """A wheel beside one target."""

    target: Target | Neighbours
    diagnosis: Diagnosis  # of the wheel as it came
    remaining: list[Finding] | None = None  # after `fix`

    @property
    def standing(self) -> list[Finding]:
        return self.diagnosis.findings if self.remaining is None else self.remaining


@dataclass
class WheelResult:
    input: Path
    output: Path | None = None  # set once it is written
    error: str | None = None  # why it could not be processed
    examinations: list[Examination] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    libraries: list[Summary] = field(default_factory=list)  # before the repair
    findings: list[Finding] = field(default_factory=list)  # of its metadata, whatever the target
    pins: list[Pin] = field(default_factory=list)  # one for each host and platform
    bundling: BundlingReport | None = None
    stripped: list[str] = field(default_factory=list)
    verifications: list[VerificationReport] = field(default_factory=list)

    def has(self, severity: Severity) -> bool:
        standing = (finding for found in self.examinations for finding in found.standing)
        return any(finding.severity is severity for finding in (*self.findings, *standing))

    @property
    def failed_verification(self) -> bool:
        return not all(verification["passed"] for verification in self.verifications)
