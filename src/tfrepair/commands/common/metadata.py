"""Findings that no TensorFlow bears on: `faulty-metadata` and `not-examined`."""

from collections.abc import Sequence

from tfrepair.model import Finding, Policy, Severity
from tfrepair.packages.package import Package
from tfrepair.packages.wheel.archive import Wheel

_MOST_EXAMPLES = 5


def metadata_findings(wheel: Package, unexamined: bool, policy: Policy) -> list[Finding]:
    """`wheel` must have been loaded, since a wrong hash shows only in the content."""
    found = []
    if isinstance(wheel, Wheel) and wheel.record_faults:
        found.append(
            Finding(
                "faulty-metadata",
                Severity.WARNING,
                None,
                "pip installs it, but stricter tools refuse it: RECORD does not match its files.",
                repair="write a true RECORD",
                at_source="after changing a wheel's files, zip them with `wheel pack`",
                evidence=_examples(wheel.record_faults),
            )
        )
    if isinstance(wheel, Wheel) and wheel.requirement_faults:
        found.append(
            Finding(
                "faulty-metadata",
                Severity.WARNING,
                None,
                "pip 24.1 and later refuse it: it has an invalid requirement.",
                at_source="correct it in the project's dependencies; `.*` may follow only == or !=",
                evidence=_examples(wheel.requirement_faults),
            )
        )
    if unexamined:
        tags = ", ".join(sorted({tag.platform for tag in wheel.tags}))
        cause = (
            "it is TensorFlow itself"
            if wheel.is_tensorflow
            else f"there is no TensorFlow for {tags}"
        )
        message = f"Its libraries were not examined or run: {cause}."
        found.append(Finding("not-examined", Severity.INFO, None, message))
    return [finding for finding in found if not policy.ignores(finding.code, None)]


def _examples(faults: Sequence[str]) -> tuple[str, ...]:
    rest = len(faults) - _MOST_EXAMPLES
    return (*faults[:_MOST_EXAMPLES], *[f"and {rest:,} more"] * (rest > 0))
