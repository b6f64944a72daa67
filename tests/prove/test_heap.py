"""A copy is shared only if the library and TensorFlow can free each other's objects."""

import pytest

from tests.prove.test_relinking_cases import REGISTRATION
from tests.prove.test_whose import COPY, assert_repaired
from tests.support.command import refused
from tests.support.mini import OP, compile_mini, mini_tensorflow, right, source
from tests.support.toolchain import Toolchain

pytestmark = pytest.mark.slow

CHECK = REGISTRATION + "CHECK(go) { MessageLite* volatile m = new OpDef; delete m; return 1; }"
OPERATORS = """#include <stdlib.h>
static char pool[4096], *next = pool;
void* operator new(size_t size) {{ return {}; }}
void operator delete(void* block) noexcept {{ {}; }}
void operator delete(void* block, size_t) noexcept {{ operator delete(block); }}
"""
OWN = {
    "header": ("(char*)malloc(size + 16) + 16", "if (block) free((char*)block - 16)"),
    "aligned": ("aligned_alloc(64, size + 63 & -64)", "free(block)"),
    "pool": ("(next += size + 15 & -16) - (size + 15 & -16)", ""),
}
BUILDS = [("x86_64", "gcc", "-O2"), ("x86_64", "clang", "-O0"), ("aarch64", "gcc", "-fno-plt")]


def build(folder, arch, compiler, flag, operators, *link):
    mini, tools = mini_tensorflow(arch), Toolchain(arch, compiler, "bfd", (flag,))
    own = source(folder, CHECK, "op.cc"), source(folder, OPERATORS.format(*operators), "heap.cc")
    inputs = [compile_mini(tools, file) for file in (*own, *COPY)]
    op = folder / "b/_op.so"
    tools.link_copy(op, inputs, [], "version-script", *mini.link_flags, *link, keep="go")
    assert mini.run("local", op, "go") == right("go")
    return mini, op


@pytest.mark.parametrize("options", BUILDS, ids="-".join)
@pytest.mark.parametrize("kind", OWN)
def test_an_allocator_of_its_own_is_refused(kind, options, tmp_path):
    mini, op = build(tmp_path, *options, OWN[kind])
    refusal, *_ = refused(mini.wheel(tmp_path, {OP: op}), mini.site, tmp_path / "out")
    assert "of its own" in refusal["message"]
    assert "without an allocator" in refusal["at_source"]


@pytest.mark.parametrize("options", BUILDS, ids="-".join)
def test_operators_that_only_call_the_c_library_are_repaired(options, tmp_path):
    assert_repaired(*build(tmp_path, *options, ("malloc(size)", "free(block)")), tmp_path)


def test_a_map_shows_the_allocator_of_a_stripped_library(tmp_path):
    link = f"-Wl,-Map={tmp_path}/op.map"
    mini, op = build(tmp_path, *BUILDS[0], OWN["header"], link, "-s")
    wheel, arguments = mini.wheel(tmp_path, {OP: op}), ("--debug-file", tmp_path / "op.map")
    assert "operator delete" in str(refused(wheel, mini.site, tmp_path / "out", *arguments))


def test_an_allocator_in_another_library_of_the_wheel(tmp_path):
    mini, tools = mini_tensorflow(), Toolchain()
    heap = compile_mini(tools, source(tmp_path, OPERATORS.format(*OWN["header"]), "heap.cc"))
    allocator = tools.link(tmp_path / "b/liballoc.so", heap, "-Wl,-soname,liballoc.so")
    inputs = [compile_mini(tools, file) for file in (source(tmp_path, CHECK, "op.cc"), *COPY)]
    link = (allocator, "-Wl,-rpath,$ORIGIN", *mini.link_flags)
    op = tools.link_copy(tmp_path / "b/_op.so", inputs, [], "version-script", *link, keep="go")
    assert mini.run("local", op, "go") == right("go")
    wheel = mini.wheel(tmp_path, {OP: op, OP.replace(op.name, allocator.name): allocator})
    assert "operator delete from liballoc.so" in str(refused(wheel, mini.site, tmp_path / "out"))
