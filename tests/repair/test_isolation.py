"""A wheel's own copy is kept apart from TensorFlow's, and keeps serving the wheel."""

import pytest

from tests.support.cache import run
from tests.support.command import codes, findings, fix, report
from tests.support.mini import (
    OP,
    SOURCES,
    compile_mini,
    embedding_op,
    linked_library,
    mini_tensorflow,
    right,
    simple_op,
    source,
)
from tests.support.toolchain import Toolchain

GCC = Toolchain()
# On the framework's copy the runtime starts a second time.
PRIVATE = "CHECK(private_copy) { return internal::starts == 1; }\n"
CRC = 'extern "C" EXPORT int crc32(int) { return 5; }\n'
CALLS_CRC = 'extern "C" int crc32(int);\nCHECK(crc) { return crc32(0) == 5; }\n'


def repaired(mini, tmp_path, files, *arguments):
    wheel = mini.wheel(tmp_path, files)
    fixed, result = fix(wheel, mini.site, tmp_path / "out", *arguments)
    report("check", fixed, "--tensorflow", mini.site, "--strict")
    return mini.install(wheel, tmp_path / "before"), mini.install(fixed, tmp_path / "after"), result


@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
@pytest.mark.parametrize("mode", ["local", "global"])
def test_runtime_of_a_wheel_that_does_not_use_tensorflow(arch, mode, tmp_path):
    mini, tools = mini_tensorflow(arch, mode), Toolchain(arch)
    op = simple_op(tmp_path / "_op.so", PRIVATE, compile_mini(tools, "runtime.cc"), tools=tools)
    before, after, result = repaired(mini, tmp_path, {OP: op})
    assert codes(result) == {("error" if mode == "global" else "warning", "exposed-copy")}
    assert mini.run("global", before / OP, "private_copy") != right("private_copy")
    for loaded in ("local", "global", "none"):
        assert mini.run(loaded, after / OP, "private_copy") == right("private_copy")
    dynamic = run("readelf", "-d", after / OP)
    assert "tensorflow" not in dynamic


def test_siblings_that_import_the_copy_keep_one_copy(tmp_path):
    mini = mini_tensorflow(mode="global")
    build = tmp_path / "build"
    runtime = linked_library(build, "libprotobuf.so.30.1.0", "", compile_mini(GCC, "runtime.cc"))
    middle = linked_library(
        build, "libmiddle.so", "EXPORT int Next() { return internal::NextId(); }", runtime
    )
    text = (
        PRIVATE
        + "int Next();\nCHECK(one) { int id = Next(); return internal::NextId() == id + 1; }"
    )
    files = {
        f"demo/{f.name}": f
        for f in (runtime, middle, linked_library(build, "_op.so", text, middle))
    }
    before, after, result = repaired(mini, tmp_path, files)
    checks = ("private_copy", "one")
    assert mini.run("global", before / "demo/_op.so", *checks) != right(*checks)
    for mode in ("local", "global"):
        assert mini.run(mode, after / "demo/_op.so", *checks) == right(*checks)
    assert all(change["renamed"] for change in result["changes"])
    for name in files:
        run("strip", after / name)
    user = linked_library(
        after / "demo",
        "user.so",
        "int Next();\nCHECK(go) { return Next(); }",
        after / "demo/libmiddle.so",
    )
    assert mini.run("global", user, "go", after / "demo/_op.so", *checks) == right("go", *checks)
    assert [copy["version"] for copy in result["targets"][0]["copies"]] == ["6.30"]


@pytest.mark.parametrize("kind", ["-pie", "-no-pie"])
def test_executable_follows_its_librarys_renames(kind, tmp_path):
    """It holds the library's variables through copy relocations, which name them."""
    mini, build = mini_tensorflow(mode="global"), tmp_path / "build"
    runtime = linked_library(build, "libprotobuf.so.30.1.0", "", compile_mini(GCC, "runtime.cc"))
    main = source(build, "int main() { return internal::starts + internal::NextId() - 2; }")
    run("g++", kind, f"-I{SOURCES}", main, runtime, "-Wl,-rpath,$ORIGIN", "-o", build / "tool")
    assert "R_X86_64_COPY" in run("readelf", "-r", build / "tool")
    files = {f"demo/{file.name}": file for file in (runtime, build / "tool")}
    _, after, result = repaired(mini, tmp_path, files)
    assert all(change["renamed"] for change in result["changes"]) and len(result["changes"]) == 2
    (after / "demo/tool").chmod(0o755)
    run(after / "demo/tool")


