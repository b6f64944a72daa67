"""Running a user's script in some Python, under a time limit."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tfrepair.observe.process import cause_of, run_limited, tail_of
from tfrepair.report.types import RunOutcome


class ScriptRun(NamedTuple):
    outcome: RunOutcome
    problems: list[str]
    output: str  # the end of what it printed, if it failed


def run_python(
    python: Path, arguments: Sequence[str | Path], limit: float, scratch: Path
) -> ScriptRun:
    """It passes if it exits with 0."""
    output, started = scratch / "script-output", time.monotonic()
    code = run_limited([python, "-X", "faulthandler", *arguments], output, limit)
    if code == 0:
        return ScriptRun("passed", [], "")
    if time.monotonic() - started >= limit:
        return ScriptRun("hang", [f"still running after {limit:g} s"], tail_of(output))
    problem = f"the process ended with {cause_of(code)}"
    return ScriptRun("crash" if code < 0 else "error", [problem], tail_of(output))
