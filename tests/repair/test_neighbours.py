"""A repaired library is never taken for another package's copy, nor that copy for it."""

import sys
from itertools import permutations

import pytest

from tests.support.cache import run
from tests.support.command import findings, fix, refused
from tests.support.mini import (
    CHECKS,
    OP,
    embedding_op,
    linked_library,
    mini_tensorflow,
    right,
    simple_op,
)
from tests.support.tensorflow import assert_passes, tensorflow
from tests.support.toolchain import Toolchain
from tests.support.wheels import make_wheel, members, record_line, unpack

CODEC = 'extern "C" int crc32(int) { return 5; }\nCHECK(inside) { return crc32(0) == 5; }\n'
CALLS = 'extern "C" int crc32(int);\nCHECK(crc) { return crc32(0) == 5; }\n'


def package(mini, folder, name, *libraries, extra=None):
    """A package as it came and as repaired, and the report."""
    files = {f"{name}/{file.name}": file for file in libraries} | (extra or {})
    wheel = mini.wheel(folder, files, name=name)
    fixed, result = fix(wheel, mini.site, folder / "out")
    return unpack(wheel, folder / "before") / name, unpack(fixed, folder / "after") / name, result


@pytest.mark.parametrize("mark", ["-0123abcd", ""], ids=["bundled", "public-name"])
def test_two_packages_with_the_same_libraries(mark, tmp_path):
    """The library in between exports nothing of TensorFlow's, and must be pinned all the same."""
    mini, build = mini_tensorflow(mode="global"), tmp_path / "build"
    script = tmp_path / "codec.lds"
    script.write_text('CODEC_1 { global: extern "C++" { Count*; }; };')
    counter = "int Count() { static int calls; return ++calls; }"
    versions = f"-Wl,--version-script,{script}"
    codec = linked_library(build, f"libcodec{mark}.so.1", CODEC + counter, versions)
    through = "int Count(); int Through() { return Count(); }"
    middle = linked_library(build, f"libmiddle{mark}.so.1", through, codec)
    one = "int Count(), Through(); CHECK(one) { int n = Count(); return Through() == n + 1; }"
    op = linked_library(build, "_op.so", CALLS + one, middle, codec)
    _, alpha, result = package(mini, tmp_path, "alpha", codec, middle, op)
    untouched, beta, _ = package(mini, tmp_path, "beta", codec, middle, op)

    for mode, other in (("local", untouched), ("local", beta), ("global", beta)):
        for first, second in permutations((alpha, other)):
            results = mini.run(mode, first / op.name, "crc", "one", second / op.name, "crc", "one")
            assert results == {"crc": "right right", "one": "right right", "exit": 0}
    written = members(result["output"])
    record = written.pop("alpha-1.0.dist-info/RECORD").decode().splitlines(keepends=True)
    assert record[:-1] == [record_line(name, data) for name, data in written.items()]
    assert f"alpha/{codec.name}" in written
    assert fix(result["output"], mini.site, tmp_path / "again")[1]["status"] == "unchanged"


def test_a_neighbour_whose_libraries_are_loaded_around_the_repaired_ones(tmp_path):
    mini, build = mini_tensorflow(mode="global"), tmp_path / "build"
    counter = "int Count() { static int calls; return ++calls; }"
    codec = linked_library(build, "libcodec-0123abcd.so.1", CODEC + counter)
    through = "int Count(); int Through() { return Count(); }"
    middle = linked_library(build, "libmiddle-0123abcd.so.1", through, codec)
    one = "int Count(), Through(); CHECK(one) { int n = Count(); return Through() == n + 1; }"
    op = linked_library(build, "_op.so", CALLS + one, middle, codec)
    other, after, _ = package(mini, tmp_path, "alpha", codec, middle, op)
    words = (other / codec.name, after / op.name, "one", other / op.name, "one")
    assert mini.run("local", *words) == {"one": "right right", "exit": 0}


