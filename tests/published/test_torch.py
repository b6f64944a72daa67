"""Real hosts other than TensorFlow: PyTorch, and pyarrow, which has no profile."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.pipeline.image import cibuildwheel, repository
from tests.support.cache import ROOT, download, environment, run
from tests.support.command import codes, findings, report
from tests.support.torch import EXTENSIONS, RELEASES, run_in, torch
from tests.support.wheels import make_wheel, members, unpack

pytestmark = pytest.mark.corpus
SAMPLE = ROOT / "testdata/sample-torch-op"
SMOKE = (SAMPLE / "smoke.py").read_text()
MEGABYTE = 10**6


def on_path(env):
    return {"PATH": f"{env}/bin:{os.environ['PATH']}"}


def beside(env, wheel, folder, host):
    """A folder with the wheel in it, in which its rpath leads to the host."""
    (unpack(wheel, folder) / host).symlink_to(next(env.glob(f"lib/*/site-packages/{host}")))
    return folder


def assert_works(env, script, site):
    done = run_in(env, script, site)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = shutil.copytree(SAMPLE, tmp_path_factory.mktemp("torch") / "project")
    build = ("wheel", "--no-deps", "--no-build-isolation", "-w", project / "dist", project)
    run(torch() / "bin/python", "-m", "pip", *build)
    return next((project / "dist").iterdir())


def test_the_sample_with_no_option(built, tmp_path):
    env = torch()
    (result,) = report("fix", built, env=on_path(env), cwd=tmp_path)["wheels"]
    fixed = tmp_path / result["output"]
    assert fixed.stat().st_size < MEGABYTE and "manylinux" in fixed.name
    site = beside(env, fixed, tmp_path / "site", "torch")
    assert_works(env, SMOKE, site)
    first = f"import ctypes; ctypes.CDLL({str(next(site.glob('sample*/_C*')))!r})\n"
    assert_works(env, first + SMOKE, site)
    options = ("--beside", env, "--script", SAMPLE / "smoke.py", "--op", "sample::cube")
    report("verify", fixed, *options)


def test_the_sample_after_auditwheel_bundled_pytorch(built, tmp_path):
    env, tools = torch(), Path(sys.executable).parent
    libraries = str(next(env.glob("lib/*/site-packages/torch/lib")))
    variables = {**os.environ, "PATH": f"{tools}:/usr/bin", "LD_LIBRARY_PATH": libraries}
    run(tools / "auditwheel", "repair", "-z0", "-w", tmp_path / "fat", built, env=variables)
    (fat,) = (tmp_path / "fat").iterdir()
    assert run_in(env, SMOKE, unpack(fat, tmp_path / "before")).returncode
    (result,) = report("fix", fat, env=on_path(env), cwd=tmp_path)["wheels"]
    fixed = tmp_path / result["output"]
    assert ("error", "grafted-host") in codes(result) and fixed.stat().st_size < MEGABYTE
    assert_works(env, SMOKE, beside(env, fixed, tmp_path / "after", "torch"))


def test_the_sample_through_cibuildwheel(tmp_path):
    project = repository(tmp_path / "repository")
    shutil.copytree(SAMPLE, project / "op")
    only = {"CIBW_BUILD": "cp311-manylinux_x86_64"}
    log, wheels = cibuildwheel(project, "op", ["cp311"], tmp_path / "image", **only)
    assert "its build requires torch==2.13.*" in log and wheels["cp311"].stat().st_size < MEGABYTE
    assert_works(torch(), SMOKE, beside(torch(), wheels["cp311"], tmp_path / "site", "torch"))


ALLOCATED = """#include <cstdint>
#include <arrow/memory_pool.h>
extern "C" std::int64_t allocated() { return arrow::default_memory_pool()->bytes_allocated(); }
"""
SEES_ARROW = """import ctypes
op = ctypes.CDLL({library!r})
import pyarrow
array = pyarrow.array(range(1000))
assert op.allocated() == pyarrow.total_allocated_bytes() > 0
"""


def test_an_extension_of_pyarrow(tmp_path):
    env = environment("pyarrow==22.0.0")
    arrow = next(env.glob("lib/*/site-packages/pyarrow"))
    (tmp_path / "op.cc").write_text(ALLOCATED)
    link = (f"-L{arrow}", "-l:libarrow.so.2200", "-o", tmp_path / "_op.so")
    run("g++", "-std=c++17", "-shared", "-fPIC", f"-I{arrow}/include", tmp_path / "op.cc", *link)
    files = {"demo/_op.so": tmp_path / "_op.so"}
    wheel = make_wheel(tmp_path, files, tag="py3-none-linux_x86_64", requires=["pyarrow==22.0.0"])
    (result,) = report("fix", wheel, cwd=tmp_path)["wheels"]
    fixed = tmp_path / result["output"]
    assert [name for name in members(fixed) if ".so" in name] == ["demo/_op.so"]
    site = beside(env, fixed, tmp_path / "site", "pyarrow")
    assert_works(env, SEES_ARROW.format(library=str(site / "demo/_op.so")), site)

    (other,) = report("check", fixed, "--beside", "pyarrow==21.0.0", code=1)["wheels"]
    assert "another release of pyarrow" in findings(other)[0]["evidence"][0]


@pytest.mark.parametrize("kind", ["fits", "misfits"])
@pytest.mark.parametrize("name", EXTENSIONS)
def test_a_published_extension_gets_the_verdict_of_its_import(name, kind, tmp_path):
    case = EXTENSIONS[name]
    env, python = torch(case[kind]), RELEASES[case["fits"]]["python"]
    wheel, script = download(case["pin"], python=python), f"import torch; {case['use']}"
    others = [download(pin, python=python) for pin in case.get("also", ())]

    def imports(wheel, folder):
        for each in (wheel, *others):
            unpack(each, folder)
        return run_in(env, script, folder).returncode == 0

    assert imports(wheel, tmp_path / "before") == (kind == "fits")
    checked = report("check", wheel, "--beside", env, code=int(kind == "misfits"))["wheels"][0]
    assert (("error", "version-mismatch") in codes(checked)) == (kind == "misfits")
    if kind == "fits":
        (result,) = report("fix", wheel, "--beside", env, "-w", tmp_path / "out")["wheels"]
        assert imports(result["output"], tmp_path / "after")
