"""The `loose-pin` and `other-distribution` findings, and the requirement that would be true.

TensorFlow's C++ interface changes with every minor release, so a library that calls it is known to
fit only the minors that it was checked against. The C interface is stable.
"""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from tfrepair.diagnose.case import Diagnosis
from tfrepair.facts.tensorflow import (
    C_API_PREFIXES,
    DISTRIBUTIONS,
    PACKAGE,
    STAND_INS,
    library_role,
)
from tfrepair.hosts.catalog import Catalog
from tfrepair.hosts.requirement import Minor, Wanted, minor_of
from tfrepair.hosts.target import Target
from tfrepair.model import Binary, Finding, Platform, Severity
from tfrepair.support.words import listed
from tfrepair.symbols.components import is_tensorflow_api


@dataclass(frozen=True)
class Pin:
    platform: Platform
    wanted: Wanted
    suggested: str | None
    fits: tuple[str, ...]


def mismatches(diagnosis: Diagnosis) -> list[Finding]:
    """Return the errors which show that the wheel was built for another TensorFlow."""
    return [finding for finding in diagnosis.errors if finding.code == "version-mismatch"]


def calls_cxx_interface(binaries: Sequence[Binary], catalog: Catalog) -> bool:
    """Whether the wheel takes C++ symbols from the installed TensorFlow."""
    for binary in binaries:
        if binary.platform == catalog.target.platform and not library_role(binary.file_name):
            for name in catalog.provided(binary.imports):
                if is_tensorflow_api(name) and not name.startswith(C_API_PREFIXES):
                    if not any(name in b.exports for b in binaries if not library_role(b.member)):
                        return True
    return False


def judge(
    wanted: Wanted, platform: Platform, fits: Sequence[str], misfits: Sequence[str], bound: bool
) -> tuple[Pin, Finding | None]:
    """Return the requirement that would be true, and a finding if the wheel's own is not.

    `fits` and `misfits` are versions. A wheel that calls the C++ interface is `bound`.
    """
    good = {minor for version in fits if (minor := minor_of(version))}
    broken = [version for version in misfits if wanted.admits(version)]
    admitted = admitted_minors(wanted, good)
    unchecked = bound and len(admitted) > 1 and not good.issuperset(admitted)

    suggested = None
    if good:
        holds = not broken and not unchecked and any(map(wanted.admits, fits))
        suggested = wanted.requirement if holds else _requirement(wanted, good, misfits)
    pin = Pin(platform, wanted, suggested, tuple(fits))

    severity = Severity.WARNING
    if broken and (wanted.names or good):
        releases = f"TensorFlow {listed(broken)}"
        message = f"pip can install it beside {releases}, where it cannot work: {wanted}."
    elif unchecked and good:
        allows = ", which allows releases that were not checked" * bool(wanted.names)
        message = (
            "It can fail to load after an upgrade: it calls TensorFlow's C++ interface, which"
            f" changes with each minor release, and {wanted}{allows}."
        )
        # Leaving the choice of distribution to the user is common, and promises nothing.
        severity = Severity.WARNING if wanted.names else Severity.INFO
    elif bound and wanted.extra:
        message = f"A plain install leaves any TensorFlow in place: only {wanted}."
    else:
        return pin, None
    advice = "find the releases that fit with check --matrix"
    if suggested:
        advice = f"declare Requires-Dist: {suggested}" + (" outside any extra" * bool(wanted.extra))
    return pin, Finding("loose-pin", severity, None, message, at_source=advice)


def other_distribution(wanted: Wanted, targets: Sequence[Target]) -> Finding | None:
    """Return a warning if none of the targets is a distribution that the wheel requires."""
    checked = {canonicalize_name(target.distribution): target for target in targets}
    admitted = {*wanted.names, *(STAND_INS if PACKAGE in wanted.names else ())}
    if not wanted.names or not checked or not admitted.isdisjoint(checked):
        return None
    target = targets[0]
    same = f"{wanted.names[0]}=={target.version}"
    allowed = wanted.admits(target.version)
    required = same if allowed else wanted.requirement or same
    differ = ", and builds of one release export different symbols" * allowed
    return Finding(
        "other-distribution",
        Severity.WARNING,
        None,
        f"It may fail to load on the TensorFlow that users install: {wanted}, but it was checked"
        f" against {target}{differ}.",
        at_source=f"add --tensorflow {shlex.quote(required)}",
    )


def admitted_minors(wanted: Wanted, known: Collection[Minor] = ()) -> list[Minor]:
    """The minors that a requirement admits, among those near its own bounds and `known` ones."""
    named = [specifier.version.removesuffix(".*") for specifier in wanted.specifier]
    anchors = {*known, *filter(None, (minor_of(f"{version}.0") for version in named))}
    near = {(major, max(minor + step, 0)) for major, minor in anchors for step in (-1, 0, 1)}
    # Patch releases 0 and 99 stand for the start and the end of a minor.
    probes = [*named, *(f"{major}.{minor}.{patch}" for major, minor in near for patch in (0, 99))]
    return sorted({m for probe in probes if wanted.admits(probe) and (m := minor_of(f"{probe}.0"))})


def _requirement(wanted: Wanted, good: Collection[Minor], misfits: Sequence[str]) -> str:
    major, last = max(good)
    first = min(minor for other, minor in good if other == major)
    parts = [f">={major}.{first}", f"<{major}.{last + 1}"]
    parts += [f"!={major}.{m}.*" for m in range(first, last) if (major, m) not in good]
    parts += [f"!={version}" for version in misfits if minor_of(version) in good]
    return (*wanted.names, *DISTRIBUTIONS)[0] + ",".join(parts)
