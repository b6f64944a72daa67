"""After a cure, every symbol and library is still reached by its name, however that is made."""

import subprocess

import pytest

from tests.repair.test_bystanders import TO_ONE, leveled, opens_itself, own_kit
from tests.support import packages as p
from tests.support.cache import run
from tests.support.packages import Env, cured, package
from tests.support.wheels import make_wheel, unpack

OPENED = "import ctypes\nlibrary = ctypes.CDLL(__path__[0] + '/libone.so')\n"
# The files that `one` and `three` get. `three.answer()` is to stay 42.
LOOKUPS = {
    "a data file": {
        "one/api.json": '["kit_level"]',
        "three.py": "import json, one\n(name,) = json.load(open(one.__path__[0] + '/api.json'))\n"
        "answer = one.library[name]",
    },
    "a script": {
        "one/bin/tool": "#!python\nimport one\nanswer = one.library.kit_level",
        "three.py": "import one\nexec(open(one.__path__[0] + '/bin/tool').read())",
    },
    "words that are joined": {
        "three.py": "import one\nanswer = getattr(one.library, '_'.join(['kit', 'level']))"
    },
    "a package that only locates it": {
        "three.py": "import ctypes, importlib.resources as r\n"
        "answer = ctypes.CDLL(str(r.files('one') / 'libone.so')).kit_level"
    },
}


def kit(level):
    return p.native(f"""extern "C" {{ int kit_level() {{ return {level}; }}
    int work{level}() {{ return kit_level(); }} }}""")


def wheels_of(folder, files):
    """One for each top-level name."""
    names = {member: member.partition("/")[0].removesuffix(".py") for member in files}
    return [
        make_wheel(folder, {m: files[m] for m in files if names[m] == name}, name)
        for name in set(names.values())
    ]


@pytest.mark.parametrize("way", LOOKUPS)
def test_a_symbol_stays_exported(way, tmp_path):
    files = {
        "one/__init__.py": f"{OPENED}answer = library.work42",
        "one/libone.so": kit(42),
        "two/__init__.py": "import ctypes\nanswer = lambda: 42\n"
        "ctypes.CDLL(__path__[0] + '/libtwo.so', ctypes.RTLD_GLOBAL)",
        "two/libtwo.so": kit(7),
    }
    env = Env.of(tmp_path / "env", *wheels_of(tmp_path, files | LOOKUPS[way]))
    env.pad("two")
    assert env.passes("three") and not env.passes("two", "one")
    assert cured(env) == ["one"] and env.passes("two", "one", "three")


FORMATS = """#include <dlfcn.h>
#include <stdio.h>
static int Call(int major) { char name[32]; snprintf(name, 32, "libsolver.so.%d", major);
  void* found = dlopen(name, RTLD_NOW); return found ? ((int (*)())dlsym(found, "solve1"))() : 0; }
extern "C" int call(int major) { return Call(major); }"""
LISTS = """#include <dlfcn.h>
#include <filesystem>
extern "C" int call(const char* folder) { int sum = 0;
  for (auto& file : std::filesystem::directory_iterator(folder))
    sum += ((int (*)())dlsym(dlopen(file.path().c_str(), RTLD_NOW), "solve1"))();
  return sum; }"""
HOST = "import ctypes, one\nanswer = lambda: ctypes.CDLL(one.__path__[0] + '/host.so').call({})"
FOUND = "import ctypes\nfrom .where import path\nanswer = ctypes.CDLL(path).solve1"
# `one.use.answer()` or `three.answer()` is to stay 42. A string is C++ if its file is a library.
OPENINGS = {
    "a table": {
        "one/use.py": "import ctypes, sys\nNAMES = {'linux': 'libsolver.so.1'}\n"
        "answer = ctypes.CDLL(NAMES[sys.platform]).solve1"
    },
    "a parameter": {
        "one/load.py": "import ctypes\ndef load(name): return ctypes.CDLL(name)",
        "one/use.py": "from .load import load\nanswer = load('libsolver.so.1').solve1",
    },
    "a native format": {"one/host.so": FORMATS, "one/use.py": HOST.format(1)},
    "a native listing": {
        "one/host.so": LISTS,
        "one/use.py": HOST.format("(one.__path__[0] + '/lib').encode()"),
    },
    "a listing in another file": {
        "one/where.py": "import pathlib\nfolder = pathlib.Path(__file__).parent / 'lib'\n"
        "(path,) = [str(file) for file in folder.iterdir() if '.so' in file.name]",
        "one/use.py": FOUND,
    },
    "a prefix in another file": {
        "one/where.py": "import os\ndef find(folder):\n"
        "  return [f.path for f in os.scandir(folder) if f.name.startswith('libsolver')]\n"
        "(path,) = find(__file__[:-8] + 'lib')",
        "one/use.py": FOUND,
    },
    "another package's pattern": {
        "three.py": "import ctypes, glob, one\n"
        "(path,) = glob.glob(one.__path__[0] + '/lib/libsolver*.so*')\n"
        "answer = ctypes.CDLL(path).solve1"
    },
    "a symbolic link": {
        "three.py": "import ctypes, os, sys, tempfile\n"
        "link = tempfile.mkdtemp(dir=sys.prefix) + '/alias'\n"
        "os.symlink(os.path.dirname(__file__) + '/one/lib/libsolver.so.1', link)\n"
        "answer = ctypes.CDLL(link).solve1"
    },
}


