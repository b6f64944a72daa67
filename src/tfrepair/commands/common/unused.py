"""Naming each --debug-file that served no library of a run."""

from __future__ import annotations

from collections.abc import Sequence

from tfrepair.commands.common.results import Options, WheelResult
from tfrepair.model import Finding, Severity
from tfrepair.model.binary import Closeness


def name_unused(results: list[WheelResult], options: Options) -> list[WheelResult]:
    """Add a finding for each, to the wheel with the library that it came closest to.

    Nothing is added if a wheel could not be read, since the file may be for that one.
    """
    if not results or any(result.error for result in results):
        return results
    if options.policy.ignores("unused-debug-file", None):
        return results
    for path in dict.fromkeys(options.debug_files):
        verdicts = [
            (match, library.member, result)
            for result in results
            for library in result.libraries
            for match in library.debug_matches
            if match.path == path
        ]
        if any(match.reason is None for match, _, _ in verdicts):
            continue
        if not verdicts:
            _add(results[0], f"--debug-file {path} matches no library: there are none", ())
            continue
        # Of equally close libraries, the one that the file is named after is likely to be meant.
        verdicts.sort(key=lambda v: (-v[0].closeness, _stem(v[1]) != _stem(path.name)))
        match, member, result = verdicts[0]
        if match.closeness is Closeness.SAME:
            _add(result, f"--debug-file {path} belongs to {member}, but {match.reason}", ())
        else:
            compared = [f"compared with {member}"] if match.closeness else []
            _add(result, f"--debug-file {path} matches no library: {match.reason}", compared)
    return results


def _stem(name: str) -> str:
    return name.rpartition("/")[2].partition(".")[0]


def _add(result: WheelResult, message: str, evidence: Sequence[str]) -> None:
    advice = "pass the unstripped library, debug file or linker map of this very build"
    # As a warning it would fail `--strict`, though one list of files may serve several runs.
    finding = Finding(
        "unused-debug-file",
        Severity.INFO,
        None,
        f"{message}.",
        at_source=advice,
        evidence=(*evidence,),
    )
    result.findings.append(finding)
