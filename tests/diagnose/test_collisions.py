"""Each kind of collision is found, cured in place and undone; what only looks like one is not."""

import shutil
import sys

import pytest

from tests.support import packages as p
from tests.support.packages import KINDS, Env, advice, found, package
from tests.support.wheels import make_wheel
from tfrepair.report import html, terminal


@pytest.mark.parametrize("code", KINDS)
def test_a_collision_is_found_cured_and_undone(code, tmp_path):
    env = Env.of(tmp_path / "env", *KINDS[code](tmp_path))
    original, consent = env.snapshot(), {"separate_pybind11": code == "pybind11-type"}
    assert env.passes("one") and env.passes("two") and not env.passes("one", "two")
    document = env.doctor()
    assert (found(document), document["exit_code"]) == ({("error", code)}, 1)
    assert f"tfrepair explain {code}" in html.render(document)

    planned = env.doctor(fix=True, dry_run=True, **consent)
    assert "would repair" in terminal.render(planned)
    assert env.snapshot() == original

    cured = env.doctor(fix=True, **consent)
    assert (found(cured), found(cured["treatment"], "found")) == (set(), {("error", code)})
    assert cured["treatment"]["cures"] == planned["treatment"]["cures"]
    assert cured["exit_code"] == 0 and "Repaired" in html.render(cured)
    assert env.passes("one", "two") and env.passes("two", "one")
    env.assert_true_records()

    repaired = env.snapshot()
    assert env.doctor(fix=True, **consent)["treatment"]["cures"] == []
    assert env.snapshot() == repaired
    assert env.doctor(undo=True)["exit_code"] == 0
    assert env.snapshot() == original


def test_a_registry_is_separated_only_on_request(tmp_path):
    env = Env.of(tmp_path / "env", *p.pybind(tmp_path))
    original, document = env.snapshot(), env.doctor(fix=True)
    assert document["exit_code"] == 1 and env.snapshot() == original
    (offer,) = advice(document, "opt-in")
    assert "--fix --separate-pybind11" in offer and "can no longer pass pybind11 objects" in offer


def same_solver(folder, name):
    files = {f"{name}/libsolver.so.1": p.solver(1)}
    return package(folder, name, p.calling("solve1", p.solver(1)), files)


ONLY_DEPS = f"""import ctypes
def describe(name="_ext.so"):
    return name
def preload():
    name = "libdeps.so"
    ctypes.CDLL(__path__[0] + "/" + name, ctypes.RTLD_GLOBAL)
preload()
{p.IMPORTS}"""
HARMLESS = {
    "two builds, neither global": lambda f: [
        package(f, "one", p.codec(1)),
        package(f, "two", p.codec(2)),
    ],
    "one build, global": lambda f: [
        package(f, "one", p.codec(1), source=p.GLOBALLY),
        package(f, "two", p.codec(1)),
    ],
    "the later is bound to itself": lambda f: [
        package(f, "one", p.codec(1), source=p.GLOBALLY),
        package(f, "two", p.codec(2, "-Wl,-Bsymbolic")),
    ],
    "global on another system": lambda f: [
        package(
            f,
            "one",
            p.codec(1),
            source="import ctypes, sys\nif sys.platform == 'darwin':\n"
            f"    ctypes.CDLL('_ext.so', ctypes.RTLD_GLOBAL)\n{p.IMPORTS}",
        ),
        package(f, "two", p.codec(2)),
    ],
    "another file is global": lambda f: [
        package(f, "one", p.codec(1), {"one/libdeps.so": p.solver(1)}, ONLY_DEPS),
        package(f, "two", p.codec(2)),
    ],
    "one soname, one library": lambda f: [same_solver(f, "one"), same_solver(f, "two")],
    "equal unique variables": lambda f: [
        package(f, "one", p.limits(1)),
        package(f, "two", p.limits(1)),
    ],
    "a hidden libstdc++": lambda f: [
        package(f, "one", p.streaming()),
        package(f, "two", p.streaming("-static-libstdc++", "-Wl,--exclude-libs,ALL")),
    ],
    "a module-local type": lambda f: [
        package(f, "one", p.binding()),
        package(f, "two", p.binding(", pybind11::module_local()")),
    ],
}


