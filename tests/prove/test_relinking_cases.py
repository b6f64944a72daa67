"""Ordinary compiler output that invites a wrong repair. Each must end right, or be refused."""

import json
import struct
from pathlib import Path

import lief
import pytest

from tests.support.command import fix, tfrepair
from tests.support.mini import FRAMEWORK, OP, compile_mini, mini_tensorflow, right, source
from tests.support.ops import link_flags, load_op, message_objects, op_object
from tests.support.tensorflow import assert_passes, tensorflow
from tests.support.toolchain import Toolchain
from tests.support.wheels import make_wheel, unpack

GCC = Toolchain()
REGISTRATION = 'static OpDefBuilder registration("Case");\n'
OP_FIRST = ("op.cc", "messages.cc", "runtime.cc")


def build(folder, texts, order=OP_FIRST, *link, tools=GCC, flags=(), exports=None):
    """Link the files in `order`: those in `texts` are the op's, the others the miniature's."""
    files = [source(folder, texts[name], name) if name in texts else name for name in order]
    if exports:
        (folder / "exports.lds").write_text(f"{{ global: {exports}; local: *; }};")
        link += (f"-Wl,--version-script,{folder}/exports.lds",)
    objects = [compile_mini(tools, file, *flags) for file in files]
    return tools.link(folder / "_op.so", *objects, *mini_tensorflow().link_flags, *link)


def attempt(library):
    """How `fix` ended, and its report's entry for the wheel. It must not raise."""
    mini, folder = mini_tensorflow(), library.parent
    wheel = mini.wheel(folder, {OP: library})
    done = tfrepair("fix", wheel, "--tensorflow", mini.site, "-w", folder / "out", "--json")
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, done.stdout and json.loads(done.stdout)["wheels"][0]


def assert_holds(library, check, may_refuse=False):
    code, result = attempt(library)
    if code == 1 and may_refuse:
        assert result["status"] == "refused" and not list(library.parent.glob("out/*"))
        return
    assert code == 0, result and (result["error"] or result["targets"][0]["remaining"])
    mini = mini_tensorflow()
    site = mini.install(Path(result["output"]), library.parent / "site")
    for mode in ("local", "global"):
        assert mini.run(mode, site / OP, check) == right(check), mode


ONE_BASED = """
static long weights[3] = {4, 5, 6};
__attribute__((noinline)) static long Polynomial(int terms, long x) {
  long value = 0;
  for (int term = terms; term >= 1; --term) value = value * x + weights[term - 1];
  return value;
}
CHECK(evaluates) {
  int zero = LookInside().zero();
  weights[zero] = 7;
  return Polynomial(zero + 3, zero + 10) == 657;
}
"""


@pytest.mark.parametrize("records", [False, True], ids=["inferred", "emit-relocs"])
@pytest.mark.parametrize(
    "order",
    [
        ("runtime.cc", "own.cc", "messages.cc"),
        ("messages.cc", "runtime.cc", "own.cc"),
        ("runtime.cc", "messages.cc", "own.cc"),
    ],
    ids="-".join,
)
def test_address_just_before_an_own_array(order, records, tmp_path):
    """g++ computes `weights - 8`, where a variable of the copy lies. The records tell which."""
    texts = {"op.cc": REGISTRATION, "own.cc": ONE_BASED}
    link = ["-Wl,--emit-relocs"] * records
    library = build(tmp_path, texts, ("op.cc", *order), *link, exports="evaluates")
    assert_holds(library, "evaluates", may_refuse=not records)


def test_symbol_table_without_local_symbols(tmp_path):
    text = """#include "runtime.cc"
CHECK(one_counter) {
  OpDef message;
  LookInside().next_id();
  int last = LookInside().next_id();
  return internal::NextId() == last + 1 && LookInside().next_id() == last + 2;
}
"""
    order, flags = ("op.cc", "messages.cc"), ["-fvisibility=hidden"]
    library = build(tmp_path, {"op.cc": text}, order, "-Wl,-x", flags=flags)
    assert_holds(library, "one_counter", may_refuse=True)


def test_large_code_model(tmp_path):
    """Its addresses are offsets from the GOT, and no instruction names the target."""
    text = """
CHECK(one_default) {
  OpDef message;
  message.set_name('n');
  if (message.name->bytes[0] != 'n') return false;
  return _OpDef_default_instance_.name == LookInside().empty_string;
}
"""
    flags = ["-mcmodel=large", "-fvisibility=hidden", "-DDECLARE_HIDDEN"]
    library = build(tmp_path, {"op.cc": REGISTRATION + text}, flags=flags)
    assert_holds(library, "one_default", may_refuse=True)


def test_bound_reference_among_a_thousand_exports(tmp_path):
    text = """#include "runtime.cc"
template <int N> __attribute__((noinline)) int Numbered() { return N; }
CHECK(one_variable) {
  OpDef message;
  return !internal::Zero() && &internal::allocations == LookInside().allocations;
}
"""
    text += "".join(f"template int Numbered<{number}>();\n" for number in range(1000))
    listed = tmp_path / "interposable.list"
    listed.write_text('{ extern "C++" { tensorflow::*; }; descriptor_table_*; };')
    order = ("op.cc", "messages.cc")
    library = build(tmp_path, {"op.cc": text}, order, f"-Wl,--dynamic-list={listed}")
    assert_holds(library, "one_variable")


