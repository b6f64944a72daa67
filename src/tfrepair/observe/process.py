"""Running the probe under a time limit, and reading what became of it."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tfrepair.report.types import RunOutcome
from tfrepair.support.cleanup import running
from tfrepair.support.patterns import regex

_PROBE = Path(__file__).with_name("probe.py")
_GRACE = 5  # seconds, for the probe to end itself and say where it was
_ABORT = 3 if sys.platform == "win32" else None  # the exit code of abort()
_OUTPUT_BYTES = 1 << 16
_OUTPUT_LINES = 30
_NO_OP = regex(r"Op type not registered|No OpKernel was registered|No registered '\w+' OpKernel")
_STACK = regex(r"^Fatal Python error|^Windows fatal exception", re.MULTILINE)
_PROBE_FRAME = regex(r'\s*File "(?:<frozen |.*probe\.py")')


@dataclass
class Ending:
    outcome: RunOutcome
    problems: list[str]
    output: str
    ops: dict[str, list[str]]  # by library
    registered: frozenset[str] | None  # all ops, if it got as far as listing them
    bindings: dict[str, dict[str, list[str]]]  # as `read_bindings` gives them, if it got that far


def run_probe(python: Path, plan: dict[str, Any], scratch: Path) -> Ending:
    log, output, plan_file = (scratch / name for name in ("log", "output", "plan"))
    log.write_bytes(b"")
    plan_file.write_text(json.dumps({**plan, "log": str(log)}))
    started = time.monotonic()
    code = run_limited([python, "-I", "-u", _PROBE, plan_file], output, plan["timeout"] + _GRACE)
    late = time.monotonic() - started >= plan["timeout"]

    events = []
    for line in log.read_text("ascii", "replace").splitlines():
        with suppress(ValueError):  # a line that a crash cut short
            events.append(json.loads(line))
    last = {key: value for event in events for key, value in event.items()}
    step = last.get("step", "starting")
    errors = list(dict.fromkeys(_shortened(e["error"]) for e in events if "error" in e))
    outcome: RunOutcome = "error" if errors else "passed"
    if code != 0 and late:
        outcome = "hang"
        errors.insert(0, f"{step}: still running after {plan['timeout']:g} s")
    elif code != 0 or "finished" not in last:
        outcome = "error" if 0 <= code < 256 and code != _ABORT else "crash"
        errors.insert(0, f"{step}: the process ended with {cause_of(code)}")
    elif any(map(_NO_OP.search, errors)):
        outcome = "missing-op"
    return Ending(
        outcome,
        errors,
        tail_of(output) if errors else "",
        {event["library"]: event["ops"] for event in events if "ops" in event},
        frozenset(last["registered"]) if "registered" in last else None,
        last.get("bindings", {}),
    )


def run_limited(command: list[str | Path], output: Path, limit: float) -> int:
    """The output goes to a file, so that a process which it starts cannot keep us waiting."""
    variables = {"TF_CPP_MIN_LOG_LEVEL": "2", **os.environ}
    with output.open("wb") as file:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            env=variables,
            start_new_session=sys.platform != "win32",
        )

    end = partial(end_group, process)
    try:
        with running(end), suppress(subprocess.TimeoutExpired):
            process.wait(limit)
    finally:
        end()
    return process.wait()


def end_group(process: subprocess.Popen[bytes]) -> None:
    """Kill a process that leads a session, and whatever is still in its group."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()


def cause_of(code: int) -> str:
    with suppress(ValueError):
        return signal.Signals(-code).name
    return f"exit code {code:#x}" if code > 255 else f"exit code {code}"


def _shortened(error: str) -> str:
    return " ".join(error.split())[:1000]


def tail_of(output: Path) -> str:
    """A crash's own message comes before the Python stack, which is only where it was called."""
    with output.open("rb") as file:
        file.seek(max(output.stat().st_size - _OUTPUT_BYTES, 0))
        text = file.read().decode(errors="replace")
    if stack := _STACK.search(text):
        frames = [line for line in text[stack.start() :].splitlines() if line.startswith("  File")]
        text = text[: stack.start()] + "\n".join(
            [f for f in frames if not _PROBE_FRAME.match(f)][:2]
        )
    lines = [
        line[:500] for line in text.splitlines() if line.strip() and not _PROBE_FRAME.match(line)
    ]
    return "\n".join(lines[-_OUTPUT_LINES:])
