"""Libraries that do not fit the host, in a wheel that works without them.

A wheel may hold a build for each release or variant of its host, and choose one when it is
imported. It may also hold a program that cannot start, which Python never loads.
"""

from collections.abc import Sequence

from tfrepair.diagnose.case import Case
from tfrepair.facts.libraries import library_stem
from tfrepair.model import NO_NAMES, Binary, Component, Finding, Names, Severity

_CODES = ("version-mismatch", "unresolved-import")


def excuse_unused(case: Case, removed: Sequence[Binary]) -> None:
    """Lower the errors of such files, unless they come of taking the `removed` libraries away."""
    findings, by_member = case.result.findings, {b.member: b for b in case.binaries}
    misfits = {by_member[str(f.member)] for f in findings if _is_misfit(f)}
    fitting = [
        binary
        for binary in case.binaries
        if binary in case.loader.users and not binary.executable
        if misfits.isdisjoint(case.loader.scopes[binary].siblings)
    ]
    gone = NO_NAMES.union(*(binary.exports for binary in removed))
    excuses = {binary.member: _excuse(case, binary, fitting) for binary in misfits}
    for number, finding in enumerate(findings):
        excuse = excuses.get(finding.member or "")
        if excuse and _is_misfit(finding) and finding.symbols.isdisjoint(gone):
            evidence = (excuse[1], *finding.evidence)
            findings[number] = finding._replace(severity=excuse[0], evidence=evidence)


def _is_misfit(finding: Finding) -> bool:
    return finding.code in _CODES and finding.severity is Severity.ERROR


def _excuse(case: Case, binary: Binary, fitting: list[Binary]) -> tuple[Severity, str] | None:
    if binary.executable:
        has_libraries = not all(each.executable for each in case.binaries)
        return (
            (Severity.WARNING, "it is a program, and the libraries work without it")
            if has_libraries
            else None
        )
    if case.target.is_tensorflow or not case.target.is_admitted or not fitting:
        return None
    if other := next((each for each in fitting if _stands_in(case, each, binary)), None):
        return Severity.INFO, f"the wheel has another build of it that fits: {other.member}"
    profile = case.target.profile
    lacking = (name for name in binary.needed if not case.target.library_for(name))
    loading = (name for user in case.loader.loaded_by[binary] for name in user.imports)
    if any(profile.variant_with(library_stem(name)) for name in lacking):
        if not any(map(profile.is_op_definition, loading)):
            return Severity.WARNING, "it defines no op, and may be loaded only where there is a GPU"
    return None


def _stands_in(case: Case, one: Binary, other: Binary) -> bool:
    """Return whether the two are builds of one library: they define the same things."""
    if one in case.loader.scopes[other].siblings:
        return False
    ours, theirs = _interface(case, one), _interface(case, other)
    is_namesake = (one.name or one.file_name) == (other.name or other.file_name)
    if not (ours or theirs):  # such a library only registers ops, and a module is known by its path
        return is_namesake and not one.is_module
    return not ours.isdisjoint(theirs) and (is_namesake or ours == theirs)


def _interface(case: Case, binary: Binary) -> Names:
    """Every module has its entry point, and any library may have what comes from a header."""
    names = binary.exports - binary.weak
    return names - case.catalog.split(names)[Component.RUNTIME]
