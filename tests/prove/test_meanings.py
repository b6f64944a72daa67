"""What an address means follows from its uses, however far it lies from its object."""

import pytest

from tests.prove.test_relinking_cases import REGISTRATION, assert_holds, attempt, build
from tests.support.command import findings, fix
from tests.support.mini import OP, compile_mini, mini_with, right, source
from tests.support.toolchain import Toolchain

pytestmark = pytest.mark.slow

GCC, CLANG = Toolchain(), Toolchain(compiler="clang")
DEFAULTS = """
namespace tensorflow {
struct Wide { long words[40] = {1}; } _A_default_instance_, _B_default_instance_;
}
"""
FIELD_LOOP = """
void Report(long);
static struct { char name[%d]; long count, bytes; } stats[50] = {{"first"}};
void Bump(int row) { stats[row].count++; }
void Flush(int sinks) { while (sinks--) for (auto& row : stats) Report(row.count); }
"""
FLUSHES = """
void Bump(int), Flush(int);
static long total;
void Report(long count) { total += count; }
CHECK(go) { Bump(3); Flush(2); return total == 2; }
"""


def beside_wide_defaults(folder, own, check, *link, tools=GCC):
    """The op's variables lie just before the copy's. Returns the report's change."""
    mini = mini_with(folder / "target", DEFAULTS)
    texts = {"op.cc": REGISTRATION + check, "own.cc": own, "defaults.cc": DEFAULTS}
    files = [source(folder, text, name) for name, text in texts.items()]
    objects = [compile_mini(tools, file) for file in (*files, "runtime.cc", "messages.cc")]
    link = (*mini.link_flags, *link)
    op = tools.link_copy(folder / "b/_op.so", objects, [], "version-script", *link, keep="go")
    fixed, result = fix(mini.wheel(folder, {OP: op}), mini.site, folder / "out")
    site = mini.install(fixed, folder / "site")
    for mode in ("local", "global"):
        assert mini.run(mode, site / OP, "go") == right("go")
    return result["changes"][0]


@pytest.mark.parametrize("records", [False, True])
@pytest.mark.parametrize("overshoot", [96, 400])
def test_bound_of_a_loop_lies_deep_in_the_copy(overshoot, records, tmp_path):
    link = ["-Wl,--emit-relocs"] * records
    change = beside_wide_defaults(tmp_path, FIELD_LOOP % overshoot, FLUSHES, *link)
    assert change["assurance"] == ("exact" if records else "inferred")


def test_exact_is_not_said_where_the_code_decided(tmp_path):
    """The record of a thread-local block's base does not say which variable it is found for."""
    text = REGISTRATION + "CHECK(go) { OpDef message; return ++internal::thread_cache_; }"
    flags = ["-fvisibility=hidden", "-DDECLARE_HIDDEN", "-ftls-model=local-dynamic"]
    order = ("op.cc", "messages.cc", "runtime.cc")
    library = build(tmp_path, {"op.cc": text}, order, "-Wl,--emit-relocs", flags=flags)
    assert attempt(library)[1]["changes"][0]["assurance"] == "inferred"


@pytest.mark.parametrize("tools", [GCC, CLANG], ids=str)
def test_lambda_of_any_name_is_followed(tools, tmp_path):
    text = """#include <functional>
using Cost = std::function<long(long, long)>;
__attribute__((noinline))
long Run(Cost cost = [](long a, long b) { return internal::allocations; }) {
  return cost(2, 3);
}
template <class F> long ByType(F body) { return body(1.0f); }
CHECK(go) {
  *LookInside().allocations = 10;
  auto nested = [](auto) { return Run([](long, long) { return internal::allocations + 1; }); };
  return Run() == 10 && ByType(nested) == 11;
}
"""
    library = build(tmp_path, {"op.cc": REGISTRATION + text}, tools=tools, exports="go")
    assert_holds(library, "go")


def test_constant_without_a_name_just_past_the_copy(tmp_path):
    """Unoptimised, clang keeps a local aggregate's first value in `.data`, with no symbol."""
    text = """
struct Row { const char* name; long values[5]; };
CHECK(go) {
  OpDef message;
  Row row = {"row", {1, 2, 3, 4, 5}};
  return row.values[LookInside().zero() + 4] == 5 && row.name[0] == 'r';
}
"""
    tools, order = (
        Toolchain(compiler="clang", flags=("-O0",)),
        ("runtime.cc", "messages.cc", "op.cc"),
    )
    flags = ["-fvisibility=hidden"]
    assert_holds(
        build(tmp_path, {"op.cc": REGISTRATION + text}, order, tools=tools, flags=flags), "go"
    )


def test_each_basic_block_in_a_section_of_its_own(tmp_path):
    flags = ("-O2", "-fbasic-block-sections=all", "-ffunction-sections")
    tools = Toolchain(compiler="clang", linker="lld", flags=flags)
    beside_wide_defaults(tmp_path, FIELD_LOOP % 96, FLUSHES, tools=tools)


@pytest.mark.parametrize("style", ["symbolic", "symbolic-functions"])
def test_stripped_library_that_the_linker_bound_to_its_exports(style, tmp_path):
    text = (
        REGISTRATION
        + "CHECK(go) { return &_OpDef_default_instance_ == LookInside().default_instance; }"
    )
    library = build(tmp_path, {"op.cc": text}, ("messages.cc", "op.cc"), f"-Wl,-B{style}", "-s")
    assert_holds(library, "go", may_refuse=style == "symbolic")


def test_all_reasons_come_at_once(tmp_path):
    text = """
static __thread long own;
CHECK(both) { OpDef message; return ++own + internal::thread_cache_++; }
CHECK(catches) {
  try { internal::Fail(5); } catch (const Error& error) { return error.code == 5; }
}
"""
    library = build(
        *(tmp_path, {"op.cc": REGISTRATION + text}, ("op.cc", "messages.cc", "runtime.cc")),
        *("-static-libstdc++", "-static-libgcc"),
        tools=CLANG,
        flags=["-fvisibility=hidden", "-DDECLARE_HIDDEN"],
        exports="both; catches",
    )
    (refusal,) = (
        f for f in findings(attempt(library)[1], "remaining") if f["code"] == "repair-refused"
    )
    assert "from one base" in refusal["message"] and "C++ runtime of its own" in refusal["message"]
    assert "-mtls-dialect" in refusal["at_source"] and "-static-libgcc" in refusal["at_source"]


@pytest.mark.parametrize(
    ("linker", "option"), [("bfd", "--coverage"), ("lld", "-Wl,-z,retpolineplt")]
)
def test_what_is_no_link_time_optimisation(linker, option, tmp_path, monkeypatch):
    monkeypatch.setenv("GCOV_PREFIX", str(tmp_path))
    text = "CHECK(go) { return &_OpDef_default_instance_ == LookInside().default_instance; }"
    tools = Toolchain(linker=linker, flags=("-O2", option))
    library = build(tmp_path, {"op.cc": REGISTRATION + text}, tools=tools, exports="go")
    assert_holds(library, "go")
