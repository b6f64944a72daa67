"""Each block of docs/building.md, in the build system that it is for."""

import os
import re
import shutil

import pytest

from tests.support.cache import ROOT, cached, environment, run
from tests.support.command import fix
from tests.support.mini import CHECKS, OP, SOURCES, mini_tensorflow, right
from tests.support.wheels import unpack

pytestmark = pytest.mark.corpus

PAGE = (ROOT / "docs/building.md").read_text()
BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL))
FILES = ["references.cc", "messages.cc", "runtime.cc"]
FLAGS = ["-std=c++17", "-w", "-fvisibility=hidden", "-DDECLARE_HIDDEN"]


def tools():
    return environment("setuptools", "pip", "scikit-build-core", "meson-python", "cmake", "ninja")


def in_project(project, *command):
    run(*command, cwd=project, env=os.environ | {"PATH": f"{tools()}/bin:{os.environ['PATH']}"})


def from_wheel(project, backend, settings=""):
    (project / "pyproject.toml").write_text(
        f'[build-system]\nrequires = []\nbuild-backend = "{backend}"\n'
        f'[project]\nname = "op"\nversion = "1"\n{settings}'
    )
    in_project(project, "pip", "wheel", "--no-build-isolation", "--no-deps", "-w", "dist", ".")
    return next(unpack(next(project.glob("dist/*.whl")), project / "site").rglob("*.so"))


def setuptools(project, link):
    (project / "setup.py").write_text(
        "from setuptools import Extension, setup\n"
        f"op = Extension('op', {FILES}, extra_compile_args={FLAGS}, extra_link_args={link})\n"
        f"{BLOCKS['python']}setup(py_modules=[], ext_modules=[op])"
    )
    return from_wheel(project, "setuptools.build_meta")


def write_cmake_lists(project, link):
    (project / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.18)\nproject(op CXX)\n"
        f"add_library(op MODULE {' '.join(FILES)})\n"
        f"target_compile_options(op PRIVATE {' '.join(FLAGS)})\n"
        f"target_link_libraries(op {' '.join(link)})\n"
        f"{BLOCKS['cmake']}install(TARGETS op DESTINATION .)\n"
    )


def cmake(project, link):
    write_cmake_lists(project, link)
    in_project(project, "cmake", "-B", "build", "-DCMAKE_BUILD_TYPE=Release")
    in_project(project, "cmake", "--build", "build")
    in_project(project, "cmake", "--install", "build", "--prefix", project / "site")
    return project / "site/libop.so"


def scikit_build_core(project, link):
    write_cmake_lists(project, link)
    return from_wheel(project, "scikit_build_core.build", BLOCKS["toml"])


def meson(project, link):
    (project / "meson.build").write_text(
        f"project('op', 'cpp')\nsources = {FILES}\n"
        f"deps = declare_dependency(compile_args: {FLAGS}, link_args: {link})\n{BLOCKS['meson']}"
    )
    return from_wheel(project, "mesonpy")


def bazel(project, link):
    """A release that has its C++ rules built in, so that nothing need be downloaded."""

    def make(folder):
        channel = ("--override-channels", "-c", "conda-forge")
        run("micromamba", "create", "-qy", "-p", folder / "env", *channel, "bazel=6")

    prefix = cached("tools", "bazel", make) / "env"
    (project / "WORKSPACE").write_text(  # it cannot tell the version of conda-forge's Java
        'load("@bazel_tools//tools/jdk:local_java_repository.bzl", "local_java_repository")\n'
        f'local_java_repository(name="local_jdk", java_home="{prefix}/lib/jvm", version="11")\n'
        'local_repository(name="rules_cc", path="rules_cc")\n'
    )
    # In Bazel 6 this repository only passes each call on to the built-in rule.
    (project / "rules_cc/cc").mkdir(parents=True)
    (project / "rules_cc/WORKSPACE").touch()
    (project / "rules_cc/cc/BUILD").touch()
    rules = ("cc_library", "cc_toolchain", "cc_toolchain_suite")
    (project / "rules_cc/cc/defs.bzl").write_text(
        "".join(f"def {rule}(**given):\n    native.{rule}(**given)\n" for rule in rules)
    )
    (project / "BUILD").write_text(
        'cc_binary(name="op.so", srcs=glob(["*.cc", "*.h"]), linkshared=True,'
        f" copts={FLAGS}, linkopts={link})\n"
    )
    (project / ".bazelrc").write_text(
        f"startup --batch --output_base={project.parent}/bazel\n"
        "build --experimental_repository_disable_download\n"
    )
    variables = {"PATH": f"{os.environ['PATH']}:{prefix}/bin", "JAVA_HOME": f"{prefix}/lib/jvm"}
    run("sh", "-c", BLOCKS["sh"], cwd=project, env=os.environ | variables, timeout=200)
    return project / "bazel-bin/op.so"


@pytest.mark.parametrize("build", [setuptools, cmake, scikit_build_core, meson, bazel])
def test_the_build_keeps_what_a_relink_needs(build, tmp_path):
    mini, project = mini_tensorflow(), tmp_path / "project"
    project.mkdir()
    for file in (*SOURCES.glob("*.h"), *(SOURCES / name for name in FILES)):
        shutil.copy(file, project)
    op = build(project, mini.link_flags)
    assert {".symtab", ".rela.text"} <= set(run("readelf", "-SW", op).split())
    assert "_ZN6google8protobuf" in (project / "op.map").read_text()
    assert mini.run("local", op, "call") != right("call")

    options = ("--debug-file", project / "op.map", "--strip")
    fixed, result = fix(mini.wheel(tmp_path, {OP: op}), mini.site, tmp_path / "out", *options)
    assert "unused-debug-file" not in {finding["code"] for finding in result["findings"]}
    repaired = mini.install(fixed, tmp_path / "site") / OP
    assert ".symtab" not in run("readelf", "-SW", repaired)
    for mode in ("local", "global"):
        assert mini.run(mode, repaired, *CHECKS) == right(*CHECKS)
