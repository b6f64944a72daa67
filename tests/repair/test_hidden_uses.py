"""A cure respects the uses of a library that no symbol table or literal name shows."""

import shutil
import sys

import pytest

from tests.repair.test_bystanders import leveled, own_kit
from tests.support import packages as p
from tests.support.packages import Env, found, package
from tests.support.wheels import make_wheel
from tfrepair.packages.wheel.mentions import mentions_in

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


def cured(env):
    document = env.doctor(fix=True)
    assert document["exit_code"] == 0
    return [cure["name"] for cure in document["treatment"]["cures"]]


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
    env.pad("two")
    assert env.passes("one") and not env.passes("one", "two")
    assert cured(env) == ["two"] and env.passes("one", "two") and env.passes("two", "one")


@pytest.mark.parametrize(
    ("source", "is_opened"),
    [
        ("CDLL('libkit.so.%d' % major)", True),
        ("name = 'lib{}.so.{}'.format(stem, 1)\nCDLL(name)\nload('kit')", True),
        ("for stem in ('kit', 'z'): CDLL('lib' + stem + '.so.1')", True),
        ("CDLL(f'lib{stem}.so.1')\nload('z')", False),
        ("numpy.ctypeslib.load_library('libkit.so.1', folder)", False),
        ("CDLL(f'{folder}/libkit.so.{major}')", False),
        ("CDLL(os.path.join(folder, f'libkit.so.{major}'))", False),
        ("def load(name): return CDLL(name)\nload('libkit.so.1')", True),
        ("class A:\n  NAME = 'libkit.so.1'\n  def load(self): return CDLL(self.name())", True),
        ("def load(name): return CDLL(os.path.join(HERE, name))\nload('libkit.so.1')", False),
        ("def load(path): return CDLL(path)\nload(HERE / 'libkit.so.1')", False),
        ("def load(path): return CDLL(path)\nN = 'libkit.so.1'\nload(f'{HERE}/{N}')", False),
        ("NAMES = {'linux': 'libkit.so.1'}", False),
    ],
)
def test_bare_names_that_are_put_together_or_passed_on(source, is_opened):
    assert mentions_in("a/b.py", source.encode()).opens_bare("libkit.so.1") == is_opened


@pytest.mark.parametrize(
    ("source", "folders"),
    [
        ("all = [CDLL(f) for f in (Path(__file__).parent / 'ops').glob('*.so')]", {"ops"}),
        ("for f in os.scandir(dirname(__file__)): CDLL(f.path).start()", {"own"}),
        ("def load(folder): return [CDLL(f) for f in folder.iterdir()]", {"*"}),
        ("for f in os.listdir('ops'): CDLL(f)", set()),
        ("lib = CDLL(glob('ops/libkit*.so')[0])", set()),
        ("lib = CDLL(path)\nglob('data/*.json')\nglob('*/*.c')", set()),
    ],
)
def test_folders_whose_libraries_are_all_used(source, folders):
    assert mentions_in("own/b.py", source.encode()).listed == folders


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
