"""tfrepair itself, installed outside the checkout, with only the system's folders on PATH."""

import shutil
import sys

import pytest

from tests.support.cache import ROOT, interpreter, run, uv
from tests.support.mini import CHECKS, OP, faulty_op, mini_tensorflow, right


def repository(folder):
    """A git repository of the files that a release holds, as they are now."""
    for name in ("src", "docs"):
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=ignored)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    git = ("git", "-C", folder, "-c", "user.name=tests", "-c", "user.email=tests@example.invalid")
    for command in (["init"], ["add", "."], ["commit", "-m", "Release"]):
        run(*git, *command)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(("origin", "python"), [("wheel", "3.10"), ("git", "3.13")])
def test_installed_command_repairs_a_wheel(origin, python, tmp_path):
    source = repository(tmp_path / "source")
    requirement = f"git+{source.as_uri()}"
    if origin == "wheel":
        uv("build", "--wheel", "--python", sys.executable, "-o", tmp_path / "dist", source)
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    uv("venv", "--python", interpreter(python), tmp_path / "env")
    uv("pip", "install", "--python", tmp_path / "env/bin/python", requirement)
    shutil.rmtree(source)

    mini = mini_tensorflow()
    wheel = mini.wheel(tmp_path, {OP: faulty_op()})
    variables = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path)}
    command = (tmp_path / "env/bin/tfrepair", "fix", wheel.name, "--tensorflow", mini.site)
    assert "repaired 1 library" in run(*command, env=variables, cwd=tmp_path)
    assert "What users see" in run(command[0], "explain", "split-runtime", env=variables)
    listed = run(command[0], "explain", env=variables).splitlines()
    for name in {line.split()[0] for line in listed if line} if origin == "wheel" else ():
        assert run(command[0], "explain", name, env=variables).startswith("# ")
    site = mini.install(tmp_path / "wheelhouse" / wheel.name, tmp_path / "site")
    assert mini.run("none", site / OP, *CHECKS) == right(*CHECKS)


def test_help_imports_nothing_heavy():
    code = """
import sys
at_start = set(sys.modules)  # a .pth file may import anything
from tfrepair.cli import main
sys.argv[1:] = ["fix", "--help"]
try:
    main()
finally:
    print(*sys.modules.keys() - at_start)
"""
    usage, _, modules = run(sys.executable, "-c", code).rstrip().rpartition("\n")
    loaded = set(modules.split())
    assert "Usage:" in usage and "click" in loaded
    assert not loaded & {"numpy", "capstone", "lief", "auditwheel", "zipfile", "multiprocessing"}
