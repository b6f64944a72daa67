"""From a run's results to the JSON document."""

from collections.abc import Sequence
from functools import lru_cache
from posixpath import basename
from typing import Literal

from tfrepair.commands.common.ignore_advice import bypass
from tfrepair.commands.common.results import Change, Companions, Examination, Summary, WheelResult
from tfrepair.diagnose.pins import Pin
from tfrepair.facts.profiles import TENSORFLOW, Profile
from tfrepair.facts.tensorflow import library_role
from tfrepair.hosts.target import Target
from tfrepair.model import Component, Finding, Names, Severity
from tfrepair.model.binary import Release
from tfrepair.model.remedy import Remedy
from tfrepair.repair.remedies import Neighbours
from tfrepair.report import types
from tfrepair.version import __version__


def build_report(
    command: Literal["check", "fix", "verify"],
    results: Sequence[WheelResult],
    *,
    strict: bool = False,
    dry_run: bool = False,
) -> types.Report:
    wheels = [_wheel(command, result) for result in results]
    codes = {"failed": 2, "errors": 1, "refused": 1, "warnings": int(strict)}
    return {
        **header(max((codes.get(wheel["status"], 0) for wheel in wheels), default=0)),
        "command": command,
        "settings_file": None,
        "dry_run": dry_run,
        "wheels": wheels,
    }


def header(exit_code: int) -> types.Header:
    return {"schema": types.SCHEMA, "tfrepair": __version__, "exit_code": exit_code}


def _status(command: str, result: WheelResult) -> types.Status:
    if result.error:
        return "failed"
    if result.has(Severity.ERROR) or result.failed_verification:
        return "refused" if command == "fix" else "errors"
    if command == "verify":
        return "verified"
    if command == "check":
        return "warnings" if result.has(Severity.WARNING) else "clean"
    return "repaired" if result.changes else "unchanged"


def _wheel(command: str, result: WheelResult) -> types.WheelReport:
    changes = sorted(result.changes, key=lambda change: change.before.member)
    return {
        "input": str(result.input),
        "output": str(result.output) if result.output else None,
        "status": _status(command, result),
        "error": result.error,
        "targets": [_target(examination) for examination in result.examinations],
        "changes": [change_report(change) for change in changes],
        "libraries": _libraries(result.libraries),
        "findings": [finding_report(finding) for finding in result.findings],
        "pins": [_pin(pin) for pin in result.pins],
        "bundling": result.bundling,
        "stripped": result.stripped,
        "verifications": result.verifications,
        "bypass": bypass(result) if command == "fix" else None,
    }


def _libraries(binaries: Sequence[Summary]) -> list[types.LibraryReport]:
    members = {name: b.member for b in binaries for name in (b.name, basename(b.member)) if name}
    reports: list[types.LibraryReport] = []
    for binary in binaries:
        needed = [basename(name) for name in binary.needed]
        reports.append(
            {
                "library": binary.member,
                "arch": binary.platform.arch,
                "tensorflow": [n for n in needed if library_role(n) and n not in members],
                "siblings": [members[name] for name in needed if name in members],
            }
        )
    return reports


def _of_host(profile: Profile) -> types.OfHost:
    return {} if profile is TENSORFLOW else {"host": profile.name}


def _component(component: Component, target: Target | None) -> str:
    """A host's own code and messages go by TensorFlow's name only if they are TensorFlow's."""
    is_other = target is not None and not target.is_tensorflow
    return component.value.replace("tensorflow-", "host-") if is_other else component.value


def _pin(pin: Pin) -> types.PinReport:
    return {
        **_of_host(pin.wanted.profile),
        "platform": str(pin.platform),
        "declared": pin.wanted.requirement,
        "extra": pin.wanted.extra,
        "suggested": pin.suggested,
        "fits": list(pin.fits),
    }


def tensorflow_report(target: Target | Neighbours) -> types.TensorFlowReport:
    if isinstance(target, Neighbours):
        name, version = target.releases[0] if len(target.releases) == 1 else (str(target), "")
        is_global = any(demand.remedy is Remedy.ISOLATE for demand in target.demands)
        location, reason = (
            ".",
            "another wheel of this command" if isinstance(target, Companions) else "--beside",
        )
    else:
        name, version, is_global = target.distribution, target.version, target.loads_globally
        location, reason = str(target.location), target.reason
    return {
        **_of_host(target.profile if isinstance(target, Target) else TENSORFLOW),
        "distribution": name,
        "version": version,
        "platform": str(target.platform),
        "mode": "global" if is_global else "local",
        "location": location,
        "reason": reason,
    }