@pytest.mark.parametrize("tag", ["manylinux_2_28_x86_64", "manylinux2014_x86_64"])
def test_two_packages_with_the_same_underlinked_helper(tag, tmp_path):
    """The helper names no dependency, yet its namesake is bound to the other package's copy."""
    mini, build = mini_tensorflow(mode="global"), tmp_path / "build"
    counter = 'extern "C" int count() { static int calls; return ++calls; }'
    codec = linked_library(build, "libcodec-0123abcd.so.1", CODEC + counter)
    through = 'extern "C" int count(); int Through() { return count(); }'
    helper = linked_library(build, "libhelper-0123abcd.so.1", through)
    one = """extern "C" int count(); int Through();
    CHECK(one) { int n = count(); return Through() == n + 1; }"""
    op = linked_library(build, "_op.so", CALLS + one, helper, codec)
    sites = []
    for name in ("alpha", "beta"):
        files = {f"{name}/{file.name}": file for file in (codec, helper, op)}
        wheel = make_wheel(tmp_path, files, name, f"py3-none-{tag}")
        wheel = fix(wheel, mini.site, tmp_path / "out")[0] if name == "alpha" else wheel
        sites.append(unpack(wheel, tmp_path / "site") / name / op.name)
    for first, second in permutations(sites):
        assert mini.run("local", first, "one", second, "one") == {"one": "right right", "exit": 0}


@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_library_that_python_opens_by_path_is_still_there_and_still_one(arch, tmp_path):
    mini, tools, name = mini_tensorflow(arch, "global"), Toolchain(arch), "libcodec-0123abcd.so"
    text = CODEC + "int calls; CHECK(first) { return ++calls == 1; }"
    codec = simple_op(tmp_path / name, text, f"-Wl,-soname,{name}", tools=tools)
    text = CALLS + "extern int calls; CHECK(second) { return ++calls == 2; }"
    op = simple_op(tmp_path / "_op.so", text, codec, tools=tools)  # no rpath: it is preloaded
    python = {"demo/__init__.py": f"ctypes.CDLL(os.path.join(here, {name!r}))"}
    _, after, _ = package(mini, tmp_path, "demo", codec, op, extra=python)
    for _ in range(2):
        results = mini.run("global", after / name, "first", after / op.name, "second", "crc")
        assert results == right("first", "second", "crc")
        run(f"{arch}-linux-gnu-strip", after / name)


def test_own_library_that_other_packages_link_keeps_its_name_and_exports(tmp_path):
    mini = mini_tensorflow(mode="global")
    codec = linked_library(tmp_path / "build", "libcodec.so.1", CODEC)
    downstream = simple_op(tmp_path / "other/_op.so", CALLS, codec)
    _, after, result = package(mini, tmp_path, "demo", codec)
    assert result["changes"][0]["actions"] == ["isolate"]
    assert mini.run("global", after / codec.name, "inside") == right("inside")
    assert mini.run("local", after / codec.name, downstream, "crc") == right("crc")


def test_copies_of_one_library_go_on_sharing_a_name(tmp_path):
    """A wheel holds no links, so `libcodec.so` and `libcodec.so.1` are two files of one soname."""
    mini = mini_tensorflow(mode="global")
    text = CODEC + "int calls; CHECK(first) { return ++calls == 1; }"
    codec = linked_library(tmp_path, "libcodec.so.1", text)
    text = CALLS + "extern int calls; CHECK(second) { return ++calls == 2; }"
    op = linked_library(tmp_path, "_op.so", text, codec)
    _, after, _ = package(mini, tmp_path, "demo", codec, op, extra={"demo/libcodec.so": codec})
    results = mini.run("global", after / "libcodec.so", "first", after / op.name, "second", "crc")
    assert results == right("first", "second", "crc")


WHOLE = """extern "C" { int calls; int crc32(int) { return ++calls; } int sums() { return calls; } }
CHECK(whole) { int before = sums(); crc32(0); return sums() == before + 1; }
"""


def test_names_that_tensorflow_lacks_stay_with_the_rest_of_their_library(tmp_path):
    """A whole copy in the global scope took all of its calls, and must now take none."""
    mini = mini_tensorflow(mode="global")
    op, other = (simple_op(tmp_path / name, WHOLE) for name in ("_op.so", "libother.so"))
    before, after, result = package(mini, tmp_path, "demo", op)
    assert result["changes"][0]["protected"] == ["crc32", "sums"]
    for site in (before, after):
        script = f"assert CDLL({str(other)!r}, RTLD_GLOBAL) and CDLL('{site}/_op.so').whole() & 1"
        run(sys.executable, "-c", f"from ctypes import *; {script}")


PRELOADING = {"demo/__init__.py": "ctypes.CDLL(here + '/_op.so', ctypes.RTLD_GLOBAL)"}


