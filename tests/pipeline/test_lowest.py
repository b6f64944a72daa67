"""tfrepair does its main jobs with the lowest version that it admits of each dependency."""

import os
import shutil

import pytest
import tomli
from packaging.requirements import Requirement

from tests.formats.macho import build as macho
from tests.formats.pe import build as pe
from tests.support import packages as p
from tests.support.cache import ROOT, cached, digest, interpreter, run, uv
from tests.support.fakes import caller, index, system_library
from tests.support.mini import CHECKS, OP, embedding_op, mini_tensorflow, right
from tests.support.toolchain import Toolchain
from tests.support.wheels import make_wheel, members

PROJECT = tomli.loads((ROOT / "pyproject.toml").read_text())["project"]
REQUIREMENTS = list(map(Requirement, PROJECT["dependencies"]))


def test_each_dependency_has_a_lower_bound():
    assert [r for r in REQUIREMENTS if ">=" not in {s.operator for s in r.specifier}] == []


@pytest.fixture(params=["3.10", "3.13"])
def tfrepair(request):
    """Runs it from the checkout, with the other systems' bundlers too. Wheels only."""
    wanted = [f"{each.name}{each.specifier}" for each in REQUIREMENTS]

    def make(folder):
        uv("venv", "--python", interpreter(request.param), folder)
        lowest = ("--resolution=lowest-direct", "--only-binary=:all:")
        uv("pip", "install", "--python", folder / "bin/python", *lowest, *wanted)

    python = cached("envs", f"lowest-{request.param}-{digest(wanted)}", make) / "bin/python"
    variables = {**os.environ, "PYTHONPATH": str(ROOT / "src"), "PATH": "/usr/bin:/bin"}
    return lambda *words, **more: run(python, "-m", "tfrepair", *words, env=variables | more)


@pytest.mark.slow
def test_the_main_jobs(tfrepair, tmp_path):
    mini, extra = mini_tensorflow(), system_library(tmp_path / "system")
    link = (extra, f"-Wl,-rpath,{extra.parent}")
    op = embedding_op(tmp_path / "build/_op.so", Toolchain(), "version-script", link=link)
    wheel = make_wheel(tmp_path, {OP: op}, tag="py3-none-linux_x86_64")
    tfrepair("fix", wheel, "--tensorflow", mini.site, "-w", tmp_path / "linux", "--shrink")
    shutil.rmtree(extra.parent)
    site = mini.install(*(tmp_path / "linux").glob("*manylinux*.whl"), tmp_path / "site")
    assert mini.run("none", site / OP, *CHECKS) == right(*CHECKS)

    op = pe.op(tmp_path / "build/_op.dll", "references.cc", ["runtime.cc"])
    others = {
        pe.wheel(tmp_path, {pe.OP: op}): (
            pe.mini_tensorflow().site,
            *("--debug-file", op.with_suffix(".map"), "--bundle"),
        ),
        macho.ARM.wheel(tmp_path, {macho.OP: macho.ARM.embedding_op()}): (macho.ARM.tensorflow(),),
    }
    for wheel, words in others.items():
        tfrepair("fix", wheel, "-w", tmp_path / "others", "--tensorflow", *words)
        assert members(tmp_path / "others" / wheel.name) != members(wheel)

    wheel = caller(tmp_path / "caller", "Middle")
    tfrepair("check", wheel, "--tensorflow", "tensorflow-cpu==2.17.0", **index(tmp_path))

    env = p.Env.of(tmp_path / "env", *p.soname(tmp_path))
    tfrepair("doctor", "--python", env.folder, "--fix")
    assert env.passes("one", "two")