def _target(examination: Examination) -> types.TargetReport:
    target, diagnosis = examination.target, examination.diagnosis
    host = target if isinstance(target, Target) else None
    findings = [finding_report(finding, host) for finding in diagnosis.findings]
    remaining = examination.remaining
    releases = target.releases if isinstance(target, Neighbours) else ()
    return {
        **tensorflow_report(target),
        "beside": [" ".join(release) for release in releases],
        "protobuf": host.protobuf if host else None,
        "abseil": host.index.abseil if host else None,
        "cxx_abi": host.index.cxx_abi if host else None,
        "copies": [
            {
                "library": member,
                "component": _component(copy.component, host),
                "version": copy.version,
                "exported": len(copy.exported),
                "hidden": len(copy.hidden),
                "strong": len(copy.strong),
                "by_strings": copy.by_strings,
                "embedded": _embedded(copy.libraries),
            }
            for member, copies in diagnosis.copies.items()
            for copy in copies
        ],
        "findings": findings,
        "remaining": findings
        if remaining is None
        else [finding_report(f, host) for f in remaining],
    }


def finding_report(finding: Finding, host: Target | None = None) -> types.FindingReport:
    return {
        "code": finding.code,
        "severity": finding.severity.value,
        "library": finding.member,
        "component": _component(finding.component, host) if finding.component else None,
        "message": finding.message,
        "repair": finding.repair,
        "at_source": finding.at_source,
        "evidence": list(finding.evidence),
        "symbols": _in_order(finding.symbols),
        "embedded": _embedded(finding.embedded),
    }


def _embedded(releases: Sequence[Release]) -> list[types.EmbeddedReport]:
    return [{"name": release.name, "version": release.version} for release in releases]


def _in_order(names: Names) -> list[str]:
    return list(_sorted(names))


@lru_cache(maxsize=32)
def _sorted(names: Names) -> tuple[str, ...]:
    """Sibling libraries often have equal sets, of thousands of names with long common starts."""
    return tuple(sorted(names))


def library_state(binary: Summary) -> types.LibraryState:
    return {
        "needed": list(binary.needed),
        "rpaths": list(binary.rpaths),
        "exports": binary.exports,
        "imports": binary.imports,
        "initialisers": binary.initialisers,
    }


def change_report(change: Change) -> types.ChangeReport:
    edit, outcome = change.edit, change.outcome
    links = edit.add_needed or edit.replace_needed or edit.remove_needed
    shared = _sorted(edit.share.exported) if edit.share else ()
    actions = {
        "remove": edit.remove,
        "isolate": edit.hide or edit.protect or edit.rename,
        "share": edit.share,
        "relink": outcome.relinked,
        "shrink": outcome.saved,
        "guard": edit.guard,
        "link": links or ((edit.rebind or edit.keep_loaded) and not edit.share),
        "rename": edit.name is not None or edit.forward,
        "separate": edit.registries,
        "rpath": edit.rpaths is not None,
    }
    return {
        "library": change.before.member,
        "arch": change.before.platform.arch,
        "actions": [action for action, taken in actions.items() if taken],
        "before": library_state(change.before),
        "after": library_state(change.after) if change.after else None,
        "hidden": _in_order(edit.hide),
        "protected": sorted(edit.protect),
        "renamed": dict(sorted(edit.rename.items())),
        "aliased": sorted(edit.alias),
        "withdrawn": _in_order(change.withdrawn),
        "new_name": edit.name or None,
        "lost_name": None if edit.name is None else change.before.name,
        "links": dict(change.links),
        "moved_to": edit.moved_to,
        "forwarded": edit.forward,
        "shared": [name for name in shared if name not in outcome.kept],
        "guarded": sorted(edit.guard),
        "retired": list(outcome.retired),
        "relinked": outcome.relinked,
        "notes": list(outcome.notes),
        "assurance": outcome.assurance.value,
        "saved_bytes": outcome.saved,
    }
