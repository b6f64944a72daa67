"""Objects and code that are in use, though no address in the library points into them."""

import pytest

from tests.support.command import fix
from tests.support.mini import OP, embedding_op, mini_tensorflow, right, source
from tests.support.toolchain import Toolchain

# The vptr of a class with a virtual base and no virtual function is the end of its vtable.
VIRTUAL_BASE = """struct Counted { long n = 42; };
namespace %s { struct Mine : virtual Counted { long pad = 7; };
  struct More : Mine { long m = 1; }; }
__attribute__((noipa)) long Count(%s::Mine* mine) { return mine->n; }
CHECK(go) { %s::Mine mine; %s::More more; OpDef def; def.set_name('a');
  return Count(&mine) == 42 && Count(&more) == 42; }"""
CATCHES = """volatile int five = 5;
namespace google::protobuf {
template <class T> __attribute__((noinline)) int Caught() {
  T message; message.set_name('a');
  try { if (five) internal::Fail(five); } catch (const Error& error) { return error.code; }
  return 0; } }
CHECK(go) { return Caught<OpDef>() == 5; }"""


def build(folder, tools, text, *link, flags=()):
    own = [source(folder / "build", f'static OpDefBuilder registered("Go");\n{text}')]
    op = embedding_op(folder / "build/_op.so", tools, "version-script", own, flags=flags, link=link)
    assert mini_tensorflow().run("local", op, "go") == right("go")
    return mini_tensorflow().wheel(folder, {OP: op})


def assert_runs_shrunk(wheel, folder):
    mini = mini_tensorflow()
    shrunk, result = fix(wheel, mini.site, folder / "out", "--shrink")
    assert result["changes"][0]["saved_bytes"]
    assert mini.run("local", mini.install(shrunk, folder / "site") / OP, "go") == right("go")


@pytest.mark.parametrize("rtti", ["-frtti", "-fno-rtti"])
@pytest.mark.parametrize("space", ["mine", "google::protobuf::util"])
def test_a_vtable_that_is_known_by_its_end(space, rtti, tmp_path):
    flags, text = ("-fvisibility=hidden", rtti), VIRTUAL_BASE.replace("%s", space)
    tools = Toolchain(linker="lld")
    assert_runs_shrunk(build(tmp_path, tools, text, "-Wl,--emit-relocs", flags=flags), tmp_path)


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_such_a_vtable_stays_when_shrinking_without_records(level, tmp_path):
    text = VIRTUAL_BASE.replace("%s", "google::protobuf::util")
    wheel = build(tmp_path, Toolchain(), text, flags=("-fvisibility=hidden", level))
    assert_runs_shrunk(wheel, tmp_path)


def test_such_a_vtable_just_before_the_copys_type_information(tmp_path):
    text = """struct Counted { long n = 42; }; struct Mine : virtual Counted { long pad = 7; };
    __attribute__((noipa)) long Count(Mine* mine) { return mine->n; }
    CHECK(go) { Mine mine; OpDef def; def.set_name('a'); return Count(&mine) == 42; }"""
    wheel = build(tmp_path, Toolchain(linker="lld"), text, flags=("-fvisibility=hidden",))
    assert_runs_shrunk(wheel, tmp_path)


def test_landing_pads_in_a_section_of_their_own(tmp_path):
    tools = Toolchain("x86_64", "clang")
    wheel = build(tmp_path, tools, CATCHES, flags=("-fbasic-block-sections=all",))
    assert_runs_shrunk(wheel, tmp_path)
