"""The way past a refusal: which findings to ignore so that `fix` writes the wheel, at what risk."""

import glob
from collections.abc import Iterator, Sequence

from tfrepair.commands.common.results import Examination, WheelResult
from tfrepair.model import Finding, Severity
from tfrepair.report.types import BypassReport

_RISKS = {
    "split-runtime": "the copy stays in use, and can crash or silently corrupt data",
    "exposed-copy": "the copy is left open to the host's, and can crash beside it",
    "captured-symbols": "whichever of the two packages is imported later can crash",
    "soname-clash": "whichever of the two packages is imported later gets the other's library",
    "merged-state": "the two packages share variables that each means differently, and can crash",
    "static-libstdcxx": "the library can crash beside any other C++ library",
    "pybind11-type": "the two packages cannot be imported in one process",
    "version-mismatch": "the library will fail beside this release if it is ever loaded",
    "unresolved-import": "the library will not load unless something else provides those symbols",
    "missing-dependency": "the library may not load",
    "missing-rpath": "the library loads only after its host",
    "grafted-tensorflow": "the ops register with the bundled TensorFlow, and go missing",
    "grafted-host": "the wheel runs on its own copy of the host, and can silently go wrong",
    "plugin-double-load": "`import tensorflow` aborts where two paths lead to the plugin",
}
# A refusal is put down to the first of these that the library has, and else to all of its repairs.
_LIKELY_CAUSES = ("split-runtime", "plugin-double-load")


def bypass(result: WheelResult) -> BypassReport | None:
    """Return the --ignore values that get past the errors with no repair, if there are any."""
    members: dict[str, set[str]] = {}
    affected: dict[str, set[str | None]] = {}
    for examination in result.examinations:
        for finding in _to_ignore(examination):
            members.setdefault(finding.code, set()).add(finding.member or "")
        for finding in examination.diagnosis.findings:
            affected.setdefault(finding.code, set()).add(finding.member)
    rules = []
    for code, chosen in sorted(members.items()):
        everywhere = len(chosen) > 1 and chosen >= affected.get(code, set())
        rules += [code] if everywhere else [f"{code}:{glob.escape(m)}" for m in sorted(chosen)]
    return {"ignore": rules, "risks": [_RISKS[code] for code in sorted(members)]} if rules else None


def _to_ignore(examination: Examination) -> Iterator[Finding]:
    findings = [f for f in examination.diagnosis.findings if f.code in _RISKS]
    for error in examination.standing:
        if error.severity is not Severity.ERROR or error.repair:
            continue
        causes = [error] if error.code in _RISKS else _behind(error, findings)
        yield from causes
        # Libraries that pass objects to one another go without a repair together.
        codes = {cause.code for cause in causes} & {"split-runtime", "exposed-copy"}
        for group in examination.diagnosis.groups:
            if error.member in group:
                yield from (f for f in findings if f.code in codes and f.member in group)


def _behind(refusal: Finding, findings: Sequence[Finding]) -> list[Finding]:
    """Return the findings whose repair was refused."""
    own = [finding for finding in findings if finding.member == refusal.member]
    for code in _LIKELY_CAUSES:
        if likely := [finding for finding in own if finding.code == code]:
            return likely
    # A library that needs nothing itself is edited only to follow its siblings.
    return [f for f in own if f.repair] or [f for f in findings if f.repair and f.component]