@pytest.mark.parametrize("case", HARMLESS)
def test_what_works_raises_no_alarm(case, tmp_path):
    env = Env.of(tmp_path / "env", *HARMLESS[case](tmp_path))
    assert env.passes("one", "two") and env.passes("two", "one")
    assert env.doctor(strict=True)["packages"] == []


FLAGS = f"""import os, sys
before = sys.getdlopenflags()
sys.setdlopenflags(before | os.RTLD_GLOBAL)
{p.IMPORTS}sys.setdlopenflags(before)
"""
HELPER = (
    "import ctypes\ndef preload(path):\n    return ctypes.CDLL(path, mode=ctypes.RTLD_GLOBAL)\n"
)
HELPED = f"import helper\nhelper.preload(__path__[0] + '/_ext.so')\n{p.IMPORTS}"


@pytest.mark.parametrize("source", [FLAGS, HELPED], ids=["flags", "helper"])
def test_other_ways_into_the_global_scope(source, tmp_path):
    env = Env.of(
        tmp_path / "env",
        make_wheel(tmp_path, {"helper.py": HELPER}, name="helper"),
        package(tmp_path, "one", p.codec(1), source=source, requires=["helper"]),
        package(tmp_path, "two", p.codec(2)),
    )
    assert not env.passes("one", "two")
    document = env.doctor()
    assert found(document) == {("error", "captured-symbols")}
    assert advice(document, "import-order") == ["until then, import two before one"]
    assert env.doctor(fix=True)["exit_code"] == 0 and env.passes("one", "two")


def test_a_helper_that_opens_the_folders_of_other_packages(tmp_path):
    helper = """import ctypes, importlib, os
def find(name):
    folder = importlib.import_module(name + "lib").__path__[0]
    for file in os.listdir(folder):
        if file.endswith("so"):
            ctypes.CDLL(f"{folder}/{file}", mode=ctypes.RTLD_GLOBAL)
"""
    library = p.native("namespace codec { long table[1]; int Release() { return 1; } }")
    one = "import finder\nfinder.find(__name__)\ndef answer(): return 42"
    env = Env.of(
        tmp_path / "env",
        make_wheel(tmp_path, {"finder.py": helper}, "finder"),
        make_wheel(tmp_path, {"onelib/__init__.py": "", "onelib/libx.so": library}, "onelib"),
        make_wheel(tmp_path, {"one.py": one}, "one", requires=["finder", "onelib"]),
        package(tmp_path, "two", p.codec(2)),
    )
    assert not env.passes("one", "two")
    assert advice(env.doctor(), "import-order") == ["until then, import two before one"]
    assert env.doctor(fix=True)["exit_code"] == 0 and env.passes("one", "two")


def test_an_allocator_that_a_global_libstdcxx_takes_over(tmp_path):
    text = """#include <cstdlib>
static char arena[64]; static volatile long freed[8];
void* operator new(size_t) { return arena; }
void operator delete(void* p) noexcept { for (auto& each : freed) each = each * 3 + (long)p; }
static int own() { void* (*volatile make)(size_t) = operator new; void* p = make(1);
  operator delete(p); return p == arena ? 42 : 0; }
"""
    one = package(tmp_path, "one", p.streaming(), source=p.GLOBALLY)
    two = package(
        tmp_path, "two", p.extension(text, "own()", "-O0", "-Wl,--as-needed", "-nostdlib")
    )
    env = Env.of(tmp_path / "env", one, two)
    assert env.passes("two", "one") and not env.passes("one", "two")
    assert found(env.doctor(fix=True)["treatment"], "found") == {("error", "captured-symbols")}
    assert env.passes("one", "two") and env.passes("two", "one")


