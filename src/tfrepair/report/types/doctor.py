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
    action: Literal[
        "repair",
        "pin",
        "import-order",
        "rebuild",
        "search-path",
        "upgrade",
        "opt-in",
        "install",
        "preload",
        "variable",
        "change",
    ]
    text: str


class DoctorFinding(FindingReport, total=False):
    """With a program or an error's text, a finding says what it has to do with that."""

    in_run: Literal["cause", "met", "unmet"]


class PackageReport(TypedDict):
    name: str
    version: str
    status: Literal["errors", "warnings", "failed"]
    error: str | None
    findings: list[DoctorFinding]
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


class ExperimentReport(TypedDict):
    tried: str
    runs: int
    passes: int
    verdict: Literal["helps", "fails", "unproved", "control"]
    ending: str  # of the last run that was made with the change


class Experimented(TypedDict, total=False):
    """Reports that earlier releases stored lack this."""

    experiments: list[ExperimentReport]


class LoadReport(SymbolPlace):
    """A library in a process. One that is no package's is named by its path."""

    how: Literal["start", "dependency", "local", "global"]
    lazy: bool
    by: SymbolPlace | None  # the library that needed or opened it


class FailedLoadReport(TypedDict):
    name: str
    by: SymbolPlace
    message: str


class CrossingReport(TypedDict):
    """References of one library that the loader bound to a library of another package."""

    user: SymbolPlace
    provider: SymbolPlace
    linked: bool  # the user depends on the provider, and so means it
    count: int
    symbols: list[str]  # the first of them


class ProcessReport(TypedDict):
    program: str
    loads: list[LoadReport]  # in order
    failed_loads: list[FailedLoadReport]
    crossings: list[CrossingReport]


class FrameReport(SymbolPlace):
    symbol: str


class PythonLineReport(TypedDict):
    file: str
    line: int
    function: str


class WatchReport(TypedDict):
    """One run of the user's program. It holds no argument and no variable of that."""

    program: str
    outcome: RunOutcome
    ending: str
    status: int | None  # its exit code, or minus the number of a signal
    output: str  # the end of it, if it failed
    python: list[PythonLineReport]  # innermost first
    frames: list[FrameReport]  # native, innermost first
    processes: list[ProcessReport]  # the one that failed first


class TreatmentReport(Experimented):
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
    run: WatchReport | None  # after a cure, the last one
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
