"""Running cibuildwheel on a folder that has what a manylinux image offers: Pythons, and pipx."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from tests.support.cache import ROOT, cached, environment, interpreter, run

# Those that pyenv or uv may be too old for.
FROM_CONDA = {
    "cp314": "3.14.*=*_cp314",
    "cp314t": "3.14.*=*_cp314t",
    "cp315": "3.15.*=*_cp315",
}


def python(abi):
    """The interpreter for a tag such as cp39 or cp314t."""
    if abi not in FROM_CONDA:
        return str(interpreter(f"3.{abi[3:]}"))

    def make(folder):
        options = ("-q", "-y", "--override-channels", "-c", "conda-forge")
        run("micromamba", "create", *options, "-p", folder / "env", f"python={FROM_CONDA[abi]}")

    return str(cached("tools", abi, make) / "env/bin/python")


def repository(folder):
    """One that has a checkout of tfrepair where the recipes expect it."""
    tool = folder / "tools/tfrepair"
    for name in ("src", "docs"):
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, tool / name, symlinks=True, ignore=ignored)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tool)
    return folder


def script(file, *command, **variables):
    words = ["env", *(f"{name}={value}" for name, value in variables.items()), *command]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    file.chmod(0o755)


def cibuildwheel(project, package, abis, root, **variables):
    """Its log, and the wheels that it made. The image is made in `root`, with these Pythons."""
    (root / "opt/python").mkdir(parents=True)
    for abi in {"cp39", *abis}:  # cibuildwheel runs its own helpers with 3.9
        place = root / f"opt/python/{abi.removesuffix('t')}-{abi}"
        place.symlink_to(environment("build", "pip", python=python(abi)))
    programs, libraries = root / "usr/local/bin", root / "usr/local/lib"
    pipx = {"PIPX_HOME": root / "pipx", "PIPX_BIN_DIR": programs, "PIPX_MAN_DIR": root / "man"}
    script(programs / "pipx", sys.executable, "-m", "pipx", PIPX_DEFAULT_BACKEND="pip", **pipx)
    script(root / "engine/podman", sys.executable, Path(__file__).with_name("podman.py"))
    # cibuildwheel gives pip certificates of its own, which a private index would not pass.
    kept = [f"PIP_CERT={shlex.quote(os.environ['PIP_CERT'])}"] if "PIP_CERT" in os.environ else []
    variables = {
        **{name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
        "PATH": f"{root / 'engine'}{os.pathsep}{os.environ['PATH']}",
        "CONTAINER_ROOT": str(root),
        "CONTAINER_PATH": f"{programs}:/usr/bin:/bin",
        "PREFIX": str(libraries.parent),
        **dict.fromkeys(("LIBRARY_PATH", "LD_LIBRARY_PATH"), str(libraries)),
        "CIBW_CONTAINER_ENGINE": "podman",
        "CIBW_ENVIRONMENT": " ".join(kept),
        "CIBW_CACHE_PATH": str(root / "cache"),
        **variables,
    }
    command = (sys.executable, "-m", "cibuildwheel", "--platform=linux", package)
    log = run(*command, cwd=project, env=variables)
    return log, {wheel.name.split("-")[3]: wheel for wheel in project.glob("wheelhouse/*.whl")}