def test_a_piece_of_libstdcxx_that_is_ahead_of_the_rest(tmp_path):
    piece = """#include <random>
void std::random_device::_M_init(const std::string&) { throw 0; }
"""
    user = """#include <random>
static int draw() try { std::random_device()(); return 42; } catch (...) { return 0; }
"""
    one = package(tmp_path, "one", p.extension(piece, "42"))
    two = package(tmp_path, "two", p.extension(user, "draw()", "-D_GLIBCXX_USE_CXX11_ABI=0"))
    env = Env.of(tmp_path / "env", one, two)
    assert env.passes("two", "one") and not env.passes("one", "two")
    assert found(env.doctor(fix=True)["treatment"], "found") == {("error", "static-libstdcxx")}
    assert env.passes("one", "two")

    env.doctor(undo=True)
    (env.site / "one/__init__.py").write_text(f"import two\n{p.IMPORTS}")
    assert env.passes("one", "two") and env.doctor()["exit_code"] == 0


def test_a_library_is_known_by_its_content(tmp_path):
    library = p.native(
        "namespace codec { long table[2]; int Release() { return 2; } }\n"
        'extern "C" int use() { return codec::Release() + 40; }',
        "-Wl,-soname,codec-1.1.1k",
    )
    two = package(tmp_path, "two", p.calling("use", library), {"two/codec-1.1.1k": library})
    env = Env.of(tmp_path / "env", p.captured(tmp_path / "other")[0], two)
    assert not env.passes("one", "two")
    (harmed,) = env.doctor()["packages"]
    assert [finding["library"] for finding in harmed["findings"]] == ["two/codec-1.1.1k"]


def test_a_soname_of_the_systems(tmp_path):
    (system := tmp_path / "system").mkdir()
    (system / "libsolver.so.1").write_bytes(p.solver(1).read_bytes())
    two = p.soname(tmp_path)[1]
    one = package(tmp_path, "one", p.calling("solve1", p.solver(1), system))
    env = Env.of(tmp_path / "env", one, two)
    assert not env.passes("one", "two") and not env.passes("two", "one")
    cures = env.doctor(fix=True)["treatment"]["cures"]
    assert [cure["name"] for cure in cures] == ["two"]
    assert env.passes("one", "two") and env.passes("two", "one")


def test_a_soname_of_pythons_own(tmp_path):
    """The standard library's sqlite3 links the system's libsqlite3.so.0."""
    library = p.native('extern "C" int mine() { return 42; }', "-Wl,-soname,libsqlite3.so.0")
    two = package(tmp_path, "two", p.calling("mine", library), {"two/libsqlite3.so.0": library})
    env = Env.of(tmp_path / "env", two)
    (env.site / "one.py").write_text("import sqlite3\ndef answer(): return 42")
    assert env.passes("two") and not env.passes("one", "two")
    document = env.doctor(fix=True)
    assert found(document["treatment"], "found") == {("error", "soname-clash")}
    assert env.passes("one", "two") and env.passes("two", "one")


def test_equal_bytes_with_different_dependencies(tmp_path):
    def bundling(name, release):
        inner = p.native(
            f'extern "C" int level() {{ return {release}; }}', "-Wl,-soname,libinner.so"
        )
        text = 'extern "C" int level(); extern "C" int outer() { return level(); }'
        first = p.native('extern "C" int level() { return 1; }', "-Wl,-soname,libinner.so")
        outer = p.native(text, first, "-Wl,-soname,libouter.so", "-Wl,-rpath,$ORIGIN")
        declared = 'extern "C" int outer();'
        module = p.extension(declared, f"outer() + {42 - release}", outer, "-Wl,-rpath,$ORIGIN")
        files = {f"{name}/libinner.so": inner, f"{name}/libouter.so": outer}
        return package(tmp_path, name, module, files)

    env = Env.of(tmp_path / "env", bundling("one", 1), bundling("two", 2))
    assert not env.passes("one", "two")
    assert env.doctor(fix=True)["exit_code"] == 0
    assert env.passes("one", "two") and env.passes("two", "one")


@pytest.mark.parametrize("large", ["one", "two"])
def test_the_side_with_less_to_rewrite_is_edited(large, tmp_path):
    env = Env.of(tmp_path / "env", *p.unique(tmp_path))
    with (env.site / large / "_ext.so").open("ab") as file:
        file.write(bytes(1 << 16))
    (cure,) = env.doctor(fix=True, dry_run=True)["treatment"]["cures"]
    assert {cure["name"], large} == {"one", "two"}