def test_sibling_that_takes_the_name_from_a_system_library(tmp_path):
    mini = mini_tensorflow(mode="global")
    build = tmp_path / "build"
    system = linked_library(tmp_path / "system", "libz.so.9", CRC.replace("5", "6"))
    bundled = linked_library(build, "libz-0123abcd.so.1", CRC)
    outsider = simple_op(
        build / "_outsider.so", CALLS_CRC.replace("5", "6"), system, f"-Wl,-rpath,{system.parent}"
    )
    files = {
        f"demo/{f.name}": f
        for f in (bundled, outsider, linked_library(build, "_op.so", CALLS_CRC, bundled))
    }
    before, after, _ = repaired(mini, tmp_path, files)
    assert mini.run("global", before / "demo/_op.so", "crc") != right("crc")
    assert mini.run("global", after / "demo/_op.so", "crc") == right("crc")
    assert mini.run("local", after / "demo/_outsider.so", "crc") == right("crc")


def test_c_library_under_its_public_name_is_not_taken_for_the_systems(tmp_path):
    """The system's library of that name may be loaded already, and would lack the new names."""
    mini = mini_tensorflow(mode="global")
    system = linked_library(tmp_path / "system", "libz.so.1", CRC)
    op = linked_library(tmp_path / "build", "_op.so", CALLS_CRC, system)
    _, after, result = repaired(mini, tmp_path, {"demo/libz.so.1": system, "demo/_op.so": op})
    assert list(result["changes"][0]["links"].values()) == ["demo/libz.so.1"]
    for mode in ("local", "global"):
        assert mini.run(mode, system, after / "demo/_op.so", "crc") == right("crc")


def test_name_that_python_looks_up_stays_exported(tmp_path):
    mini = mini_tensorflow(mode="global")
    op = simple_op(tmp_path / "_op.so", CRC + CALLS_CRC)
    files = {OP: op, "demo/__init__.py": "import ctypes\nctypes.CDLL('_op.so').crc32(0)\n"}
    before, after, result = repaired(mini, tmp_path, files)
    assert result["changes"][0]["protected"] == ["crc32"]
    assert mini.run("global", before / OP, "crc") != right("crc")
    assert mini.run("global", after / OP, "crc", "crc32") == right("crc", "crc32")


def test_unique_variable_stays_shared_between_siblings(tmp_path):
    mini = mini_tensorflow(mode="global")
    text = (
        PRIVATE
        + "namespace google::protobuf { inline int loads; }\nCHECK(second) { return ++loads == 2; }"
    )
    runtime = compile_mini(GCC, "runtime.cc")
    files = {f"demo/{n}": simple_op(tmp_path / n, text, runtime) for n in ("_a.so", "_b.so")}
    before, after, _ = repaired(mini, tmp_path, files)
    for site, mode in ((before, "none"), (after, "global")):
        results = mini.run(mode, site / "demo/_a.so", "second", site / "demo/_b.so", "second")
        assert results == {"second": "wrong right", "exit": 0}


def test_runtime_that_serves_only_own_messages_is_isolated_in_an_op(tmp_path):
    mini = mini_tensorflow(mode="global")
    text = """
static int count;
internal::DescriptorTable descriptor_table_own_2eproto = {false, "own.proto", &count};
static bool added = (internal::AddDescriptors(&descriptor_table_own_2eproto), true);
static OpDefBuilder registration("Own");
CHECK(registered) { return IsRegistered("Own"); }
"""
    link = [compile_mini(GCC, "runtime.cc"), *mini.link_flags]
    files = {f"demo/{n}": simple_op(tmp_path / n, text, *link) for n in ("_a.so", "_b.so")}
    before, after, result = repaired(mini, tmp_path, files)
    assert (
        "already exists" in mini.run("global", before / "demo/_a.so", before / "demo/_b.so")["exit"]
    )
    assert mini.run("global", after / "demo/_a.so", after / "demo/_b.so", "registered") == right(
        "registered"
    )
    assert ("error", "exposed-copy") in codes(result)


def test_messages_behind_the_c_api_are_private(tmp_path):
    mini = mini_tensorflow(mode="global")
    text = PRIVATE + 'extern "C" int TF_Version();\nCHECK(api) { return TF_Version() == 2; }'
    op = embedding_op(tmp_path / "b/_op.so", GCC, "exported", [source(tmp_path, text)])
    before, after, result = repaired(mini, tmp_path, {OP: op})
    assert result["changes"][0]["actions"] == ["isolate", "rpath"]
    assert mini.run("global", before / OP, "private_copy") != right("private_copy")
    assert mini.run("global", after / OP, "private_copy", "api") == right("private_copy", "api")


def test_hidden_runtime_is_recognised_in_a_stripped_library(tmp_path):
    mini = mini_tensorflow()
    own, copy = [compile_mini(GCC, source(tmp_path, PRIVATE))], [compile_mini(GCC, "runtime.cc")]
    op = GCC.link_copy(tmp_path / "b/_op.so", own, copy, "version-script", keep="private_copy")
    run("strip", op)
    result = report("check", mini.wheel(tmp_path, {OP: op}), "--tensorflow", mini.site)["wheels"][0]
    (copy,) = result["targets"][0]["copies"]
    assert (copy["component"], copy["by_strings"]) == ("protobuf", True)
    assert [finding["code"] for finding in findings(result)] == ["private-copy"]
