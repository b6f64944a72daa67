"""Findings that no host bears on: `faulty-metadata` and `not-examined`."""

from collections.abc import Mapping, Sequence

from tfrepair.model import Finding, Severity
from tfrepair.packages.package import Package
from tfrepair.packages.wheel.archive import Wheel

_MOST_EXAMPLES = 5


def metadata_findings(wheel: Package) -> list[Finding]:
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
    return found


def unexamined(wheel: Package, *, has_choice: bool) -> Finding:
    """For libraries that have no target. With `has_choice`, a TensorFlow could have been one."""
    if has_choice:
        message = "Its libraries were not examined: they show no sign of a host."
        advice = "name what it must work beside, with --tensorflow tensorflow or --beside PACKAGE"
        return Finding("not-examined", Severity.INFO, None, message, at_source=advice)
    tags = ", ".join(sorted({tag.platform for tag in wheel.tags}))
    is_itself = wheel.is_tensorflow
    cause = "it is TensorFlow itself" if is_itself else f"there is no TensorFlow for {tags}"
    message = f"Its libraries were not examined or run: {cause}."
    return Finding("not-examined", Severity.INFO, None, message)


def unseen_requirements(failures: Sequence[str]) -> list[Finding]:
    """For requirements that may be hosts, and could not be fetched."""
    finding = Finding(
        "not-examined",
        Severity.WARNING,
        None,
        "A library that it uses may belong to a package that it requires, which could not be read.",
        at_source="install its requirements for the python on PATH, or name them with --beside",
        evidence=_examples(failures),
    )
    return [finding] * bool(failures)


def namesakes(hosts: Mapping[str, str]) -> list[Finding]:
    """For bundled libraries that are named like a requirement's, and are another build."""
    return [
        Finding(
            "grafted-host",
            Severity.WARNING,
            None,
            f"It may run on a second {host}: it has {name}, of which {host} has another build.",
            at_source=f"if that library is {host}'s, pass --beside {host}, and it is removed",
        )
        for name, host in hosts.items()
    ]


def _examples(faults: Sequence[str]) -> tuple[str, ...]:
    rest = len(faults) - _MOST_EXAMPLES
    return (*faults[:_MOST_EXAMPLES], *[f"and {rest:,} more"] * (rest > 0))