def test_a_preloaded_library_is_not_parted_from_what_it_lends(tmp_path):
    """Behind TensorFlow, a neighbour takes `crc32` from that and `sums` from the wheel."""
    mini = mini_tensorflow(mode="global")
    wheel = make_wheel(tmp_path, {OP: simple_op(tmp_path / "_op.so", WHOLE), **PRELOADING})
    errors = refused(wheel, mini.site, tmp_path / "out")
    (refusal,) = (error for error in errors if error["code"] == "repair-refused")
    assert "TensorFlow's (crc32) and this one (sums" in refusal["message"]
    assert "drop RTLD_GLOBAL" in refusal["at_source"]


def test_a_module_without_a_tag_is_not_taken_for_a_plugin(tmp_path):
    """Python names it to import it, and not to hand it to the sibling that calls dlopen."""
    mini = mini_tensorflow(mode="global")
    module = simple_op(tmp_path / "_wrap.so", WHOLE + 'extern "C" void PyInit__wrap() {}')
    opens = (
        "#include <dlfcn.h>\nvoid* Open(const char* file, int how) { return dlopen(file, how); }"
    )
    files = {"demo/_wrap.so": module, "demo/libhost.so": simple_op(tmp_path / "libhost.so", opens)}
    wheel = make_wheel(tmp_path, files | {"demo/a.py": "from . import _wrap  # _wrap.so"})
    site = mini.install(fix(wheel, mini.site, tmp_path / "out")[0], tmp_path / "site")
    assert mini.run("global", site / "demo/_wrap.so", "whole") == right("whole")


def test_a_preloaded_library_that_is_isolated_by_choice_still_lends_all_of_its_copy(tmp_path):
    mini = mini_tensorflow(mode="global")
    op, other = (simple_op(tmp_path / name, WHOLE) for name in ("_op.so", "libother.so"))
    wheel = make_wheel(tmp_path, {OP: op, **PRELOADING})
    fixed, result = fix(wheel, mini.site, tmp_path / "out", "--strategy", "isolate")
    after = (mini.install(fixed, tmp_path / "site") / OP).parent
    assert mini.run("global", after / op.name, "whole") == right("whole")
    script = f"assert CDLL('{after}/_op.so', RTLD_GLOBAL) and CDLL({str(other)!r}).whole() & 1"
    run(sys.executable, "-c", f"from ctypes import *; {script}")
    (left,) = (f for f in findings(result, "remaining") if f["severity"] == "warning")
    assert "if this is loaded first" in left["message"]


@pytest.mark.slow
def test_library_that_was_bundled_and_relinked_survives_strip(tmp_path):
    mini = mini_tensorflow()
    op = embedding_op(tmp_path / "b/_op.so", Toolchain(), "version-script", link=["-lsqlite3"])
    wheel = make_wheel(tmp_path, {OP: op}, tag="py3-none-linux_x86_64")
    for number, options in enumerate(([], ["--strip"])):
        fixed, result = fix(wheel, mini.site, tmp_path / f"out{number}", *options)
        assert result["bundling"]["added"] and "relink" in result["changes"][0]["actions"]
        site = mini.install(fixed, tmp_path / f"site{number}")
        run("strip", site / OP)
        assert mini.run("local", site / OP, *CHECKS) == right(*CHECKS)


@pytest.mark.corpus
def test_two_projects_that_both_link_sqlite_on_real_tensorflow(tmp_path):
    env, text = tensorflow("2.21.0"), "#include <sqlite3.h>\n"
    text += 'CHECK(opens) { sqlite3* db; return !sqlite3_open(":memory:", &db); }'
    op, sites = simple_op(tmp_path / "_op.so", text, "-lsqlite3"), {}
    for name in ("alpha", "beta"):
        wheel = make_wheel(tmp_path, {f"{name}/_op.so": op}, name, "py3-none-linux_x86_64")
        fixed, result = fix(wheel, env, tmp_path / name)
        assert any(change["moved_to"] for change in result["changes"])  # its variables are parted
        sites[name] = unpack(fixed, tmp_path / "site") / name
    fixed, _ = fix(wheel, env, tmp_path / "plain", "--ignore", "exposed-copy")
    untouched = unpack(fixed, tmp_path / "untouched") / "beta"
    for pair in (*permutations(sites.values()), *permutations((sites["alpha"], untouched))):
        calls = (f"assert ctypes.CDLL({str(site / '_op.so')!r}).opens() & 1" for site in pair)
        script = "import ctypes\n" + "\n".join(calls)
        run(sys.executable, "-c", script)
    assert_passes(env, script, modes=["global"])
