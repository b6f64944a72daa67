"""The documents about an installed environment."""

from typing import Literal, TypedDict

from tfrepair.report.types.wheels import (
    ChangeReport,
    Configured,
    FindingReport,
    Header,
    RunOutcome,
    SymbolPlace,
    TensorFlowReport,
)


class Advice(TypedDict):
    action: Literal["repair", "pin", "import-order", "rebuild", "search-path", "upgrade", "opt-in"]
    text: str


class PackageReport(TypedDict):
    name: str
    version: str
    status: Literal["errors", "warnings", "failed"]
    error: str | None
    findings: list[FindingReport]
    advice: list[Advice]


class PluginFolderReport(TypedDict):
    folder: str
    paths: list[str]  # by which TensorFlow reaches it
    unguarded: list[str]  # the plugins in it that cannot be initialised twice
    advice: list[Advice]


class CureReport(TypedDict):
    """What `doctor --fix` changes in one package."""

    name: str
    version: str
    codes: list[str]  # of the findings that it ends
    files: list[str]  # that are replaced, added or removed
    changes: list[ChangeReport]
    costs: list[str]


class RestoredReport(TypedDict):
    name: str
    version: str
    files: list[str]


class LeftReport(TypedDict):
    """A package that was not changed."""

    name: str
    version: str
    reason: str


class ScriptReport(TypedDict):
    when: Literal["before", "after"]
    outcome: RunOutcome
    problems: list[str]
    output: str


class TreatmentReport(TypedDict):
    action: Literal["fix", "undo"]
    dry_run: bool
    found: list[PackageReport]  # before `--fix`
    cures: list[CureReport]
    rolled_back: bool  # the script failed after the cures, so they were undone
    restored: list[RestoredReport]  # by `--undo`, or after a run that was cut off
    left: list[LeftReport]
    script: list[ScriptReport]


class Treated(Configured, total=False):
    """Reports that earlier releases stored lack these."""

    treatment: TreatmentReport | None
    unfinished: list[str]  # packages that a run which was cut off has left half changed


class DoctorReport(Treated):
    command: Literal["doctor"]
    environment: str
    tensorflow: TensorFlowReport | None
    examined: list[str]  # every package with native libraries
    packages: list[PackageReport]  # with something to report, as the run leaves them
    plugin_folders: list[PluginFolderReport]


class NearMatch(SymbolPlace):
    symbol: str
    demangled: str
    difference: str


class SymbolReport(Header):
    command: Literal["doctor-symbol"]
    environment: str
    tensorflow: TensorFlowReport | None
    symbol: str
    demangled: str
    providers: list[SymbolPlace]
    needed_by: list[SymbolPlace]
    near_matches: list[NearMatch]
    advice: list[Advice]
