"""An examination's faults as the report lists them: by package, and a failure's cause first."""

from collections.abc import Iterator
from typing import cast

from tfrepair.commands.common.document import finding_report
from tfrepair.commands.doctor.advice import Adviser, steps
from tfrepair.commands.doctor.diagnosis import Examined
from tfrepair.commands.doctor.inquest import Inquest
from tfrepair.diagnose.failures.fault import Fault
from tfrepair.model import Severity
from tfrepair.packages.installed import Installed
from tfrepair.report.types import Advice, DoctorFinding, PackageReport

_EXPERIMENT = "add --fix to this command: it runs the program several times, to try what may help"


def package_reports(
    examined: Examined, adviser: Adviser | None = None, inquest: Inquest | None = None
) -> list[PackageReport]:
    """Return each package that is harmed, the likeliest cause of a crash first."""
    found: dict[Installed, list[DoctorFinding]] = {}
    for fault, finding in _findings(examined, adviser, inquest):
        found.setdefault(fault.package, []).append(finding)
    reports: list[PackageReport] = []
    for package in dict.fromkeys([*found, *examined.unreadable]):
        own, error = found.get(package, []), examined.unreadable.get(package)
        is_error = any(finding["severity"] == "error" for finding in own)
        reports.append(
            {
                "name": package.name,
                "version": package.version,
                "status": "failed" if error else "errors" if is_error else "warnings",
                "error": error,
                "findings": own,
                "advice": _advice(adviser, package, inquest) if adviser and not error else [],
            }
        )
    return reports


def _findings(
    examined: Examined, adviser: Adviser | None, inquest: Inquest | None
) -> Iterator[tuple[Fault, DoctorFinding]]:
    if not inquest:
        yield from ((fault, _finding(fault)) for fault in examined.faults)
        return
    if cause := inquest.cause:
        yield cause, {**_finding(cause), "in_run": "cause"}
    others = []
    for fault in (f for f in examined.faults if not (cause and _is_same(f, cause))):
        is_met, is_error = inquest.meets(fault), fault.finding.severity is Severity.ERROR
        is_harmless = is_met is False or not inquest.has_failed
        if is_error and is_harmless and adviser and not adviser.can_cure(fault):
            fault = fault.graded(Severity.WARNING)
        finding = _finding(fault)
        if is_met is not None:
            finding["in_run"] = "met" if is_met else "unmet"
        others.append((fault, finding))
    yield from sorted(others, key=lambda o: (o[1]["severity"] != "error", o[1].get("in_run", "")))


def _is_same(fault: Fault, cause: Fault) -> bool:
    """A package that cannot load has one finding of a kind, whichever library stands for it."""
    return fault.key == cause.key if fault.collision else fault.key[:2] == cause.key[:2]


def _finding(fault: Fault) -> DoctorFinding:
    report = cast(DoctorFinding, finding_report(fault.finding))
    if other := fault.other:
        package = fault.collision.other.package if fault.collision else other.package
        report["other"] = {"package": str(package), "library": other.member}
    return report


def _advice(adviser: Adviser, package: Installed, inquest: Inquest | None) -> list[Advice]:
    found = adviser.advice(package)
    if not (inquest and (cause := inquest.cause) and cause.package is package):
        return found
    own = steps(cause)
    if inquest.workarounds is not None:  # what was tried and did not work is not advised
        untried = ("import-order", "repair")
        own = [*inquest.workarounds, *own]
        found = [each for each in found if each["action"] not in untried]
    elif inquest.scene.run and (cause.workarounds or inquest.inquiry.invites_edits):
        own.append({"action": "repair", "text": _EXPERIMENT})
        found = [each for each in found if each["action"] != "repair"]
    told = {each["action"] for each in own}.intersection(("pin", "install", "search-path"))
    return own + [each for each in found if each not in own and each["action"] not in told]