def with_solver(folder, files, solver):
    """`one` has a library in `lib`, and `two` another of that soname."""
    files = {
        "one/__init__.py": p.IMPORTS,
        "one/_ext.so": p.calling("solve1", solver, "$ORIGIN/lib"),
        "one/lib/libsolver.so.1": solver,
        "three.py": "from one.use import answer",
        **files,
    }
    two = package(
        folder, "two", p.calling("solve2", p.solver(2)), {"two/libsolver.so.1": p.solver(2)}
    )
    env = Env.of(folder / "env", two, *wheels_of(folder, files))
    return env


@pytest.mark.parametrize("way", OPENINGS)
def test_a_library_keeps_its_name(way, tmp_path):
    files = {m: p.native(text) if m.endswith(".so") else text for m, text in OPENINGS[way].items()}
    env = with_solver(tmp_path, files, p.solver(1))
    assert env.passes("three") and not env.passes("three", "two")
    assert cured(env) == ["one", "two"] and env.passes("three", "two") and env.passes("two", "one")


def test_a_program_keeps_the_versions_of_its_dependency(tmp_path):
    solver = p.solver(1, "-Wl,--default-symver")
    (tmp_path / "tool.c").write_text("int solve1(void); int main(void) { return solve1() - 42; }")
    run("gcc", tmp_path / "tool.c", solver, f"{TO_ONE}/lib", "-o", tmp_path / "tool")
    env = with_solver(tmp_path, {"three/tool": tmp_path / "tool"}, solver)
    (tool := env.site / "three/tool").chmod(0o755)
    assert cured(env) == ["one", "two"]
    assert subprocess.run([tool], check=True, capture_output=True).stderr == b""


def test_a_name_that_code_puts_together_stays_exported(tmp_path):
    text = """#include <dlfcn.h>
    #include <string>
    extern "C" int level() { return 42; }
    __attribute__((noinline)) static int Call(const std::string& name) {
      Dl_info own; dladdr((void*)Call, &own);
      void* found = dlsym(dlopen(own.dli_fname, RTLD_NOW), name.c_str());
      return found ? ((int (*)())found)() : 0; }"""
    module = p.extension(text, 'Call("level") + level() - 42', "-O2")
    source = "import ctypes\nctypes.CDLL(__path__[0] + '/libone.so', ctypes.RTLD_GLOBAL)"
    files = {
        "one/__init__.py": f"{source}\nanswer = lambda: 42",
        "one/libone.so": own_kit("one", 1),
    }
    env = Env.of(
        tmp_path / "env", make_wheel(tmp_path, files, "one"), package(tmp_path, "two", module)
    )
    env.pad("one")
    assert module.read_bytes().count(b"level\0") <= 2  # only in its symbol tables
    assert env.passes("two") and not env.passes("one", "two")
    assert cured(env) == ["two"] and env.passes("two") and env.passes("one", "two")


INDIRECT = {
    "through another": "from between import library",
    "by a call": "import importlib\nlibrary = importlib.import_module('one').library",
}


