"""Finding and running the programs that tfrepair's dependencies install, whatever is on PATH."""

import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from tfrepair.support.errors import ToolError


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
    *command: str | Path, variables: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        capture_output=True,
        text=True,
        errors="replace",
        stdin=subprocess.DEVNULL,
        env={**os.environ, **(variables or {})},
    )


def pip(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    return run_program(sys.executable, "-m", "pip", "--disable-pip-version-check", *arguments)


def complaint(done: subprocess.CompletedProcess[str]) -> str:
    """The one line that best says why a program failed."""
    lines = [line.strip() for line in (done.stdout + done.stderr).splitlines() if line.strip()]
    errors = [line for line in lines if "error" in line.partition(": ")[0].lower()]
    return (errors or lines or [f"exit code {done.returncode}"])[-1]
