"""Running Windows programs under Wine: the fixtures' host, and CPython."""

import os
import shutil
import subprocess
from functools import cache
from subprocess import DEVNULL

from tests.formats.pe.build import compile_object, link
from tests.support.cache import cached, digest, run, uv

PYTHON = "3.10"  # the last that TensorFlow 2.10 has wheels for


def _environment(prefix, **more):
    overrides = "mscoree,mshtml=;winedbg.exe=d;ucrtbase=n,b"
    settings = {"WINEPREFIX": str(prefix), "WINEDLLOVERRIDES": overrides}
    return os.environ | settings | {"WINEDEBUG": "-all,err+virtual"} | more


@cache
def _command():
    """Wine, without random addresses unless a container forbids that.

    Debian's has no preloader. Now and then Linux puts its heap on the page that Windows fixes at
    0x7ffe0000, and it exits with 1: "failed to map the shared user data".
    """
    is_allowed = subprocess.run(["setarch", "-R", "true"], capture_output=True).returncode == 0
    return ["setarch", "-R", "wine"] if is_allowed else ["wine"]


def _prefix():
    def make(folder):
        run(*_command(), "winecfg", "-v", "win10", env=_environment(folder), stdin=DEVNULL)

    return cached("wine", "prefix", make)


def wine(*command, **variables):
    options = {"env": _environment(_prefix(), **variables), "stdin": DEVNULL, "timeout": 900}
    # Wine's services outlive the program that starts them, and would hold its pipes open.
    subprocess.run([*_command(), "cmd", "/c", "exit"], stdout=DEVNULL, stderr=DEVNULL, **options)
    words = [*_command(), *map(str, command)]
    return subprocess.run(words, capture_output=True, text=True, errors="replace", **options)


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


def host(*words, **variables):
    """Load libraries and call checks (see host.cc)."""
    program = compile_object("host.cc")
    folder = cached("pe", f"host-{digest(program)}", lambda f: link(f / "host.exe", program))
    words = [word if isinstance(word, str) else windows_path(word) for word in words]
    return wine(folder / "host.exe", *words, **variables)


def verdicts(*words):
    """Each check's verdict, and the exit code under "exit"."""
    done = host(*words)
    return dict(line.split() for line in done.stdout.splitlines()) | {"exit": done.returncode}


def right(*checks):
    return dict.fromkeys(checks, "right") | {"exit": 0}


def python():
    """conda-forge's CPython for Windows."""

    def make(folder):
        command = ["micromamba", "create", "-qy", "-p", folder / "env", "--platform", "win-64"]
        command += ["--override-channels", "-c", "conda-forge", f"python={PYTHON}"]
        run(*command, env=os.environ | {"CONDA_OVERRIDE_WIN": "10"})
        shutil.rmtree(folder / "env/lib", ignore_errors=True)  # it would shadow Lib

    return cached("wine", f"python-{PYTHON}", make) / "env/python.exe"


def install(folder, *arguments):
    platform = ("--python-platform", "x86_64-pc-windows-msvc", "--python-version", PYTHON)
    uv("pip", "install", *platform, "--target", folder, *arguments)
    shutil.rmtree(folder / "bin", ignore_errors=True)  # scripts for this system, not for Windows
    return folder


def site(*pins):
    """A folder of Windows packages."""
    return cached("wine", f"packages-{digest(pins)}", lambda folder: install(folder, *pins))


def run_python(sites, *arguments, **variables):
    path = ";".join(map(windows_path, sites))
    return wine(python(), *arguments, PYTHONPATH=path, **variables)
