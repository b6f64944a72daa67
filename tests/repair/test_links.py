"""Dependencies and rpaths that lead to TensorFlow."""

import re
import shutil
import sysconfig

import pytest

from tests.support.cache import run
from tests.support.command import codes, fix
from tests.support.mini import FRAMEWORK, OP, mini_tensorflow, right, simple_op
from tests.support.toolchain import Toolchain
from tests.support.wheels import members

REGISTERS = 'static OpDefBuilder op("Op");\nCHECK(registered) { return IsRegistered("Op"); }\n'
READER = "CHECK(reader) { return ReaderBase() == 7; }\n"


def dynamic(file, tag):
    return re.findall(rf"\({tag}\).*\[(.*)\]", run("readelf", "-d", file))


@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_missing_libraries_are_added_after_the_others(arch, tmp_path):
    mini = mini_tensorflow(arch)
    link = ["-Wl,--no-as-needed", "-lm"]
    op = simple_op(tmp_path / "_op.so", REGISTERS + READER, *link, tools=Toolchain(arch))
    assert "undefined symbol" in mini.run("local", op, "reader")["exit"]
    fixed, result = fix(mini.wheel(tmp_path, {OP: op}), mini.site, tmp_path / "out")
    assert codes(result) == {("error", "missing-dependency"), ("warning", "missing-rpath")}
    site = mini.install(fixed, tmp_path / "site")
    for mode in ("local", "global", "none"):
        assert mini.run(mode, site / OP, "registered", "reader") == right("registered", "reader")
    added = [FRAMEWORK, "libtensorflow_cc.so.2"]
    assert dynamic(site / OP, "NEEDED") == [*dynamic(op, "NEEDED"), *added]


def test_missing_library_is_a_warning_for_a_global_target(tmp_path):
    mini = mini_tensorflow(mode="global")
    wheel = mini.wheel(tmp_path, {OP: simple_op(tmp_path / "_op.so", READER)})
    assert ("warning", "missing-dependency") in codes(fix(wheel, mini.site, tmp_path / "out")[1])


@pytest.mark.parametrize(("option", "tag"), [("disable", "RPATH"), ("enable", "RUNPATH")])
def test_dead_rpaths_go_and_the_kind_stays(option, tag, tmp_path):
    mini = mini_tensorflow()
    alive = ["$ORIGIN", "$ORIGIN/../../nvidia/cudnn/lib", "/usr/local/cuda/lib64"]
    dead = ["$ORIGIN/../_solib_local/_U_S", "/home/builder/venv/lib", ""]
    rpath = f"-Wl,--{option}-new-dtags,-rpath,{':'.join(dead + alive)}"
    op = simple_op(tmp_path / "_op.so", REGISTERS, *mini.link_flags, rpath)
    fixed, _ = fix(mini.wheel(tmp_path, {OP: op}), mini.site, tmp_path / "out")
    site = mini.install(fixed, tmp_path / "site")
    assert dynamic(site / OP, tag) == [":".join([*alive, "$ORIGIN/../../tensorflow"])]


@pytest.mark.parametrize("tail", ["getpid", "libc.so.6", "GLIBC_2.2.5"])
@pytest.mark.parametrize("folder", ["/b/", "/home/builder/a/folder/with/room/for/the/new/path/"])
def test_name_stored_as_the_end_of_the_old_rpath_survives(folder, tail, tmp_path):
    mini = mini_tensorflow()
    text = REGISTERS + 'extern "C" int getpid();\nCHECK(pid) { return getpid() > 0; }\n'
    op = simple_op(tmp_path / "_op.so", text, *mini.link_flags, f"-Wl,-rpath,{folder}{tail}")
    assert f"  {tail}\n" not in run("readelf", "-p", ".dynstr", op)  # GNU ld has merged the two
    fixed, _ = fix(mini.wheel(tmp_path, {OP: op}), mini.site, tmp_path / "out")
    repaired = mini.install(fixed, tmp_path / "site") / OP
    assert dynamic(repaired, "RUNPATH") == ["$ORIGIN/../../tensorflow"]
    assert mini.run("none", repaired, "registered", "pid") == right("registered", "pid")
    assert folder.encode() not in repaired.read_bytes()
    assert (repaired.stat().st_size == op.stat().st_size) == (folder != "/b/")


@pytest.mark.parametrize(
    ("member", "rpath"),
    [
        ("_op.so", "$ORIGIN/tensorflow"),
        ("demo-1.0.data/platlib/demo/_op.so", "$ORIGIN/../tensorflow"),
        ("demo-1.0.data/purelib/a/b/c/_op.so.1.2", "$ORIGIN/../../../tensorflow"),
    ],
)
def test_rpath_starts_from_the_installed_path(member, rpath, tmp_path):
    mini = mini_tensorflow()
    op = simple_op(tmp_path / "_op.so", REGISTERS, *mini.link_flags)
    _, result = fix(mini.wheel(tmp_path, {member: op}), mini.site, tmp_path / "out")
    assert result["changes"][0]["after"]["rpaths"] == [rpath]


def grafted_files(mini, tmp_path, text):
    graft = tmp_path / "libtensorflow_framework-0123abcd.so.2"
    shutil.copy(mini.package / FRAMEWORK, graft)
    run(sysconfig.get_path("scripts") + "/patchelf", "--set-soname", graft.name, graft)
    op = simple_op(
        tmp_path / "_op.so",
        text,
        graft,
        "-Wl,-rpath,$ORIGIN/../../demo.libs",
        tools=Toolchain(mini.arch),
    )
    return {OP: op, f"demo.libs/{graft.name}": graft}


@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_bundled_tensorflow_is_removed(arch, tmp_path):
    mini = mini_tensorflow(arch)
    wheel = mini.wheel(tmp_path, grafted_files(mini, tmp_path, REGISTERS))
    asks = simple_op(
        tmp_path / "asks.so",
        'CHECK(seen) { return IsRegistered("Op"); }',
        *mini.link_flags,
        tools=Toolchain(arch),
    )
    assert (
        mini.run("local", mini.install(wheel, tmp_path / "before") / OP, asks, "seen")["seen"]
        == "wrong"
    )
    fixed, _ = fix(wheel, mini.site, tmp_path / "out")
    assert mini.run("local", mini.install(fixed, tmp_path / "after") / OP, asks, "seen") == right(
        "seen"
    )
    assert not [name for name in members(fixed) if "libtensorflow" in name]


def test_tensorflow_that_is_the_wheels_own_engine_stays(tmp_path):
    mini = mini_tensorflow()
    files = grafted_files(mini, tmp_path, "CHECK(alone) { return *LookInside().starts == 1; }")
    fixed, _ = fix(mini.wheel(tmp_path, files), mini.site, tmp_path / "out")
    site = mini.install(fixed, tmp_path / "site")
    (site / "tensorflow").unlink()
    assert mini.run("none", site / OP, "alone") == right("alone")


def test_stray_library_that_can_never_load_does_not_block_the_rest(tmp_path):
    mini = mini_tensorflow()
    text = READER + "namespace tensorflow { int OwnHelper(); }\nCHECK(go) { return OwnHelper(); }"
    op = simple_op(tmp_path / "_op.so", REGISTERS, *mini.link_flags)
    files = {OP: op, "demo/libtests.so": simple_op(tmp_path / "libtests.so", text)}
    _, result = fix(mini.wheel(tmp_path, files), mini.site, tmp_path / "out")
    assert codes(result, "remaining") == {("warning", "version-mismatch")}
    assert [change["library"] for change in result["changes"]] == [OP]