@pytest.mark.parametrize("way", INDIRECT)
def test_an_indirect_user_keeps_what_it_calls(way, tmp_path):
    source = "import ctypes\nlibrary = ctypes.CDLL(__path__[0] + '/libone.so', ctypes.RTLD_GLOBAL)"
    files = {
        "one/__init__.py": f"{source}\nanswer = lambda: 42",
        "one/libone.so": own_kit("one", 1),
    }
    three = {"three.py": f"{INDIRECT[way]}\nanswer = lambda: library.level() + 41"}
    env = Env.of(
        tmp_path / "env",
        *(make_wheel(tmp_path, files, "one"), leveled(tmp_path)),
        make_wheel(tmp_path, {"between.py": "from one import library"}, "between"),
        make_wheel(tmp_path, three, "three"),
    )
    env.pad("two")
    assert env.passes("three") and not env.passes("one", "two")
    assert cured(env) == ["two"] and env.passes("three", "two")


OPENING = {
    "formatted": "MAJOR = 1\nanswer = ctypes.CDLL(f'libsolver.so.{MAJOR}').solve1",
    "listed": """names = [name for name in os.listdir(__path__[0]) if name.startswith('lib')]
answer = lambda: sum(ctypes.CDLL(f'{__path__[0]}/{name}').solve1() for name in names)""",
}


@pytest.mark.parametrize("way", OPENING)
def test_a_library_that_is_opened_without_its_name_keeps_it(way, tmp_path):
    module, files = p.calling("solve1", p.solver(1)), {"one/libsolver.so.1": p.solver(1)}
    one = package(tmp_path, "one", module, files, f"import ctypes, os\n{p.IMPORTS}{OPENING[way]}")
    (other := tmp_path / "other").mkdir()
    env = Env.of(tmp_path / "env", one, p.soname(other)[1])
    assert env.passes("one") and not env.passes("one", "two")
    assert cured(env) == ["one", "two"] and env.passes("one", "two")


def test_a_library_still_finds_itself_by_its_soname(tmp_path):
    env = Env.of(tmp_path / "env", *opens_itself(tmp_path))
    assert cured(env) and env.passes("three", "two") and env.passes("two", "three")


def test_an_add_on_that_is_installed_after_the_cure(tmp_path):
    env = Env.of(tmp_path / "env", *p.soname(tmp_path))
    assert cured(env)
    module = p.calling("solve1", p.solver(1))
    unpack(package(tmp_path, "later", module, None, f"import one\n{p.IMPORTS}"), env.site)
    assert env.passes("later", "two") and not env.passes("two", "later")
    assert cured(env) and env.passes("later", "two") and env.passes("two", "later")


def test_a_package_with_a_library_that_cannot_be_read_is_left_alone(tmp_path):
    """The loader needs no section table, and this one is cut off."""
    env = Env.of(tmp_path / "env", *p.soname(tmp_path))
    content = (module := env.site / "one/_ext.so").read_bytes()
    module.with_name("_copy.so").write_bytes(content)
    module.write_bytes(content[: int.from_bytes(content[40:48], "little")])
    assert env.passes("one")
    assert {cure["name"] for cure in env.doctor(fix=True, strict=True)["treatment"]["cures"]} == {
        "two"
    }
    assert env.passes("one", "two")


def test_a_package_that_uses_ctypes_loses_no_c_name(tmp_path):
    """The harmed side cannot be edited, so only a withdrawal could end the collision."""
    source = f"{OPENED.replace(')', ', ctypes.RTLD_GLOBAL)')}answer = library.kit_level"
    one = make_wheel(tmp_path, {"one/__init__.py": source, "one/libone.so": kit(42)}, "one")
    module = p.extension('extern "C" int kit_level() { return 2; }', "kit_level() + 40")
    env = Env.of(tmp_path / "env", one, package(tmp_path, "two", module))
    (env.site / "two-1.0.dist-info/INSTALLER").write_text("rpm")
    assert env.passes("one") and not env.passes("one", "two")
    assert env.doctor(fix=True)["exit_code"] == 1 and env.passes("one")


def test_a_passing_script_does_not_show_that_nothing_looks_a_name_up(tmp_path):
    opened = OPENED.replace(")", ", ctypes.RTLD_GLOBAL)")
    source = f"{opened}def answer(): return library.kit_level()"
    one = make_wheel(tmp_path, {"one/__init__.py": source, "one/libone.so": kit(42)}, "one")
    module = p.extension('extern "C" int kit_level() { return 2; }', "kit_level() + 40")
    env = Env.of(tmp_path / "env", one, package(tmp_path, "two", module))
    (env.site / "two-1.0.dist-info/INSTALLER").write_text("rpm")
    (script := tmp_path / "run.py").write_text("import one, two; assert two.answer() == 42")
    document = env.doctor(fix=True, script=script)
    assert "may look up kit_level" in str(document) and env.passes("one")
