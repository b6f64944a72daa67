"""A cure keeps state shared between packages that mean to share it, and never parts half of it."""

import pytest

import tfrepair
from tests.repair.test_bystanders import AFTER_ONE, embedding, stateful
from tests.support import packages as p
from tests.support.packages import Env, cured, found, package
from tests.support.wheels import make_wheel

STORE = "namespace sdk { inline long& Store() { static long store; return store; } }\n"


def table(slots):
    return f"namespace lut {{ inline long* Get() {{ static long all[{slots}]; return all; }} }}\n"


def rival(folder):
    return package(folder, "two", p.extension(table(8), "lut::Get()[7] + 42"))


ONCE = {
    "functions": """inline int* Table() { static int table[SLOTS]; return table; }
        inline void Fill() { static bool done; if (!done) { done = true; Table()[1] = 42; } }""",
    "namespaces": """namespace data { inline int table[SLOTS]; }
        namespace util { inline bool done; }
        static int* Table() { return data::table; }
        static void Fill() { if (!util::done) { util::done = true; Table()[1] = 42; } }""",
}


@pytest.mark.parametrize("style", ONCE)
@pytest.mark.parametrize("dearer", ["one", "two"])
def test_a_table_is_unshared_with_its_flag(style, dearer, tmp_path):
    modules = [p.extension(ONCE[style], "(Fill(), Table()[1])", f"-DSLOTS={n}") for n in (4, 8)]
    env = Env.of(tmp_path / "env", *map(package, [tmp_path] * 2, ("one", "two"), modules))
    env.pad(dearer)
    assert env.passes("one", "two") and found(env.doctor()) == {("error", "merged-state")}
    assert env.doctor(fix=True)["exit_code"] == 0
    assert env.passes("one", "two") and env.passes("two", "one")


def siblings(folder, *flags, requires=("base",)):
    """`one` writes what `three` reads. Only its table collides with `two`."""
    writer = p.extension(STORE + table(4), "(sdk::Store() = 42) + lut::Get()[0]", *flags)
    reader = p.extension(STORE, "sdk::Store()", *flags)
    modules = {"one": writer, "three": reader}
    one, three = (package(folder, *each, requires=list(requires)) for each in modules.items())
    return one, rival(folder), three


def common_header(folder):
    return *siblings(folder), make_wheel(folder, {"base/include/all.hpp": STORE}, "base")


def common_library(folder):
    library = p.native("namespace sdk { void Start() {} }", "-Wl,-soname,libbase.so")
    flags = ("-Wl,--no-as-needed", library, "-Wl,-rpath,$ORIGIN/../base")
    base = make_wheel(folder, {"base/libbase.so": library}, "base")
    return *siblings(folder, *flags, requires=()), base


def bundled_twin(folder):
    """auditwheel gives a library the same name in both wheels, so the loader gives them one."""
    name = "libkit-0123abcd.so.1"
    library = p.native(stateful(2), f"-Wl,-soname,{name}")

    def bundling(own, answer, source):
        text, rpath = 'extern "C" int kit_init(), kit_get2();', f"-Wl,-rpath,$ORIGIN/../{own}.libs"
        module = p.extension(text, answer, library, rpath)
        return package(folder, own, module, {f"{own}.libs/{name}": library}, source)

    source = "import ctypes\nctypes.CDLL(__path__[0] + '/libtwo.so', ctypes.RTLD_GLOBAL)"
    files = {
        "two/__init__.py": f"{source}\nanswer = lambda: 42",
        "two/libtwo.so": p.native('long state; extern "C" void kit_init() {}'),
    }
    return (
        bundling("one", "(kit_init(), kit_get2())", p.IMPORTS),
        make_wheel(folder, files, "two"),
        bundling("three", "kit_get2()", AFTER_ONE),
    )


@pytest.mark.parametrize("build", [common_header, common_library, bundled_twin])
def test_the_package_that_shares_is_left_alone(build, tmp_path):
    wheels = build(tmp_path)
    env = Env.of(tmp_path / "env", *wheels)
    env.pad("two")
    assert env.passes("one", "three")
    document = tfrepair.fix(wheels[0], beside=env.folder, wheel_dir=tmp_path / "out", jobs=1)
    assert document["wheels"][0]["status"] == "refused"
    assert cured(env, "two") == ["two"]
    assert env.passes("one", "three", "two") and env.passes("two", "one", "three")


