"""What a file of the core registers is not registered again, whatever that file is called."""

import pytest

from tests.prove.test_constants import refusal
from tests.prove.test_relinking_cases import REGISTRATION
from tests.prove.test_whose import COPY, assert_repaired
from tests.support.mini import FRAMEWORK, compile_mini, mini_with, right, source
from tests.support.toolchain import Toolchain

pytestmark = pytest.mark.slow

HEADER = """
#ifndef REGISTRY
#define REGISTRY
#include <cstdlib>
namespace tsl {
struct Disk { virtual int Kind() { return 0; } };
struct Flash : Disk { int Kind() override { return 2; } };
bool Add(int key, Disk* (*make)());
int Count();
struct Adder { [[gnu::noinline]] Adder(int n) : added(Add(n, nullptr)) {} volatile bool added; };
}
#endif
"""
REGISTRY = """
namespace tsl {
static bool taken[8];
bool Add(int key, Disk* (*make)()) {
  if (taken[key]) abort();
  if (make) delete make();
  return taken[key] = true;
}
int Count() { int count = 0; for (bool each : taken) count += each; return count; }
}
"""
# What TensorFlow's file does, and by what it is known.
FILES = {
    "class": (
        "namespace { struct Ram : Disk { int Kind() override { return 1; } }; }"
        " static bool ram = Add(1, []() -> Disk* { return new Ram; });",
        "vtable for tsl::(anonymous namespace)::Ram",
    ),
    "class-of-a-header": (
        "static bool flash = Add(1, []() -> Disk* { return new Flash; });",
        "vtable for tsl::",
    ),
    "variable": ("static Adder plain(1);", "tsl::plain"),
}
NAMELESS = "namespace tsl { static bool nameless = Add(1, nullptr); }"
OWN_CLASS = """
namespace tsl { namespace { struct Tape : Flash { int Kind() override { return 3; } }; }
static bool tape = Add(2, []() -> Disk* { return new Tape; }); }
"""
BUILDS = [("gcc", "-O0"), ("gcc", "-O2"), ("clang", "-O0"), ("clang", "-O2")]


def build(folder, theirs, files, count, tools=("gcc", "-O2")):
    """An op of these files that embeds the registry, and its map. It expects `count` entries."""
    mini = mini_with(folder / "target", HEADER + REGISTRY + theirs)
    check = f"{REGISTRATION} CHECK(go) {{ OpDef m; return tsl::Count() >= {count}; }}"
    files = {**files, "op.cc": check + files.get("op.cc", ""), "more.cc": REGISTRY}
    tools = Toolchain(compiler=tools[0], flags=tools[1:])
    sources = (source(folder, HEADER + text, name) for name, text in files.items())
    inputs = [compile_mini(tools, file) for file in (*sources, *COPY)]
    flags = (*mini.link_flags, f"-Wl,-Map={folder}/op.map,--no-demangle")
    op = tools.link_copy(folder / "b/_op.so", inputs, [], "version-script", *flags, keep="go")
    assert mini.run("local", op, "go") == right("go")
    return mini, op


def with_map(folder):
    return "--debug-file", folder / "op.map"


@pytest.mark.parametrize("tools", BUILDS, ids="".join)
@pytest.mark.parametrize("name", ["vendored.cc", "op.cc"], ids=["renamed", "unity"])
@pytest.mark.parametrize("kind", FILES)
def test_file_that_only_registers_is_known_by_what_it_registers(kind, name, tools, tmp_path):
    text, sign = FILES[kind]
    text = f"namespace tsl {{ {text} }}"
    mini, op = build(tmp_path, text, {name: text + OWN_CLASS}, 2, tools)
    for arguments in ((), with_map(tmp_path)):
        said = refusal(mini, op, tmp_path, *arguments)
        assert f"and uses {sign}" in said
        assert "leave out the host's file" in said


@pytest.mark.parametrize("tools", BUILDS, ids="".join)
def test_own_class_is_registered_with_tensorflow(tools, tmp_path):
    theirs = f"namespace tsl {{ {FILES['class'][0]} }}"
    assert_repaired(*build(tmp_path, theirs, {"tape.cc": OWN_CLASS}, 1, tools), tmp_path)


def test_file_that_shows_nothing_is_refused_and_the_advice_ends_that(tmp_path):
    mini, op = build(tmp_path, NAMELESS, {"vendored.cc": NAMELESS}, 1)
    for arguments in ((), with_map(tmp_path)):
        said = refusal(mini, op, tmp_path, *arguments)
        assert "nothing shows whether that initialiser" in said
        assert "move its code to a file that defines a function in a namespace of" in said
    own = NAMELESS.replace("Add(1", "Add(2") + "namespace demo { int Version() { return 1; } }"
    again = tmp_path / "again"
    assert_repaired(*build(again, NAMELESS, {"own.cc": own}, 1), again, *with_map(again))


def test_variable_that_has_the_name_of_tensorflows_is_repaired_once_renamed(tmp_path):
    theirs = "namespace tsl { static Adder plain(1); }"
    own = "namespace tsl { static Adder %s(2); }"
    mini, op = build(tmp_path, theirs, {"op.cc": own % "plain"}, 1)
    assert "or rename it if it is the wheel's own" in refusal(mini, op, tmp_path)
    again = tmp_path / "again"
    assert_repaired(*build(again, theirs, {"op.cc": own % "mine"}, 1), again)


def test_initialiser_of_the_same_name_and_size_may_register_another_key(tmp_path):
    text = "namespace tsl { int Add(int); static volatile int first = Add(%d); }"
    registry = "namespace tsl { int keys; int Add(int key) { return keys |= key; } }"
    mini, tools = mini_with(tmp_path / "target", registry), Toolchain()
    theirs = ("runtime.cc", "messages.cc", "core.cc", source(tmp_path, registry, "more.cc"))
    theirs += (source(tmp_path / "theirs", text % 1, "grad.cc"),)
    objects = [compile_mini(tools, file) for file in theirs]
    tools.link(mini.package / FRAMEWORK, *objects, f"-Wl,-soname,{FRAMEWORK}")
    own = "namespace tsl { extern int keys; } CHECK(go) { OpDef m; return tsl::keys & 2; }"
    files = (source(tmp_path, REGISTRATION + own), source(tmp_path, text % 2, "grad.cc"))
    inputs = [compile_mini(tools, file) for file in (*files, theirs[3], *COPY)]
    op = tools.link_copy(
        tmp_path / "b/_op.so", inputs, [], "version-script", *mini.link_flags, keep="go"
    )
    assert mini.run("local", op, "go") == right("go")
    assert "and uses tsl::first, which TensorFlow has too" in refusal(mini, op, tmp_path)


def test_map_does_not_hide_the_file_of_a_functions_static(tmp_path):
    file = "namespace tsl { int* Default() { static int* made = new int; return made; } }"
    mini, tools = mini_with(tmp_path / "target", file), Toolchain()
    own = "namespace tsl { int* Default(); } CHECK(go) { OpDef m; return tsl::Default(); }"
    files = (source(tmp_path, REGISTRATION + own), source(tmp_path, file, "more.cc"), *COPY)
    flags = (*mini.link_flags, f"-Wl,-Map={tmp_path}/op.map,--no-demangle")
    inputs = [compile_mini(tools, file) for file in files]
    op = tools.link_copy(tmp_path / "b/_op.so", inputs, [], "version-script", *flags, keep="go")
    assert_repaired(mini, op, tmp_path, *with_map(tmp_path))
