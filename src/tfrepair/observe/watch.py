"""Running a user's program under a time limit, and recording what became of it."""

import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from tfrepair.model.run import Frame, Outcome, PythonLine, Run, Stop
from tfrepair.observe import loader_log
from tfrepair.observe.process import cause_of, end_group
from tfrepair.observe.program import Program
from tfrepair.support.cleanup import running
from tfrepair.support.errors import TfrepairError
from tfrepair.support.folders import scratch_folder

Output = Callable[[bytes], object]
_WARDEN = Path(__file__).with_name("warden.py")
_KEPT_BYTES = 1 << 18
_POLL = 0.1  # seconds


def watch(program: Program, limit: float, output: Output | None = None, *, closely: bool) -> Run:
    """It passes if it exits with 0. `closely` also records bindings, and the stacks of a crash."""
    with scratch_folder() as name:
        folder, started = Path(name), time.monotonic()
        program = program.having({"PYTHONUNBUFFERED": "1"})  # a crash loses what is buffered
        start = _under_warden if sys.platform == "linux" else _directly
        events, text = start(program, limit, _Tail(output), folder, closely)
        seconds = time.monotonic() - started
        logs = sorted(folder.glob("ld.*"), key=lambda file: int(file.suffix[1:]))
        images = tuple(loader_log.read_logs(logs))
    last = {key: value for event in events for key, value in event.items()}
    if "unstarted" in last:
        raise TfrepairError(f"cannot run {program.command[0]}: {last['unstarted']}")
    own = [event["signal"] for event in events if event.get("is_root") and event["signal"]]
    status = last.get("status", -getattr(signal, own[0]) if own else None)
    outcome, ending = _ending(status, "late" in last, limit)
    failed = tuple(event["failed"] for event in events if "failed" in event)
    stops, latest = _stops(events), {image.pid: image for image in images}
    parents = {event["stop"]: int(event["parent"]) for event in events if event.get("parent")}
    for stop in stops:
        if stop.pid not in latest and (parent := latest.get(parents.get(stop.pid, 0))):
            images += (latest.setdefault(stop.pid, parent.forked(stop.pid)),)  # it logged nothing
        if stop.pid in latest:
            latest[stop.pid].stack = list(dict.fromkeys(frame.path for frame in stop.frames))
    return Run(outcome, ending, text, status, seconds, images, stops, failed)


def _ending(status: int | None, is_late: bool, limit: float) -> tuple[Outcome, str]:
    if is_late:
        return "hang", f"was still running after {limit:g} s"
    if status is None:
        return "crash", "was killed, along with the process that watched it"
    if status == 0:
        return "passed", "passed"
    cause = cause_of(status)
    is_crash = not 0 < status < 256
    return "hang" if cause == "SIGALRM" else "crash" if is_crash else "error", f"ended with {cause}"


def _stops(events: list[dict[str, Any]]) -> tuple[Stop, ...]:
    found: dict[int, dict[str, Any]] = {}
    for event in (event for event in events if "stop" in event):
        found.setdefault(event["stop"], {}).update(event)
    return tuple(
        Stop(
            *(pid, told["signal"]),
            tuple(Frame(*frame) for frame in told.get("frames", ())),
            tuple(PythonLine(*line) for line in told.get("lines", ())),
        )
        for pid, told in found.items()
    )


class _Tail:
    """Passes a program's output on, and keeps the end of it."""

    def __init__(self, output: Output | None) -> None:
        self._output, self._kept = output, bytearray()

    def add(self, data: bytes) -> None:
        if self._output and data:
            self._output(data)
        self._kept += data
        del self._kept[:-_KEPT_BYTES]

    def __str__(self) -> str:
        return self._kept.decode(errors="replace")


def _under_warden(
    program: Program, limit: float, tail: _Tail, folder: Path, closely: bool
) -> tuple[list[dict[str, Any]], str]:
    logging = loader_log.BINDINGS if closely else loader_log.LOADS
    program = program.having({"LD_DEBUG": logging, "LD_DEBUG_OUTPUT": str(folder / "ld")})
    (file := folder / "events").touch()
    plan = {"command": program.command, "variables": program.variables, "timeout": limit}
    plan |= {"stacks": closely, "events": str(file), "path": sys.path}
    warden = subprocess.Popen(
        [sys.executable, "-I", "-S", _WARDEN],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    assert warden.stdin and warden.stdout
    try:
        with running(warden.terminate), warden.stdout as pipe:
            with warden.stdin:
                warden.stdin.write(json.dumps(plan).encode())
            while True:
                has_ended = warden.poll() is not None
                data = os.read(pipe.fileno(), 1 << 20) if _is_ready(pipe.fileno()) else None
                tail.add(data or b"")
                if data == b"" or has_ended:
                    break
            warden.wait()
    finally:
        warden.terminate()
        warden.wait()
    events = [json.loads(line) for line in file.read_text().splitlines()]
    for event in events if warden.returncode else ():  # it died before it could end them
        if "root" in event:
            with suppress(OSError):
                os.killpg(event["root"], signal.SIGKILL)
    return events, str(tail)


def _is_ready(descriptor: int) -> bool:
    waiting = select.poll()
    waiting.register(descriptor, select.POLLIN)
    return bool(waiting.poll(_POLL * 1000))


def _directly(
    program: Program, limit: float, tail: _Tail, folder: Path, closely: bool
) -> tuple[list[dict[str, Any]], str]:
    """Outside Linux only its output and its exit are known."""
    deadline = time.monotonic() + limit
    with (folder / "output").open("wb") as sink, (folder / "output").open("rb") as source:
        process = subprocess.Popen(
            [program.file or program.command[0], *program.command[1:]],
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=sink,
            env=program.having({"PYTHONFAULTHANDLER": "1"}).variables,
            start_new_session=sys.platform != "win32",
        )

        end = partial(end_group, process)
        try:
            with running(end):
                while (status := process.poll()) is None and time.monotonic() < deadline:
                    tail.add(source.read())
                    time.sleep(_POLL)
        finally:
            end()
            process.wait()
        tail.add(source.read())
    return [{"late": True} if status is None else {"status": status}], str(tail)
