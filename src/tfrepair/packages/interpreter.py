"""Another Python: where it looks for packages, found without running any, and pip for it."""

import json
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tfrepair.support.errors import TargetError
from tfrepair.support.folders import scratch_folder
from tfrepair.support.programs import complaint, pip, run_program

# Run with -S, so that `site` can be stopped from executing `.pth` lines and customisation modules.
_QUESTION = """
import sys
sys.path[:] = [entry for entry in sys.path if entry]
import site
site.exec = site.execsitecustomize = site.execusercustomize = lambda *_: None
site.main()
import json, sysconfig
schemes = sysconfig.get_scheme_names()
print(json.dumps({
    "version": "%d.%d" % sys.version_info[:2],
    "paths": sys.path,
    "site": site.getsitepackages() + [site.USER_SITE] * bool(site.ENABLE_USER_SITE),
    "schemes": [sysconfig.get_path(name, s) for s in schemes for name in ("purelib", "platlib")],
}))
"""


@dataclass(frozen=True)
class Interpreter:
    location: Path
    version: str | None  # None for a bare folder of packages
    paths: list[str]  # sys.path
    site: list[str]  # what the `site` module calls site-packages
    schemes: list[str]  # where each of sysconfig's installation schemes would put packages


def interpreter_in(folder: Path) -> Path | None:
    """That of a virtual or conda environment, or of a Python installation."""
    names = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")
    return next((folder / name for name in names if shutil.which(str(folder / name))), None)


def describe_interpreter(path: Path) -> Interpreter:
    """`path` is an interpreter, an environment, a folder of packages, or a command on PATH."""
    program = interpreter_in(path) if path.is_dir() else Path(shutil.which(str(path)) or path)
    if program is None:
        layouts = ("lib/python*/site-packages", "Lib/site-packages")
        folder = next((found for layout in layouts for found in path.glob(layout)), path)
        return Interpreter(path, None, [str(folder.absolute())], [], [])
    try:
        done = run_program(program.absolute(), "-S", "-c", _QUESTION)
    except OSError as error:
        raise TargetError(f"cannot run {program}: {error.strerror}") from None
    try:
        return Interpreter(program.absolute(), **json.loads(done.stdout))
    except (ValueError, TypeError):
        raise TargetError(f"{program} does not answer as a Python: {complaint(done)}") from None


def pip_in(python: Path, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
    """Run pip for another Python. One that tfrepair's pip has dropped gets an older pip."""
    done = pip("--python", python, *arguments)
    if not (old := re.search(r"pip does not support python (\d+\.\d+)", done.stderr)):
        return done
    with scratch_folder() as folder:
        choice = ("--no-deps", "--only-binary=:all:", "--python-version", old[1])
        done = pip("download", *choice, "--dest", folder, "pip")
        wheel = next(Path(folder).glob("pip-*.whl"), None)
        return pip(*arguments, program=(python, wheel / "pip")) if wheel else done
