"""Which releases a wheel fits: among its targets, and on a mismatch among those it admits."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from tfrepair.commands.common.results import Examination, WheelResult
from tfrepair.commands.oldest import Span
from tfrepair.diagnose.case import Diagnosis
from tfrepair.diagnose.pins import (
    admitted_minors,
    calls_cxx_interface,
    judge,
    mismatches,
    other_distribution,
)
from tfrepair.hosts.catalog import Catalog
from tfrepair.hosts.choose import Chooser
from tfrepair.hosts.requirement import Minor, Wanted, minor_of, wanted_host
from tfrepair.hosts.target import Target
from tfrepair.model import Binary, Platform, Policy, Severity
from tfrepair.packages.package import Package
from tfrepair.support.errors import TargetError

_MOST_DOWNLOADS = 3


class Search(NamedTuple):
    chooser: Chooser
    diagnose: Callable[[Target], Diagnosis]

    def run(self, wheel: Package, platform: Platform, tried: Sequence[Target]) -> Target | None:
        """An admitted release without a mismatch. An index out of reach only costs the hint."""
        seen = [minor for target in tried if (minor := minor_of(target.version))]
        # Wheels of a host's ecosystem often carry the number of the release that they are for.
        own = minor_of(wheel.version)

        def likelihood(minor: Minor) -> tuple[bool, bool, list[int]]:
            nearest = max(seen, default=minor)
            return (
                minor != own,
                minor > nearest,
                [abs(a - b) for a, b in zip(minor, nearest, strict=True)],
            )

        with suppress(TargetError):
            versions = {(v.major, v.minor): v for v in self.chooser.minors(wheel, platform)}
            for minor in sorted(versions.keys() - seen, key=likelihood)[:_MOST_DOWNLOADS]:
                target = self.chooser.release(wheel, platform, versions[minor])
                if target and not mismatches(self.diagnose(target)):
                    return target
        return None


def review_fit(
    wheel: Package,
    binaries: Sequence[Binary],
    result: WheelResult,
    examined: Mapping[Catalog, Examination],
    policy: Policy,
    search: Search | None,
    span: Span | None,
) -> None:
    """Add the pin for one host and platform and the findings about it, and tell each mismatch
    which release would fit."""
    examinations = {catalog.target: examination for catalog, examination in examined.items()}
    first = next(iter(examinations))
    platform = first.platform
    wanted = wanted_host(wheel, platform, first.profile)
    misfits = [target for target, e in examinations.items() if mismatches(e.diagnosis)]
    fitting = [target for target in examinations if target not in misfits]
    only = _only_other_minor(wanted, misfits)
    if search and wanted.specifier and not fitting:
        # Another host's release is fetched only if the user left the choice, and one is open.
        is_open = first.is_tensorflow or not (only or search.chooser.is_given)
        if is_open and (only or len(admitted_minors(wanted)) > 1):
            fitting += filter(None, [search.run(wheel, platform, misfits)])
    for target in misfits:
        _add_hint(examinations[target], target.host, _hint(wanted, fitting, only))

    bound = any(calls_cxx_interface(binaries, catalog) for catalog in examined)
    fits = list(dict.fromkeys(target.version for target in fitting))
    broken = [*(target.version for target in misfits), *(span.misfits if span else ())]
    pin, finding = judge(wanted, platform, fits, broken, bound, in_a_row=span is not None)
    result.pins.append(pin)
    # A host with a profile is known not to work with a second copy. With another, the wheel may.
    removes = any(x.remove for e in examinations.values() for x in e.diagnosis.edits.values())
    if finding and removes and any(map(wanted.admits, broken)) and not first.profile.is_known:
        why = "it may work there now, on the bundled copy that a repair would remove"
        finding = finding._replace(severity=Severity.ERROR, evidence=(why,))
    # Which symbols a build exports matters if the wheel uses them, or is edited to suit them.
    matters = bound or any(e.diagnosis.edits for e in examinations.values())
    other = other_distribution(wanted, list(examinations)) if matters else None
    for found in filter(None, (finding, other)):
        if found not in result.findings and not policy.ignores(found.code, None):
            result.findings.append(found)


def _only_other_minor(wanted: Wanted, misfits: Sequence[Target]) -> Minor | None:
    admitted = admitted_minors(wanted)
    if len(admitted) != 1 or any(minor_of(target.version) in admitted for target in misfits):
        return None
    return admitted[0]


def _hint(wanted: Wanted, fitting: Sequence[Target], only: Minor | None) -> str:
    if fitting:
        return f"it fits {', '.join(map(str, fitting))}"
    if only:
        return (
            f"{wanted}, so it is meant for {wanted.profile.name} {only[0]}.{only[1]} (not checked)"
        )
    return "it fits no release that was checked; check --matrix tries all that the wheel allows"


def _add_hint(examination: Examination, host: str, hint: str) -> None:
    diagnosis = examination.diagnosis
    hints = {
        "version-mismatch": hint,
        "unresolved-import": f"the wheel was built for another {host}, which may define them",
    }
    diagnosis.findings = [
        f._replace(evidence=(*f.evidence, hints[f.code])) if f.code in hints else f
        for f in diagnosis.findings
    ]
