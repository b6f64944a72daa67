"""Wall time, CPU time and peak memory of a command with all its child processes (Linux)."""

import os
import re
import statistics
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Usage(NamedTuple):
    wall: float
    cpu: float
    megabytes: float  # 0 if it was not sampled

    def __str__(self):
        return f"{self.wall:.2f} / {self.cpu:.2f}"


def median(samples):
    return Usage(*map(statistics.median, zip(*samples, strict=True)))


def measure(command, variables=None, sample_every=None):
    """Sampling memory often takes time from a command that uses every core."""
    start, finished, peaks = time.perf_counter(), threading.Event(), [0]
    process = subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={**os.environ, **(variables or {})},
    )

    def watch():
        while not finished.wait(sample_every):
            peaks.append(_kilobytes(process.pid))

    threading.Thread(target=watch, daemon=True).start()
    _, status, usage = os.wait4(process.pid, 0)
    wall = time.perf_counter() - start
    finished.set()
    process.returncode = os.waitstatus_to_exitcode(status)
    # `check` exits with 1 on a wheel that needs repair. Any other failure would flatter the time.
    if process.returncode not in ((0, 1) if "check" in command else (0,)):
        raise SystemExit(f"{command} exited with {process.returncode}")
    # ru_maxrss is no use here: it starts from the size of the process that forked.
    return Usage(wall, usage.ru_utime + usage.ru_stime, max(peaks) / 1024)


def _kilobytes(pid, above=()):
    """The proportional set size of a process and its descendants: a shared page counts once."""
    total = 0
    with suppress(OSError, TypeError):
        command = Path(f"/proc/{pid}/cmdline").read_bytes()
        # Between vfork and exec, a worker's child has the worker's memory and none of its own.
        if above[1:] and command == above[-1]:
            return 0
        total += int(re.search(r"Pss:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1])
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(
                _kilobytes(child, (*above, command)) for child in children.read_text().split()
            )
    return total
