"""A repair holds on the oldest loader that the wheel's tag promises."""

import pytest

from tests.support.cache import run
from tests.support.command import codes, fix
from tests.support.loaders import musl, musl_cxx_runtime, old_cxx_runtime, old_glibc
from tests.support.mini import CHECKS, FRAMEWORK, OP, compile_mini, right
from tests.support.toolchain import Toolchain
from tests.support.wheels import make_wheel

COPY = "int crc32(int x) { return 5; }\nint level = 5;\n__thread int depth = 5;\n"
USES = """int crc32(int); extern int level; extern __thread int depth;
int (*volatile pointer)(int) = crc32;
_Bool own(void) { return crc32(0) == 5 && pointer(0) == 5 && level == 5 && depth == 5; }
"""
PROBE = """__attribute__((weak)) int HMAC_CTX_init(void);
_Bool still_null(void) { return !HMAC_CTX_init; }
"""
PLUGIN = """int getpid(void);
_Bool SE_InitPlugin(void) { return getpid() > 0; }
_Bool (*volatile entry)(void) = SE_InitPlugin;
_Bool calls_itself(void) { return entry() && SE_InitPlugin(); }
"""


def repaired(system, folder, files):
    mini = system.tensorflow(folder / "tf")
    wheel = make_wheel(folder, files, tag=f"py3-none-{system.tag}")
    fixed, result = fix(wheel, mini.site, folder / "out")
    before, after = mini.install(wheel, folder / "before"), mini.install(fixed, folder / "after")
    return mini, before, after, result


@pytest.mark.parametrize("system", [old_glibc, musl])
@pytest.mark.parametrize("python", ["", "lib.crc32"], ids=["unmentioned", "looked-up"])
def test_each_way_of_isolating(system, python, tmp_path):
    system, build = system(), tmp_path / "build"
    bundled = "libcodec-0123abcd.so.1"
    codec = system.build(build / bundled, COPY, f"-Wl,-soname,{bundled}")
    libraries = [
        system.build(build / "_linked.so", USES + PROBE, codec),
        system.build(build / "_alone.so", COPY + USES + PROBE),
        system.build(build / "libown.so", COPY + USES + PROBE, "-Wl,-soname,libown.so"),
    ]
    for number, files in enumerate(([libraries[0], codec], libraries[1:])):
        members = {f"demo/{file.name}": file for file in files} | {"demo/__init__.py": python}
        mini, before, after, _ = repaired(system, tmp_path / str(number), members)
        checks = ["own", "still_null", *["crc32"] * bool(python)]
        for member in (f"demo/{file.name}" for file in files if file is not codec):
            broken = mini.run("global", before / member, "own", "still_null")
            assert broken == {"own": "wrong", "still_null": "wrong", "exit": 0}
            assert mini.run("global", after / member, *checks) == right(*checks)


@pytest.mark.parametrize("hashes", ["gnu", "sysv"])
def test_guarded_plugin_loads_on_old_glibc(hashes, tmp_path):
    system, member = old_glibc(), "tensorflow-plugins/libdemo.so"
    plugin = system.build(tmp_path / "libdemo.so", PLUGIN, f"-Wl,--hash-style={hashes}")
    mini, _, after, _ = repaired(system, tmp_path, {member: plugin})
    assert b"ld-2.17.so" in (mini.site / "host").read_bytes()
    results = mini.run("local", after / member, "calls_itself", "SE_InitPlugin", "SE_InitPlugin")
    assert results == right("calls_itself") | {"SE_InitPlugin": "right absent"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("binding", "options"),
    [("exported", []), ("symbolic", []), ("version-script", []), ("version-script", ["--shrink"])],
)
@pytest.mark.parametrize(
    ("system", "runtime"),
    [(old_glibc, old_cxx_runtime), (musl, musl_cxx_runtime)],
    ids=["glibc", "musl"],
)
def test_sharing_and_relinking(system, runtime, binding, options, tmp_path):
    system, runtime, tools = system(), runtime(tmp_path), Toolchain()
    mini = system.tensorflow(tmp_path / "tf")
    copy = [compile_mini(tools, file) for file in ("messages.cc", "runtime.cc")]
    core = (*copy, compile_mini(tools, "core.cc"), *runtime)
    framework = system.build(mini.package / FRAMEWORK, "", *core, f"-Wl,-soname,{FRAMEWORK}")
    system.build(mini.package / "libtensorflow_cc.so.2", "", framework)
    (tmp_path / "op.lds").write_text("{ global: [a-ce-z]*; data_*; local: *; };")
    flags = {
        "symbolic": ["-Wl,-Bsymbolic"],
        "version-script": [f"-Wl,--version-script,{tmp_path}/op.lds"],
    }.get(binding, [])
    inputs = (compile_mini(tools, "references.cc"), *copy, framework, *runtime, *flags)
    op = system.build(tmp_path / "_op.so", "", *inputs)
    assert mini.run("local", op, *CHECKS) != right(*CHECKS)

    wheel = make_wheel(tmp_path, {OP: op}, tag=f"py3-none-{system.tag}")
    fixed, result = fix(wheel, mini.site, tmp_path / "out", *options)
    assert bool(result["changes"][0].get("saved_bytes")) == bool(options)
    site = mini.install(fixed, tmp_path / "site")
    for mode in ("local", "global"):
        assert mini.run(mode, site / OP, *CHECKS) == right(*CHECKS)
        run("strip", site / OP)


def test_plugin_is_not_guarded_on_musl(tmp_path):
    member, plugin = "tensorflow-plugins/libdemo.so", musl().build(tmp_path / "libdemo.so", PLUGIN)
    mini, _, after, result = repaired(musl(), tmp_path, {member: plugin})
    assert codes(result, "remaining") == {("warning", "plugin-double-load")}
    assert mini.run("local", after / member, "SE_InitPlugin") == right("SE_InitPlugin")


def test_old_path_of_a_renamed_library_opens_it_on_both(tmp_path):
    for system in (old_glibc(), musl()):
        folder = tmp_path / system.tag
        codec = system.build(folder / "libcodec.so.1", COPY + USES, "-Wl,-soname,libcodec.so.1")
        op = system.build(folder / "_op.so", USES, codec)
        mini, _, after, _ = repaired(system, folder, {f"demo/{f.name}": f for f in (codec, op)})
        assert mini.run("global", after / "demo/libcodec.so.1", "own") == right("own")