def test_initialiser_relocated_at_an_odd_address_is_bad_input(tmp_path):
    library = build(tmp_path, {"op.cc": REGISTRATION}, OP_FIRST, "-s")
    first = lief.parse(library).get_section(".init_array").virtual_address
    relative = 8  # R_X86_64_RELATIVE
    sound, odd = (struct.pack("<QQ", place, relative) for place in (first, first + 1))
    content = library.read_bytes()
    assert content.count(sound) == 1
    library.write_bytes(content.replace(sound, odd))
    code, _ = attempt(library)
    assert code in (1, 2) and not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize("link", [(), ("-Wl,-Bsymbolic",)], ids=["exported", "symbolic"])
def test_own_initialiser_that_mentions_the_copy(link, tmp_path):
    text = """#include <vector>
inline auto& Prototypes() {
  static std::vector<const MessageLite*> list;
  return list;
}
static bool listed = (Prototypes().push_back(&_OpDef_default_instance_), true);
CHECK(ran) { return Prototypes().size() == 1 && Prototypes()[0] == LookInside().default_instance; }
"""
    order = ("op.cc", "own.cc", "messages.cc", "runtime.cc")
    assert_holds(build(tmp_path, {"op.cc": REGISTRATION, "own.cc": text}, order, *link), "ran")


@pytest.mark.parametrize("level", ["-O0", "-O2", "-Os"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_own_initialiser_in_a_stripped_library(compiler, level, tmp_path):
    text = """#include <vector>
static const std::vector<const MessageLite*> accepted = {&_OpDef_default_instance_};
CHECK(ran) { return accepted.size() == 1; }
"""
    texts, order = {"op.cc": REGISTRATION, "own.cc": text}, ("op.cc", "own.cc", "messages.cc")
    tools = Toolchain(compiler=compiler, flags=(level,))
    assert_holds(build(tmp_path, texts, order, "-s", tools=tools), "ran", may_refuse=True)


def test_static_unwinder(tmp_path):
    """With a libgcc of its own, the op cannot catch what the framework's copy throws."""
    text = """
CHECK(catches) {
  try {
    internal::Fail(5);
  } catch (const Error& error) {
    return error.code == 5;
  }
}
"""
    static = ("-static-libstdc++", "-static-libgcc")
    library = build(tmp_path, {"op.cc": REGISTRATION + text}, OP_FIRST, *static, exports="catches")
    assert_holds(library, "catches", may_refuse=True)


def test_code_behind_a_table_of_relative_offsets(tmp_path):
    """clang makes this switch a table of 32-bit offsets, which has no relocations."""
    text = """
struct Handler { long (*run)(); };
template <long N> static long Constant() { return N; }
static long Named() {
  OpDef message;
  message.set_name('n');
  return message.name->bytes[0] + _OpDef_default_instance_.name->bytes[0];
}
static const Handler first{Constant<1>}, second{Named}, third{Constant<3>}, fourth{Constant<4>};
__attribute__((noinline)) static const Handler* HandlerFor(int type) {
  switch (type) {
    case 0: return &first;
    case 1: return &second;
    case 2: return &third;
    case 3: return &fourth;
    default: return nullptr;
  }
}
CHECK(handles) { return HandlerFor(LookInside().zero() + 1)->run() == 'n'; }
"""
    tools = Toolchain(compiler="clang")
    library = build(tmp_path, {"op.cc": REGISTRATION + text}, tools=tools, exports="handles")
    assert_holds(library, "handles")


def test_own_thread_locals_behind_a_descriptor(tmp_path):
    """They are offsets from the start of the block, where a variable of the copy lies."""
    text = """
static thread_local long low, high;
__attribute__((noinline)) static void Bracket(long value) { low = value, high = value + 2; }
__attribute__((noinline)) static long Low() { return low; }
CHECK(keeps_its_own) {
  Bracket(LookInside().zero() + 20);
  return Low() == 20 && low + high == 42;
}
"""
    order, flags = ("runtime.cc", "messages.cc", "op.cc"), ["-mtls-dialect=gnu2"]
    texts = {"op.cc": REGISTRATION + text}
    library = build(tmp_path, texts, order, flags=flags, exports="keeps_its_own")
    assert_holds(library, "keeps_its_own", may_refuse=True)


@pytest.mark.slow
@pytest.mark.parametrize("style", ["exported", "version-script"])
def test_own_initialiser_survives_on_real_tensorflow(style, tmp_path):
    env = tensorflow("2.15.1")
    own = [
        op_object(env, GCC, "message_op.cc"),
        op_object(env, GCC, "prototypes.cc"),
        op_object(env, GCC, "prototypes.cc", "-DREGISTRATION"),
    ]
    copy, keep = message_objects(env, GCC), "prototype_count; first_prototype"
    op = GCC.link_copy(tmp_path / "build/_op.so", own, copy, style, *link_flags(env), keep=keep)
    fixed, _ = fix(make_wheel(tmp_path, {OP: op}), env, tmp_path / "out")
    site = unpack(fixed, tmp_path / "site")
    script = f"""
import ctypes
library = ctypes.CDLL({str(site / OP)!r})
assert library.prototype_count() == 1, "the initialiser did not run"
framework = ctypes.CDLL(tf.sysconfig.get_lib() + "/{FRAMEWORK}")
theirs = ctypes.c_char.in_dll(framework, "_ZN10tensorflow35_TensorShapeProto_default_instance_E")
library.first_prototype.restype = ctypes.c_void_p
assert library.first_prototype() == ctypes.addressof(theirs), "it saw the copy"
"""
    assert_passes(env, load_op(site, OP) + script)
