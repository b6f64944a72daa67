"""A library that is shared brings TensorFlow to all that loads it, and outlives `dlclose`."""

import sys

import pytest

from tests.prove.test_refusals import OWN_PROTO, USES_MESSAGE, op_from
from tests.repair.test_process_wide import descriptor, linked
from tests.repair.test_programs import LINKED, objects, runs
from tests.support.cache import run
from tests.support.command import fix, refused
from tests.support.mini import (
    OP,
    linked_library,
    mini_tensorflow,
    mini_with,
    right,
    simple_op,
    source,
)

pytestmark = pytest.mark.slow

ALONE = "CHECK(go) { return internal::NextId() > 0; }"


def with_core(folder, mini):
    """An op, and the library that holds its protobuf."""
    core = linked_library(folder, "libcore.so", "", *objects("runtime.cc"))
    rest = (*objects("messages.cc"), core, *mini.link_flags)
    return core, linked_library(folder, "_op.so", USES_MESSAGE, *rest)


@pytest.mark.parametrize("requires", [(), ['tensorflow; extra == "tf"']], ids=["none", "extra"])
def test_module_that_works_without_tensorflow(requires, tmp_path):
    mini = mini_tensorflow()
    core, op = with_core(tmp_path, mini)
    native = linked_library(tmp_path, "_native.so", ALONE, core)
    run(sys.executable, "-c", f"import ctypes; assert ctypes.CDLL('{native}').go()")
    files = {f"demo/{file.name}": file for file in (core, op, native)}
    said = str(refused(mini.wheel(tmp_path, files, requires=requires), mini.site, tmp_path / "no"))
    assert "_native.so works without TensorFlow" in said
    assert "require TensorFlow outside any extra" in said

    wheel = mini.wheel(tmp_path, files, requires=["tensorflow"])
    site = mini.install(fix(wheel, mini.site, tmp_path / "out")[0], tmp_path / "site")
    assert mini.run("none", site / "demo/_native.so", "go") == right("go")
    assert mini.run("local", site / "demo/_op.so", "go") == right("go")


def test_library_that_python_opens_without_tensorflow(tmp_path):
    mini = mini_tensorflow()
    files = {f"demo/{file.name}": file for file in with_core(tmp_path, mini)}
    fix(mini.wheel(tmp_path, files), mini.site, tmp_path / "out")
    files["demo/__init__.py"] = "import ctypes\ncore = ctypes.CDLL(__path__[0] + '/libcore.so')\n"
    said = str(refused(mini.wheel(tmp_path, files), mini.site, tmp_path / "no"))
    assert "libcore.so works without TensorFlow" in said


def test_library_that_leaves_a_pointer_to_itself_outlives_dlclose(tmp_path, monkeypatch):
    sinks = "namespace google::protobuf { int (*sink)(); int Log() { return sink ? sink() : 1; } }"
    mini, declared = mini_with(tmp_path / "target", sinks), "namespace google::protobuf { %s }"
    own = (
        declared % "extern int (*sink)();"
        + "CHECK(go) { OpDef m; return sink = [] { return 1; }; }"
    )
    back_end = linked(tmp_path, mini, own, sinks, "version-script")
    text = TWICE + declared % "int Log();" + "CHECK(logs) { return Log(); }"
    opener = simple_op(tmp_path / "opener.so", text, *mini.link_flags)
    fixed, _ = fix(mini.wheel(tmp_path, {OP: back_end}), mini.site, tmp_path / "out")
    for library in (back_end, mini.install(fixed, tmp_path / "site") / OP):
        monkeypatch.setenv("BACK_END", str(library))
        assert mini.run("local", opener, "twice", "logs") == right("twice", "logs")


def test_program_that_registers_tensorflows_files_in_the_shared_library(tmp_path):
    file = descriptor(tmp_path, "own.proto", "message Shape {}") + OWN_PROTO
    mini = mini_with(tmp_path / "target", file)
    core, op = with_core(tmp_path, mini)
    main = objects(source(tmp_path, "int main() { return internal::Zero(); }", "tool.cc"))

    def wheel(*rest):
        run("g++", *main, LINKED, *rest, "-o", tmp_path / "tool")
        files = {f"demo/{file.name}": file for file in (core, op, tmp_path / "tool")}
        return mini.wheel(tmp_path, files, requires=["tensorflow"])

    clashing = wheel(*objects(source(tmp_path, file, "own.pb.cc")), core)
    run(tmp_path / "tool")
    said = str(refused(clashing, mini.site, tmp_path / "no"))
    assert "tool loads it and registers own.proto, as TensorFlow then would" in said
    fixed, _ = fix(wheel(core, *mini.link_flags), mini.site, tmp_path / "out")
    assert runs(mini.install(fixed, tmp_path / "site"))


TWICE = """
#include <dlfcn.h>
#include <cstdlib>
CHECK(twice) {
  for (int round = 0; round < 2; ++round) {
    void* library = dlopen(getenv("BACK_END"), RTLD_NOW);
    ((bool (*)())dlsym(library, "go"))();
    dlclose(library);
  }
  return true;
}
"""


@pytest.mark.parametrize("link", [(), ("-Wl,-z,now",)], ids=["no-flags", "flags"])
def test_library_that_is_closed_and_opened_again(link, tmp_path, monkeypatch):
    mini, text = mini_tensorflow(), USES_MESSAGE + OWN_PROTO
    back_end = op_from(tmp_path, text, link=link)
    opener = simple_op(tmp_path / "opener.so", TWICE)
    monkeypatch.setenv("BACK_END", str(back_end))
    assert mini.run("local", opener, "twice") == right("twice")

    fixed, _ = fix(mini.wheel(tmp_path, {OP: back_end}), mini.site, tmp_path / "out")
    after = mini.install(fixed, tmp_path / "site") / OP
    monkeypatch.setenv("BACK_END", str(after))
    assert mini.run("local", opener, "twice") == right("twice")
    flags = run("readelf", "-d", after).partition("(FLAGS_1)")[2].splitlines()[0].split()
    assert flags == ["Flags:", *["NOW"] * bool(link), "NODELETE"]