def test_a_package_that_is_built_on_the_edited_one_goes_on_working(tmp_path):
    """It finds the library only because its owner has loaded it, under the old name."""
    source = f"import one\n{p.IMPORTS}"
    three = package(
        tmp_path, "three", p.calling("solve1", p.solver(1)), None, source, requires=["one"]
    )
    env = Env.of(tmp_path / "env", *p.soname(tmp_path), three)
    assert env.passes("three")
    assert env.doctor(fix=True)["exit_code"] == 0
    assert env.passes("three", "two") and env.passes("two", "three")


OPENS = 'import ctypes, one\nanswer = ctypes.CDLL("libsolver.so.1").solve1'


@pytest.mark.parametrize("how", ["declared", "undeclared", "deep", "native"])
def test_a_soname_that_a_dependent_package_opens_is_kept(how, tmp_path):
    files = {"three/__init__.py": OPENS}
    if how == "deep":
        files = {"three/__init__.py": "from .a.b.c import answer", "three/a/b/c.py": OPENS}
    if how == "native":
        call = '((int (*)())dlsym(dlopen("libsolver.so.1", RTLD_NOW), "solve1"))()'
        module = p.extension("#include <dlfcn.h>", call)
        files = {"three/__init__.py": f"import one\n{p.IMPORTS}", "three/_ext.so": module}
    three = make_wheel(tmp_path, files, "three", requires=["one"] * (how != "undeclared"))
    env = Env.of(tmp_path / "env", *p.soname(tmp_path), three)
    assert env.passes("three") and not env.passes("three", "two")
    assert env.doctor(fix=True)["exit_code"] == 0
    assert env.passes("three", "two") and env.passes("two", "one")


def test_a_function_that_a_dependent_package_calls_through_ctypes_is_kept(tmp_path):
    def level(number):
        return p.extension(
            f'extern "C" int level() {{ return {number}; }}', f"level() + {42 - number}"
        )

    source = p.GLOBALLY.replace("ctypes.CDLL", "lib = ctypes.CDLL")
    three = {"three.py": "import one\ndef answer(): return one.lib.level() + 41"}
    env = Env.of(
        tmp_path / "env",
        package(tmp_path, "one", level(1), source=source),
        package(tmp_path, "two", level(2)),
        make_wheel(tmp_path, three, "three", requires=["one"]),
    )
    env.pad("two")
    assert env.passes("three") and not env.passes("three", "two")
    assert env.doctor(fix=True)["exit_code"] == 0 and env.passes("three", "two")


def test_the_likeliest_crash_comes_first(tmp_path):
    others = [package(tmp_path, name, p.limits(n)) for n, name in enumerate("ab", 1)]
    document = Env.of(tmp_path / "env", *others, *p.soname(tmp_path)).doctor()
    codes = [each["findings"][0]["code"] for each in document["packages"]]
    assert codes == ["soname-clash", "soname-clash", "merged-state"]


def test_a_copy_of_pythons_modules_is_for_another_program(tmp_path):
    names = sorted(name for name in sys.stdlib_module_names if name.startswith("_"))[:30]
    files = {f"freezer/parts/{name}.so": p.calling("solve1", p.solver(1)) for name in names}
    files |= {
        "freezer/parts/libsolver.so.1": p.solver(1),
        "freezer/__init__.py": "answer = 42 .__int__",
    }
    env = Env.of(tmp_path / "env", make_wheel(tmp_path, files, "freezer"), p.soname(tmp_path)[1])
    assert env.passes("freezer", "two") and env.doctor(strict=True)["packages"] == []


def test_the_package_that_would_lack_a_symbol_is_named(tmp_path):
    (system := tmp_path / "system").mkdir()
    shutil.copy(p.solver(1), system / "libsolver.so.1")
    idle = p.extension("", "42", "-Wl,--no-as-needed", p.solver(1), f"-Wl,-rpath,{system}")
    one = package(tmp_path, "one", p.calling("solve1", p.solver(1), system))
    (other := tmp_path / "other").mkdir()
    env = Env.of(tmp_path / "env", package(tmp_path, "aside", idle), one, p.soname(other)[1])
    assert env.passes("two", "aside") and not env.passes("two", "one")
    assert {each["name"] for each in env.doctor()["packages"]} == {"one", "two"}
