"""Another Python: where it looks for packages, found without running any, and pip for it."""

import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from tfrepair.packages.search_path import search_path
from tfrepair.support.errors import TargetError
from tfrepair.support.folders import scratch_folder
from tfrepair.support.pip import PipRun, pip, runner
from tfrepair.support.programs import complaint, run_program

# With -S and this, only the standard library can be imported. No folder of packages is ever put
# on the interpreter's path or given to `site`, so no kind of start-up hook has a way to run.
_NO_PACKAGES = {"PYTHONPATH": ""}
# What `site` would have learnt from pyvenv.cfg (PEP 405).
_PROLOGUE = """
import sys
if sys.version_info < (3,):
    sys.exit("Python 2 is not supported")
sys.path[:] = [entry for entry in sys.path if entry]
import os
scripts = os.path.dirname(os.path.abspath(sys.executable))
is_virtual, sees_base = False, True
for folder in (scripts, os.path.dirname(scripts)):
    if not is_virtual and os.path.isfile(os.path.join(folder, "pyvenv.cfg")):
        is_virtual = True
        sys.prefix = sys.exec_prefix = os.path.dirname(scripts)
        with open(os.path.join(folder, "pyvenv.cfg"), encoding="utf-8", errors="replace") as file:
            for key, _, value in (line.partition("=") for line in file):
                if key.strip().lower() == "include-system-site-packages":
                    sees_base = value.strip().lower() == "true"
                elif key.strip().lower() == "home":
                    sys._home = value.strip()
"""
_QUESTION = """
import json, site, sysconfig
sites = site.getsitepackages([sys.prefix]) if is_virtual else []
if sees_base:
    if site.check_enableusersite() and site.getusersitepackages():
        sites.append(site.getusersitepackages())
    sites += site.getsitepackages([sys.base_prefix, sys.base_exec_prefix])
schemes = sysconfig.get_scheme_names()
print(json.dumps([
    "%d.%d" % sys.version_info[:2],
    sys.path,
    sites,
    [sysconfig.get_path(name, s) for s in schemes for name in ("purelib", "platlib")],
]))
"""
_RUN = """
import runpy
runpy.run_path(sys.argv.pop(1), run_name="__main__")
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
        return Interpreter(path, None, [str(_direct(folder))], [], [])
    location = _direct(program)
    try:
        done = run_program(location, "-S", "-c", _PROLOGUE + _QUESTION, variables=_NO_PACKAGES)
    except OSError as error:
        raise TargetError(f"cannot run {program}: {error.strerror}") from None
    try:
        version, standard, sites, schemes = json.loads(done.stdout)
        return Interpreter(location, version, search_path(standard, sites), sites, schemes)
    except (ValueError, TypeError):
        raise TargetError(f"{program} does not answer as a Python: {complaint(done)}") from None


def _direct(path: Path) -> Path:
    """Return it absolute and without `..`. Later links stay: an environment's Python is one."""
    path = path.absolute()
    detour = next((each for each in (path, *path.parents) if each.name == ".."), None)
    return detour.resolve() / path.relative_to(detour) if detour else path


def pip_in(python: Path, *arguments: str | Path) -> PipRun:
    """Run pip for another Python, which starts as usual and so runs its packages' hooks."""
    return _or_older(pip("--python", python, *arguments), (python,), {}, arguments)


def download_for(python: Path, *arguments: str | Path) -> PipRun:
    """Download wheels that suit another Python, without running any of its packages."""
    start = (python, "-S", "-c", _PROLOGUE + _RUN)
    arguments = ("download", "--only-binary=:all:", *arguments)
    done = pip(*arguments, program=(*start, runner()), variables=_NO_PACKAGES)
    return _or_older(done, start, _NO_PACKAGES, arguments)


def _or_older(
    done: PipRun,
    start: tuple[str | Path, ...],
    variables: dict[str, str],
    arguments: tuple[str | Path, ...],
) -> PipRun:
    """A Python that tfrepair's pip has dropped gets an older pip."""
    if not (old := re.search(r"pip does not support python (\d+\.\d+)", done.stderr)):
        return done
    with scratch_folder() as folder:
        choice = ("--no-deps", "--only-binary=:all:", "--python-version", old[1])
        done = pip("download", *choice, "--dest", folder, "pip", variables=variables)
        if wheel := next(Path(folder).glob("pip-*.whl"), None):
            return pip(*arguments, program=(*start, wheel / "pip"), variables=variables)
        return done
