"""The `loose-pin` and `other-distribution` findings, and the requirement that would be true.

A C++ interface changes with a host's minor releases, so a library that calls it is known to fit
only the minors that it was checked against. A C interface is taken to be stable.
"""

import shlex
from collections.abc import Collection, Sequence
from typing import NamedTuple

from packaging.utils import canonicalize_name

from tfrepair.diagnose.case import Diagnosis
from tfrepair.facts.profiles import TENSORFLOW
from tfrepair.facts.tensorflow import PACKAGE, STAND_INS
from tfrepair.hosts.catalog import Catalog
from tfrepair.hosts.requirement import Minor, Wanted, minor_of
from tfrepair.hosts.target import Target
from tfrepair.model import Binary, Finding, Platform, Severity
from tfrepair.support.words import listed
from tfrepair.symbols.components import proto_file
from tfrepair.symbols.names import is_cxx


class Pin(NamedTuple):
    platform: Platform
    wanted: Wanted
    suggested: str | None
    fits: tuple[str, ...]


def mismatches(diagnosis: Diagnosis) -> list[Finding]:
    """Return the errors which show that the wheel was built for another build of the host."""
    return [finding for finding in diagnosis.errors if finding.code == "version-mismatch"]


def calls_cxx_interface(binaries: Sequence[Binary], catalog: Catalog) -> bool:
    """Whether the wheel takes C++ symbols from the installed host."""
    target = catalog.target
    own = [b for b in binaries if b.platform == target.platform and not target.claims(b.member)]
    for binary in own:
        for name in catalog.provided(binary.imports):
            if target.vocabulary.is_api(name) and (is_cxx(name) or proto_file(name)):
                if not any(name in b.exports for b in own):
                    return True
    return False


def judge(
    wanted: Wanted,
    platform: Platform,
    fits: Sequence[str],
    misfits: Sequence[str],
    bound: bool,
    *,
    in_a_row: bool = False,
) -> tuple[Pin, Finding | None]:
    """Return the requirement that would be true, and a finding if the wheel's own is not.

    `fits` and `misfits` are versions. A wheel that calls the C++ interface is `bound`. If those
    that fit are `in_a_row`, the releases between them count as fitting too.
    """
    good = {minor for version in fits if (minor := minor_of(version))}
    if in_a_row and good:
        (major, first), last = min(good), max(good)
        good |= {(major, minor) for minor in range(first, last[1]) if major == last[0]}
    broken = [version for version in misfits if wanted.admits(version)]
    admitted = admitted_minors(wanted, good)
    unchecked = bound and len(admitted) > 1 and not good.issuperset(admitted)

    suggested = None
    if good:
        holds = not broken and not unchecked and any(map(wanted.admits, fits))
        suggested = wanted.requirement if holds else _requirement(wanted, good, misfits)
    pin = Pin(platform, wanted, suggested, tuple(fits))

    severity, host = Severity.WARNING, wanted.profile.name
    # Leaving the choice among TensorFlow's distributions to the user is common.
    is_undeclared = not wanted.names and wanted.profile is not TENSORFLOW
    if is_undeclared:
        message = f"A plain install cannot load it: it uses {host}, and does not require it."
        suggested = suggested if bound else wanted.profile.distributions[0]
    elif broken and (wanted.names or good):
        releases = f"{host} {listed(broken)}"
        message = f"pip can install it beside {releases}, where it cannot work: {wanted}."
    elif unchecked and good:
        changes = "changes" if wanted.profile.is_known else "may change"
        allows = ", which allows releases that were not checked" * bool(wanted.names)
        message = (
            f"It can fail to load after an upgrade: it calls {host}'s C++ interface, which"
            f" {changes} with each minor release, and {wanted}{allows}."
        )
        severity = Severity.WARNING if wanted.names else Severity.INFO
    elif wanted.extra and (bound or wanted.profile is not TENSORFLOW):
        message = f"A plain install leaves any {host} in place: only {wanted}."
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
        f"It may fail to load on the {target.host} that users install: {wanted}, but it was checked"
        f" against {target}{differ}.",
        at_source=f"add {target.option} {shlex.quote(required)}",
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
    (lowest, first), (highest, last) = min(good), max(good)
    parts = [f">={lowest}.{first}", f"<{highest}.{last + 1}"]
    broken = {minor for version in misfits if (minor := minor_of(version))}
    for major in range(lowest, highest + 1):
        if not (minors := [minor for other, minor in good if other == major]):
            parts.append(f"!={major}.*")
            continue
        gaps = {*range(min(minors), max(minors)), *(m for other, m in broken if other == major)}
        inside = (m for m in sorted(gaps.difference(minors)) if min(good) < (major, m) < max(good))
        parts += [f"!={major}.{minor}.*" for minor in inside]
    parts += [f"!={version}" for version in misfits if minor_of(version) in good]
    return (*wanted.names, *wanted.profile.distributions)[0] + ",".join(parts)
