"""Running tfrepair as a user does."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

_READING = re.compile(r": reading [\d,]+ librar(y|ies)$")


def tfrepair(*arguments, env=None, timeout=600, **options):
    return subprocess.run(
        [sys.executable, "-m", "tfrepair", *map(str, arguments)],
        capture_output=True,
        text=True,
        env={**os.environ, **(env or {})},
        timeout=timeout,
        **options,
    )


def report(*arguments, code=0, **options):
    """The JSON of a run that must end with this exit code."""
    done = tfrepair(*arguments, "--json", **options)
    if done.returncode != code:
        findings = [
            f"{f['severity']}[{f['code']}] {f['library']}: {f['message']} {f['evidence']}"
            for wheel in json.loads(done.stdout or "{}").get("wheels", [])
            for target in wheel.get("targets", [])
            for f in target.get("remaining", [])
        ]
        raise AssertionError("\n".join([f"exit {done.returncode}", done.stderr, *findings]))
    return json.loads(done.stdout)


def fix(wheel, target, folder, *arguments):
    """Repair one wheel, and return the output's path and the wheel's part of the report."""
    result = report("fix", wheel, "--tensorflow", target, "-w", folder, *arguments)["wheels"][0]
    return Path(result["output"]), result


def refused(wheel, target, folder, *arguments):
    """The error findings of a repair that must exit with 1 and write nothing."""
    document = report("fix", wheel, "--tensorflow", target, "-w", folder, *arguments, code=1)
    assert not list(folder.glob("*"))
    found = findings(document["wheels"][0], "remaining")
    return [finding for finding in found if finding["severity"] == "error"]


def withheld(wheel, target, folder, *arguments):
    """The warnings that a repair must leave as they are, for want of a safe edit."""
    _, result = fix(wheel, target, folder, *arguments)
    left = findings(result, "remaining")
    found = [f for f in left if any(line.startswith("not repaired") for line in f["evidence"])]
    assert all(f["severity"] == "warning" and f["repair"] is None for f in found)
    return found


def findings(wheel_report, key="findings"):
    return [finding for target in wheel_report["targets"] for finding in target[key]]


def codes(wheel_report, key="findings"):
    """The (severity, code) pairs of a wheel's report."""
    return {(finding["severity"], finding["code"]) for finding in findings(wheel_report, key)}


def assert_one_line_error(done, *words):
    assert done.returncode == 2, done.stdout + done.stderr
    lines = [line for line in done.stderr.splitlines() if not _READING.search(line)]
    lines = [line for line in lines if not line.startswith("indexing ")]
    assert len(lines) == 1 and lines[0].startswith("error: "), done.stderr
    for word in words:
        assert word in lines[0], lines[0]
