"""A runtime that serves the wheel's own messages is shared only if it is not whole."""

import pytest

from tests.support.command import codes, fix
from tests.support.mini import OP, SOURCES, compile_mini, mini_tensorflow, right, simple_op, source
from tests.support.toolchain import Toolchain

pytestmark = pytest.mark.slow

GCC = Toolchain()
OWN_PROTO = """
static int count;
internal::DescriptorTable descriptor_table_own_2eproto = {false, "own.proto", &count};
static bool added = (internal::AddDescriptors(&descriptor_table_own_2eproto), true);
static OpDefBuilder op("Op");
"""


def test_one_function_from_tensorflow_shows_that_the_runtime_is_split(tmp_path):
    mini = mini_tensorflow()
    text = (SOURCES / "runtime.cc").read_text().replace("int Zero() { return 0; }", "")
    part = compile_mini(GCC, source(tmp_path, text, "part.cc"))
    check = "CHECK(one) { return !internal::Zero() && &internal::growth == LookInside().growth; }"
    op = simple_op(tmp_path / "_op.so", OWN_PROTO + check, part, *mini.link_flags)
    assert mini.run("local", op, "one")["one"] == "wrong"

    fixed, result = fix(mini.wheel(tmp_path, {OP: op}), mini.site, tmp_path / "out")
    assert ("error", "split-runtime") in codes(result)
    site = mini.install(fixed, tmp_path / "site")
    for mode in ("local", "global"):
        assert mini.run(mode, site / OP, "one") == right("one")


def test_a_siblings_imports_do_not_make_a_hidden_runtime_partial(tmp_path):
    mini = mini_tensorflow()
    uses = """CHECK(uses) { using namespace internal;
      return Zero() + NextId() + allocations + growth + history[0] + starts + stops; }"""
    helper = simple_op(
        tmp_path / "libhelper.so", uses, *mini.link_flags, "-Wl,-soname,libhelper.so"
    )
    small = "namespace google::protobuf::internal { long allocations; }"
    small += "void internal::AddDescriptors(internal::DescriptorTable*) { ++allocations; }"
    runtime = compile_mini(GCC, source(tmp_path, small, "small.cc"), "-fvisibility=hidden")
    op = simple_op(tmp_path / "_op.so", OWN_PROTO, runtime, *mini.link_flags, helper)
    files = {OP: op, "demo/ops/libhelper.so": helper}
    _, result = fix(mini.wheel(tmp_path, files), mini.site, tmp_path / "out")
    assert {code for _, code in codes(result)} == {"private-copy", "missing-rpath"}
