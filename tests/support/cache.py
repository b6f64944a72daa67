"""Downloads, environments and builds that tests keep in an ignored folder."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock
from uv import find_uv_bin

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("TEST_CACHE", ROOT / ".cache"))
LINUX = ("manylinux_2_28_x86_64", "manylinux_2_27_x86_64", "manylinux2014_x86_64")
_VARIABLES = dict(os.environ)  # before any test points pip at an index of its own


def run(*command, **options):
    """Run a command that must succeed, and return its standard output."""
    done = subprocess.run([str(word) for word in command], capture_output=True, **options)
    output = done.stdout.decode(errors="replace")
    assert done.returncode == 0, f"{command}\n{output}\n{done.stderr.decode(errors='replace')}"
    return output


def digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:10]


def cached(kind, name, make):
    """The folder that `make(folder)` filled, made once however many processes ask."""
    folder = CACHE / kind / re.sub(r"[^\w.+-]+", "-", name)
    done = folder.with_name(folder.name + ".done")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(folder.name + ".lock")):
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            done.touch()
    return folder


def download(pin, platforms=LINUX, python="3.11"):
    """A published wheel."""

    def make(folder):
        run(
            *(sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"),
            *(f"--platform={platform}" for platform in platforms),
            *("--python-version", python, "-d", folder, pin),
            env=_VARIABLES,
        )

    return next(cached("wheels", f"{pin}-{python}-{platforms[0]}", make).glob("*.whl"))


def uv(*words):
    return run(find_uv_bin(), *words)


def interpreter(version):
    """A CPython of this version: the running one, pyenv's, PATH's, or one that uv provides."""
    if version == "{}.{}".format(*sys.version_info):
        return Path(sys.executable)
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for found in pyenv.glob(f"versions/{version}.*/bin/python"):
        return found
    return shutil.which(f"python{version}") or version


def environment(*pins, no_deps=(), python="3.11"):
    """A virtual environment. Its files are links into uv's cache: never edit one in place."""

    def make(folder):
        uv("venv", "--python", interpreter(python), folder)
        uv("pip", "install", "--python", folder / "bin/python", *pins)
        if no_deps:
            uv("pip", "install", "--python", folder / "bin/python", "--no-deps", *no_deps)

    return cached("envs", f"{pins[0]}-{digest(pins, tuple(no_deps), python)}", make)
