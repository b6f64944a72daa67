"""The model chooses the file that glibc does, and `doctor` reports what follows from that."""

import shutil
from itertools import product

import pytest

import tfrepair
from tests.support import packages as p
from tests.support.ld_debug import compare, installation_of
from tests.support.packages import Env, found, package

TAGS = {"rpath": "-Wl,--disable-new-dtags", "runpath": "-Wl,--enable-new-dtags", "none": None}


def path_flags(kind, folder):
    return (TAGS[kind], f"-Wl,-rpath,$ORIGIN:$ORIGIN/{folder}") if TAGS[kind] else ()


@pytest.mark.parametrize(("outer", "inner"), [*product(list(TAGS)[:2], TAGS)])
@pytest.mark.parametrize("has_library_path", [False, True])
def test_each_kind_of_search_path(outer, inner, has_library_path, tmp_path, monkeypatch):
    """A module links a helper, which links a library that lies in three folders."""
    text = 'extern "C" int solve1(); extern "C" int help() { return solve1(); }'
    helper = p.native(text, p.solver(1), "-Wl,-soname,libhelper.so", *path_flags(inner, "inner"))
    module = p.extension('extern "C" int help();', "help()", helper, *path_flags(outer, "outer"))
    files = {f"one/{folder}/libsolver.so.1": p.solver(1) for folder in ("inner", "outer")}
    env = Env.of(
        tmp_path / "env", package(tmp_path, "one", module, files | {"one/libhelper.so": helper})
    )
    shutil.copy(p.solver(1), tmp_path / "libsolver.so.1")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path) * has_library_path)
    seen = compare(installation_of(env.folder), "import one", tmp_path)
    assert seen.differences == [] and seen.dependencies
    assert bool(seen.exit) == ((outer, inner, has_library_path) == ("runpath", "none", False))


@pytest.mark.parametrize("kind", [p.captured, p.soname, p.unique, p.runtime])
def test_each_kind_of_collision_before_and_after_its_cure(kind, tmp_path):
    env = Env.of(tmp_path / "env", *kind(tmp_path))
    for is_cured, order in product((False, True), ("one, two", "two, one")):
        if is_cured:
            env.doctor(fix=True)
        seen = compare(installation_of(env.folder), f"import {order}", tmp_path)
        assert seen.differences == [] and seen.bindings


def test_a_library_that_ld_library_path_replaces(tmp_path, monkeypatch):
    module = p.extension(
        'extern "C" int solve1();', "solve1()", p.solver(1), *path_flags("runpath", ".")
    )
    env = Env.of(
        tmp_path / "env", package(tmp_path, "one", module, {"one/libsolver.so.1": p.solver(1)})
    )
    assert env.passes("one") and found(env.doctor()) == set()
    shutil.copy(p.solver(2), tmp_path / "libsolver.so.1")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert not env.passes("one") and found(env.doctor()) == {("error", "soname-clash")}
    (advice,) = tfrepair.find_symbol("solve1", env.folder)["advice"]
    assert f"take {tmp_path} out of LD_LIBRARY_PATH" in advice["text"]
    assert p.cured(env) == ["one"] and env.passes("one")


def test_two_prefixes_outside_the_packages(tmp_path):
    """As conda's libstdc++ and the system's."""
    wheels = []
    for release, name in enumerate(("one", "two"), 1):
        (prefix := tmp_path / name).mkdir()
        shutil.copy(p.solver(release), prefix / "libsolver.so.1")
        wheels.append(
            package(tmp_path, name, p.calling(f"solve{release}", p.solver(release), prefix))
        )
    env = Env.of(tmp_path / "env", *wheels)
    assert env.passes("two") and not env.passes("one", "two")
    assert found(env.doctor()) == {("error", "soname-clash")}
