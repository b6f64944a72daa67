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
    "pool": ("(next += size + 15 & -16) - (size + 15 & -16)", ""),
}
BUILDS = [("x86_64", "gcc", "-O2"), ("x86_64", "clang", "-O0"), ("aarch64", "gcc", "-fno-plt")]


def build(folder, arch, compiler, flag, operators):
    mini, tools = mini_tensorflow(arch), Toolchain(arch, compiler, "bfd", (flag,))
    own = source(folder, CHECK, "op.cc"), source(folder, OPERATORS.format(*operators), "heap.cc")
    inputs = [compile_mini(tools, file) for file in (*own, *COPY)]
    op = folder / "b/_op.so"
    tools.link_copy(op, inputs, [], "version-script", *mini.link_flags, keep="go")
    assert mini.run("local", op, "go") == right("go")
    return mini, op


@pytest.mark.parametrize("options", BUILDS, ids="-".join)
@pytest.mark.parametrize("kind", OWN)
def test_an_allocator_of_its_own_is_refused(kind, options, tmp_path):
    mini, op = build(tmp_path, *options, OWN[kind])
    refusal, *_ = refused(mini.wheel(tmp_path, {OP: op}), mini.site, tmp_path / "out")
    assert "operator delete of its own" in refusal["message"]
    assert "without an allocator" in refusal["at_source"]


@pytest.mark.parametrize("options", BUILDS, ids="-".join)
def test_operators_that_only_call_the_c_library_are_repaired(options, tmp_path):
    assert_repaired(*build(tmp_path, *options, ("malloc(size)", "free(block)")), tmp_path)
