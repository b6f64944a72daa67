"""Finding and running the programs that tfrepair's dependencies install, whatever is on PATH."""

import io
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from tfrepair.support.cleanup import running
from tfrepair.support.errors import ToolError

_SECONDS_TO_END = 2


@cache
def find_program(name: str, distribution: str = "") -> str:
    """`distribution` is the one that installs it, if that has another name."""
    if found := shutil.which(name, path=sysconfig.get_path("scripts")):
        return found
    from importlib import metadata  # slow to import, and only needed for --user or --target

    distribution = distribution or name
    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files(distribution) or ():
            path = Path(str(file.locate()))
            if file.name in (name, f"{name}.exe") and os.access(path, os.X_OK):
                return str(path)
    if found := shutil.which(name):
        return found
    raise ToolError(
        f"{name} is needed for this wheel and is not installed: pip install {distribution}"
    )


def run_program(
    *command: str | Path,
    variables: Mapping[str, str] | None = None,
    watch: Callable[[str], None] | None = None,
) -> subprocess.CompletedProcess[str]:
    """`watch` is given each line as it is printed. Errors then come in the same stream."""
    started: list[subprocess.Popen[str]] = []
    with running(lambda: list(map(_end, started))):
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if watch else subprocess.PIPE,
            text=True,
            errors="replace",
            env={**os.environ, **(variables or {})},
        )
        try:
            started.append(process)
            output, errors = _watched(process, watch) if watch else process.communicate()
        finally:
            _end(process)
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


def _watched(process: subprocess.Popen[str], watch: Callable[[str], None]) -> tuple[str, str]:
    lines = []
    with process.stdout or io.StringIO() as stream:
        for line in stream:
            lines.append(line)
            watch(line)
    process.wait()
    return "".join(lines), "".join(lines)


def _end(process: subprocess.Popen[str]) -> None:
    """Interrupted, pip and the bundlers end what they started themselves. Killed, they cannot."""
    if sys.platform != "win32":
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_END)
    process.kill()


def complaint(done: subprocess.CompletedProcess[str]) -> str:
    """The one line that best says why a program failed."""
    lines = [line.strip() for line in (done.stdout + done.stderr).splitlines() if line.strip()]
    errors = [line for line in lines if "error" in line.partition(": ")[0].lower()]
    return (errors or lines or [f"exit code {done.returncode}"])[-1]
