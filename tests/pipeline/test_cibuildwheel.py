"""cibuildwheel itself, with the package in a subfolder. Only the container engine is a stand-in."""

import re
import shutil

import pytest
import tomli

from tests.pipeline.image import cibuildwheel, python, repository
from tests.support.cache import ROOT, environment, run
from tests.support.fakes import release_wheel
from tests.support.mini import FRAMEWORK, mini_tensorflow
from tests.support.tensorflow import assert_passes
from tests.support.wheels import install, members, unpack

RECIPE = re.search(r"```toml\n(.*?)```", (ROOT / "docs/publishing.md").read_text(), re.DOTALL)[1]
DEFAULT_LIST = ("cp39", "cp310", "cp311", "cp312", "cp313", "cp314", "cp314t", "cp315")
PROJECT = """
[build-system]
requires = ["setuptools"]
[project]
name = "embedder"
version = "1.0"
dependencies = ["tensorflow-cpu==2.99.0"]
[tool.tfrepair]
keep = ["*allocations*"]
"""
SETUP = "from setuptools import *\nsetup(py_modules=[], ext_modules=[Extension('own', ['own.cc'])])"
SOURCE = """
namespace google { namespace protobuf { namespace internal { int NextId() { return 4242; } } } }
extern "C" int own() { return google::protobuf::internal::NextId(); }
"""
BESIDE_TENSORFLOW = """
import ctypes, sys
ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
print(ctypes.CDLL(sys.argv[2]).own())
"""


@pytest.mark.parametrize(
    "abis",
    [
        pytest.param(("cp39", "cp314t", "cp315"), marks=pytest.mark.slow, id="oldest and newest"),
        pytest.param(DEFAULT_LIST, marks=pytest.mark.corpus, id="default list"),
    ],
)
def test_the_documented_recipe(abis, tmp_path):
    """A package that embeds protobuf, and a TensorFlow that has builds for only two Pythons."""
    framework = mini_tensorflow().package / FRAMEWORK
    for abi in ("cp39", "cp313"):
        files, tag = {f"tensorflow/{FRAMEWORK}": framework}, f"{abi}-{abi}-manylinux_2_28_x86_64"
        release_wheel(tmp_path / "index", "2.99.0", files=files, tag=tag)
    package = repository(tmp_path / "repository") / "python"
    package.mkdir()
    (package / "pyproject.toml").write_text(PROJECT + RECIPE)
    (package / "setup.py").write_text(SETUP)
    (package / "own.cc").write_text(SOURCE)
    variables = {
        "CIBW_BUILD": "*" if abis == DEFAULT_LIST else " ".join(f"{abi}-*" for abi in abis),
        # The image has this machine's C library, and no free-threaded 3.15.
        "CIBW_SKIP": "*-musllinux_* cp315t-*",
        "CXXFLAGS": "-O0",  # or the call is inlined
        "PIP_FIND_LINKS": str(tmp_path / "index"),
        "TFREPAIR_CACHE_DIR": str(tmp_path / "cache"),
    }
    log, wheels = cibuildwheel(package.parent, "python", abis, tmp_path / "image", **variables)
    assert sorted(wheels) == sorted(abis)
    assert log.count("settings: /project/python/pyproject.toml") == len(abis)
    for abi, wheel in wheels.items():
        assert "manylinux" in wheel.name and "embedder-1.0.dist-info/tfrepair.json" in members(
            wheel
        )
        (library,) = unpack(wheel, tmp_path / abi).glob("*.so")
        assert run(python(abi), "-c", BESIDE_TENSORFLOW, framework, library) == "4242\n"


@pytest.mark.corpus
def test_the_sample_project_to_a_correct_result(tmp_path):
    """For cibuildwheel's oldest Python, and the newest that has a TensorFlow."""
    releases = {"cp39": "2.20.0", "cp314": "2.22.0"}
    project = repository(tmp_path / "repository")
    shutil.copytree(ROOT / "testdata/sample-op", project / "packages/op")
    build = " ".join(f"{abi}-manylinux_x86_64" for abi in releases)
    log, wheels = cibuildwheel(
        project, "packages/op", releases, tmp_path / "image", CIBW_BUILD=build
    )
    assert log.count("settings: /project/packages/op/pyproject.toml") == 2
    assert log.count(", verified; wrote") == 2
    shutil.rmtree(tmp_path / "image")
    for abi, version in releases.items():
        minor = version.rpartition(".")[0]  # the sample admits any of its patch releases
        assert re.search(rf"target: tensorflow-cpu {minor}\.\d+, .*its build requires", log)
        env = environment(f"tensorflow-cpu=={version}", "numpy<2.6", python=python(abi))
        script = "import sample_op; assert round(float(sample_op.amplify(3.0, decibels=40))) == 300"
        assert_passes(env, script, install(wheels[abi], tmp_path / abi, env))


def test_the_sample_has_that_recipe():
    recipe = tomli.loads(RECIPE)["tool"]["cibuildwheel"]
    sample = tomli.loads((ROOT / "testdata/sample-op/pyproject.toml").read_text())
    assert recipe["before-all"] in sample["tool"]["cibuildwheel"]["before-all"]
    assert recipe["repair-wheel-command"] == sample["tool"]["cibuildwheel"]["repair-wheel-command"]
