"""A cure keeps the symbols and files that are reached by names which no call shows."""

import subprocess

import pytest

from tests.repair.test_bystanders import TO_ONE
from tests.repair.test_hidden_uses import cured
from tests.support import packages as p
from tests.support.cache import run
from tests.support.packages import Env, package
from tests.support.wheels import make_wheel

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
    env.pad("two")
    return env


@pytest.mark.parametrize("way", OPENINGS)
def test_a_library_keeps_its_name(way, tmp_path):
    files = {m: p.native(text) if m.endswith(".so") else text for m, text in OPENINGS[way].items()}
    env = with_solver(tmp_path, files, p.solver(1))
    assert env.passes("three") and not env.passes("three", "two")
    assert cured(env) == ["two"] and env.passes("three", "two") and env.passes("two", "three")


def test_a_program_keeps_the_versions_of_its_dependency(tmp_path):
    solver = p.solver(1, "-Wl,--default-symver")
    (tmp_path / "tool.c").write_text("int solve1(void); int main(void) { return solve1() - 42; }")
    run("gcc", tmp_path / "tool.c", solver, f"{TO_ONE}/lib", "-o", tmp_path / "tool")
    env = with_solver(tmp_path, {"three/tool": tmp_path / "tool"}, solver)
    (tool := env.site / "three/tool").chmod(0o755)
    assert cured(env) == ["two"]
    assert subprocess.run([tool], check=True, capture_output=True).stderr == b""
