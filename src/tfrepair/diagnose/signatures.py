"""The `signature-replaced` finding."""

from tfrepair.diagnose.case import Case
from tfrepair.model import SIGNED, Finding, Severity


def report_signatures(case: Case) -> None:
    """Warn of each signed library that has an edit. Every edit must be planned by now."""
    for binary in case.binaries:
        if SIGNED in binary.marks and binary.member in case.result.edits:
            finding = Finding(
                "signature-replaced",
                Severity.WARNING,
                binary.member,
                "An application that checks signatures will refuse it: the repair replaces its"
                " signature with an ad hoc one.",
                at_source="sign the wheel's libraries after the repair",
            )
            case.report(finding)
