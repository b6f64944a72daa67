"""The documents about wheels, and the parts that every document has."""

from typing import Final, Literal, TypedDict

SCHEMA: Final = 1
Status = Literal[
    "clean", "warnings", "errors", "unchanged", "repaired", "refused", "verified", "failed"
]
Mode = Literal["global", "local"]
Order = Literal["tensorflow-first", "host-first", "wheel-first"]
Stage = Literal["libraries", "python"]
RunOutcome = Literal["passed", "error", "crash", "hang", "missing-op", "misbound"]


class EmbeddedReport(TypedDict):
    name: str  # such as "OpenSSL"
    version: str | None


class Named(TypedDict, total=False):
    """Reports that earlier releases stored lack this."""

    embedded: list[EmbeddedReport]  # the libraries that are meant, which `other` does not tell


class SymbolPlace(TypedDict):
    package: str
    library: str


class Colliding(Named, total=False):
    """Only `doctor` gives this, for a collision between two packages."""

    other: SymbolPlace


class FindingReport(Colliding):
    code: str
    severity: Literal["error", "warning", "info"]
    library: str | None
    component: str | None
    message: str
    repair: str | None
    at_source: str
    evidence: list[str]
    symbols: list[str]


class CopyReport(Named):
    library: str
    component: str
    version: str | None
    exported: int
    hidden: int
    strong: int
    by_strings: bool


class OfHost(TypedDict, total=False):
    """Only what is about a host other than TensorFlow has this."""

    host: str  # what sentences call it, such as "PyTorch"


class TensorFlowReport(OfHost):
    """A release of a host."""

    distribution: str
    version: str
    platform: str
    mode: Mode
    location: str
    reason: str


class Besides(TypedDict, total=False):
    """Reports that earlier releases stored lack this."""

    beside: list[str]  # if the target is not a host: the packages of --beside


class TargetReport(TensorFlowReport, Besides):
    protobuf: str | None
    abseil: str | None
    cxx_abi: str | None
    copies: list[CopyReport]
    findings: list[FindingReport]  # in the wheel as it came
    remaining: list[FindingReport]  # in what `fix` made of it; for `check`, the same


class LibraryState(TypedDict):
    needed: list[str]
    rpaths: list[str]
    exports: int
    imports: int
    initialisers: int


class Assured(TypedDict, total=False):
    """Reports that earlier releases stored lack this."""

    assurance: Literal["loader", "exact", "inferred"]


class Renaming(TypedDict, total=False):
    """Reports that earlier releases stored lack these."""

    aliased: list[str]  # renamed symbols that are still exported under their old names too
    withdrawn: list[str]  # exports that no longer answer under their names
    new_name: str | None  # the library's new soname or install name
    lost_name: str | None  # the soname that it no longer answers to
    links: dict[str, str]  # each new stub that it asks for, and the library to which that leads
    moved_to: str | None  # its new path in the wheel
    forwarded: bool  # its old path holds a library that only loads it


class Shrinking(TypedDict, total=False):
    """In bytes of the compressed library. Reports that earlier releases stored lack these."""

    saved_bytes: int  # by `--shrink`


class ChangeReport(Assured, Renaming, Shrinking):
    library: str
    arch: str
    actions: list[str]
    before: LibraryState
    after: LibraryState | None
    hidden: list[str]
    protected: list[str]
    renamed: dict[str, str]
    shared: list[str]
    guarded: list[str]
    retired: list[str]
    relinked: int
    notes: list[str]


class LibraryReport(TypedDict):
    library: str
    arch: str
    tensorflow: list[str]  # the installed TensorFlow's libraries that it links
    siblings: list[str]  # the wheel's own libraries that it links


class PinReport(OfHost):
    platform: str
    declared: str | None
    extra: str | None  # set if only an extra declares it
    suggested: str | None  # the requirement that the checked releases show to be true
    fits: list[str]  # versions, among the targets and any that were searched


class BundlingReport(TypedDict):
    tool: str
    wheel: str  # its file name afterwards
    added: list[str]


class RunReport(TypedDict):
    mode: Mode
    order: Order | Literal["neighbours-first"]
    stage: Stage
    outcome: RunOutcome
    problems: list[str]
    output: str  # the end of what a failed process printed


class BindingReport(TypedDict):
    """Where the loader bound one library's symbols, over all runs."""

    library: str
    read: int
    unread: int  # no run showed where these go, as when none loaded the library
    isolated: int  # of those read: how many must stay in the wheel
    shared: int  # and how many must come from the host
    not_isolated: list[str]
    not_shared: list[str]
    captured: dict[str, list[str]]  # by component: others that the host took over


class WithBindings(TypedDict, total=False):
    """Reports that earlier releases stored lack these."""

    bindings: list[BindingReport] | None  # None on a system where they are not read
    skipped: dict[str, str]  # by mode: why the host itself cannot be imported in it


class VerificationReport(WithBindings):
    tensorflow: TensorFlowReport
    passed: bool
    ops: dict[str, list[str]]  # by library
    runs: list[RunReport]


class BypassReport(TypedDict):
    """How to have a refused wheel written all the same."""

    ignore: list[str]  # a value for each --ignore
    risks: list[str]


class WithBypass(TypedDict, total=False):
    """Reports that earlier releases stored lack this."""

    bypass: BypassReport | None


class WheelReport(WithBypass):
    input: str
    output: str | None
    status: Status
    error: str | None
    targets: list[TargetReport]
    changes: list[ChangeReport]
    libraries: list[LibraryReport]
    findings: list[FindingReport]  # of its metadata, whatever the target
    pins: list[PinReport]
    bundling: BundlingReport | None
    stripped: list[str]
    verifications: list[VerificationReport]


class Header(TypedDict):
    schema: Literal[1]
    tfrepair: str
    exit_code: int


class Configured(Header, total=False):
    """Reports that earlier releases stored lack these."""

    settings_file: str | None  # the file whose [tool.tfrepair] was used


class Report(Configured):
    command: Literal["check", "fix", "verify"]
    dry_run: bool
    wheels: list[WheelReport]


class Delta(TypedDict):
    added: list[str]
    removed: list[str]


class FileDiff(TypedDict):
    path: str
    status: Literal["added", "removed", "changed", "renamed"]
    old_path: str | None
    old_size: int | None
    new_size: int | None


class LibraryDiff(TypedDict):
    library: str
    arch: str
    before: LibraryState | None
    after: LibraryState | None
    needed: Delta
    rpaths: Delta
    exports: dict[str, Delta]  # by component
    imports: dict[str, Delta]
    replaceable: dict[str, Delta]  # of the exports that stayed: those the loader may rebind


class WheelSummary(TypedDict):
    path: str
    size: int
    unpacked_size: int
    files: int


class DiffReport(Header):
    command: Literal["diff"]
    old: WheelSummary
    new: WheelSummary
    tags: Delta
    requirements: Delta
    files: list[FileDiff]
    libraries: list[LibraryDiff]