def test_the_side_that_shares_with_nobody_goes_first(tmp_path):
    env = Env.of(tmp_path / "env", *siblings(tmp_path, requires=()))
    env.pad("two")
    assert cured(env) == ["two"] and env.passes("one", "three", "two")


def test_the_rivals_variables_are_not_unshared_here(tmp_path):
    """`two` has the table that `one` shares with `three`, and lacks its flag."""
    once = """namespace data { inline int table[2]; } namespace util { inline bool done; }
    static int Get() { if (!util::done) util::done = data::table[1] = 42; return data::table[1]; }
    """
    filling = p.extension(once, "Get()")
    files = {"one/_other.so": p.native(table(4) + "long* First() { return lut::Get(); }")}
    reading = p.extension(once + table(8), "lut::Get()[7] + data::table[0] + 42")
    wheels = package(tmp_path, "two", reading), package(tmp_path, "three", filling)
    one = package(tmp_path, "one", filling, files)
    (wheel,) = tfrepair.fix(one, beside=list(wheels), wheel_dir=tmp_path / "out", jobs=1)["wheels"]
    assert wheel["status"] == "repaired"
    assert Env.of(tmp_path / "env", wheel["output"], *wheels).passes("three", "one", "two")


@pytest.mark.parametrize("version", ["1.2.1", "1.2.10"])
def test_another_version_string_does_not_part_a_plugin_from_its_host(version, tmp_path):
    def module(version, answer):
        text = f"""namespace sdk {{ inline constexpr char version[] = "{version}"; }}
        const char* Version() {{ return sdk::version; }}"""
        return p.extension(STORE + text, answer)

    one = package(tmp_path, "one", module("1.2.0", "(sdk::Store() = 42)"))
    three = package(tmp_path, "three", module(version, "sdk::Store()"), None, AFTER_ONE)
    env = Env.of(tmp_path / "env", one, three)
    assert found(env.doctor()) == {("warning", "merged-state")}
    assert env.doctor(fix=True, strict=True)["treatment"]["cures"] == []
    assert env.passes("one", "three")


def test_modules_that_a_helper_makes_global_keep_one_copy(tmp_path):
    helper = """import contextlib, os, sys
@contextlib.contextmanager
def globally():
    old = sys.getdlopenflags()
    sys.setdlopenflags(old | os.RTLD_GLOBAL)
    yield
    sys.setdlopenflags(old)"""
    source = """from flags import globally
with globally():
    from . import _ext
    from .inner import _ext as reader
answer = lambda: _ext.answer() + reader.answer()"""
    files = {"one/inner/_ext.so": p.extension(stateful(2), "kit_get2()")}
    module = p.extension(stateful(2), "(kit_init(), 0)")
    env = Env.of(
        tmp_path / "env",
        package(tmp_path, "one", module, files, source, requires=["flags"]),
        embedding(tmp_path, "two", 1),
        make_wheel(tmp_path, {"flags.py": helper}, "flags"),
    )
    env.pad("two")
    assert env.passes("one") and not env.passes("one", "two")
    assert cured(env) == ["two"] and env.passes("one") and env.passes("one", "two")


def test_twins_whose_constructor_must_run_once_keep_one_instance(tmp_path):
    text = """#include <stdlib.h>
    __attribute__((constructor)) static void once() {
      if (getenv("RAN")) abort(); setenv("RAN", "", 1); }
    extern "C" int solve1() { return 42; }"""
    library = p.native(text, "-Wl,-soname,libsolver.so.1")
    module = p.calling("solve1", library)
    twins = [package(tmp_path, n, module, {f"{n}/libsolver.so.1": library}) for n in ("a", "b")]
    env = Env.of(tmp_path / "env", *twins, p.soname(tmp_path)[1])
    assert env.passes("a", "b") and not env.passes("a", "two")
    assert cured(env) == ["two"] and env.passes("a", "b", "two") and env.passes("two", "b", "a")
