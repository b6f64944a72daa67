"""Ops that work with their own copy, in ways that a careless relink would break."""

import pytest

from tests.support.command import fix, refused
from tests.support.mini import (
    OP,
    SOURCES,
    compile_mini,
    mini_tensorflow,
    mini_with,
    right,
    source,
)
from tests.support.toolchain import Toolchain

GCC, CLANG = Toolchain(), Toolchain(compiler="clang")
OP_START = '#include <string>\nstatic OpDefBuilder registration("Case");\n'


def build(folder, mini, own, more="", tools=GCC, style="version-script", flags=()):
    """An op that embeds the miniature, and `more.cc`. Its check `go` must pass as it is built."""
    files = [source(folder, OP_START + own), "messages.cc", "runtime.cc"]
    objects = [compile_mini(tools, f, *flags) for f in (*files, source(folder, more, "more.cc"))]
    link = (objects[:1], objects[1:], style, *mini.link_flags)
    op = tools.link_copy(folder / "build/_op.so", *link, keep="go")
    assert mini.run("local", op, "go") == right("go")
    return mini.wheel(folder, {OP: op})


def assert_still_works(wheel, mini, folder, *flags):
    fixed, result = fix(wheel, mini.site, folder / "out", *flags)
    assert "share" in result["changes"][0]["actions"]
    library = mini.install(fixed, folder / "site") / OP
    for mode in ("local", "global"):
        assert mini.run(mode, library, "go") == right("go")


def refusal(wheel, mini, folder):
    found = refused(wheel, mini.site, folder / "out")
    return " ".join(f["message"] + f["at_source"] for f in found if f["code"] == "repair-refused")


def test_thread_local_with_a_constructor_is_constructed_once(tmp_path):
    more = """#include <string>
    namespace google::protobuf {
    thread_local std::string problem = "nothing has gone wrong on this thread";
    void Complain(const char* text) { problem = text; } }"""
    own = """
    namespace google::protobuf { extern thread_local std::string problem;
    void Complain(const char*); }
    CHECK(go) { OpDef m; Complain("late"); return problem == "late"; }"""
    mini = mini_with(tmp_path / "tf", more)
    assert_still_works(build(tmp_path, mini, own, more), mini, tmp_path)


def test_registers_that_gcc_keeps_across_a_call_in_one_file(tmp_path):
    width = """namespace google::protobuf { __attribute__((noinline)) long Width(unsigned long v) {
      %s long bytes = 1; for (; v > 127; v >>= 7) ++bytes; return bytes; } }"""
    clobber = (
        'asm volatile("xor %%esi,%%esi; xor %%ecx,%%ecx; xor %%r8d,%%r8d":::"rsi","rcx","r8");'
    )
    total = """namespace google::protobuf { long Total(const unsigned long* v, long n) {
      long sum = 0; for (long i = 0; i < n; ++i) sum += (i + 1) * Width(v[i]); return sum; } }"""
    own = """namespace google::protobuf { long Total(const unsigned long*, long); }
    CHECK(go) { OpDef m; unsigned long v[] = {1, 300, 70000}; return Total(v, 3) == 14; }"""
    mini = mini_with(tmp_path / "tf", width % clobber)
    flags = ["-fno-semantic-interposition"]
    assert_still_works(build(tmp_path, mini, own, width % "" + total, flags=flags), mini, tmp_path)


def test_registrar_whose_this_was_optimised_away(tmp_path):
    declared = """namespace google::protobuf {
    struct Names { const char* all[8]; int count; void Add(const char*); };
    extern Names readers; }"""
    more = """namespace google::protobuf { Names readers;
    void Names::Add(const char* name) { all[count++] = name; } }"""
    own = """namespace { struct Registrar {
      __attribute__((noinline)) Registrar(Names& names, const char* name) { names.Add(name); }
    } first(readers, "csv"), second(readers, "json"); }
    CHECK(go) { OpDef m; return readers.count == 2; }"""
    mini = mini_with(tmp_path / "tf", declared + more)
    wheel = build(tmp_path, mini, declared + own, declared + more)
    assert_still_works(wheel, mini, tmp_path)


def test_table_that_the_copys_initialiser_fills_through_a_call(tmp_path):
    starts = "namespace google::protobuf { struct Lock { Lock(); }; Lock::Lock() {} Lock lock; }"
    more = """namespace absl { int cubes[8];
    __attribute__((noinline)) void Fill() { for (int i = 0; i < 8; ++i) cubes[i] = i * i * i; } }
    static bool filled = (absl::Fill(), true);"""
    own = """namespace absl { extern int cubes[8]; }
    CHECK(go) { OpDef m; return absl::cubes[2] == 8; }"""
    mini = mini_with(tmp_path / "tf", starts)
    wheel = build(tmp_path, mini, own, starts + more)
    assert "also sets up absl::cubes" in refusal(wheel, mini, tmp_path)


@pytest.mark.parametrize("records", [False, True])
def test_end_of_a_short_array_where_the_copys_variable_starts(records, tmp_path):
    text = """#include <numeric>
    static int shape[2] = {3, 4};
    __attribute__((noipa)) static int Sum(int* a, int* b) { return std::accumulate(a, b, 0); }
    CHECK(go) { OpDef m; ++shape[0]; return Sum(shape, shape + 2) == 8; }"""
    mini, files = (
        mini_tensorflow(),
        (source(tmp_path, OP_START + text), "runtime.cc", "messages.cc"),
    )
    own, *copy = (
        compile_mini(GCC, files[0], "-fno-exceptions"),
        *(compile_mini(GCC, f) for f in files[1:]),
    )
    link = (*mini.link_flags, *["-Wl,--emit-relocs"] * records)
    op = GCC.link_copy(tmp_path / "b/_op.so", [own], copy, "version-script", *link, keep="go")
    wheel = mini.wheel(tmp_path, {OP: op})
    if records:
        assert_still_works(wheel, mini, tmp_path)
    else:
        assert "and the end of shape" in refusal(wheel, mini, tmp_path)


def test_shrinking_spares_short_strings_that_only_a_table_of_distances_reaches(tmp_path):
    own = """namespace google::protobuf { constexpr char kA[] = "a", kB[] = "b", kC[] = "c"; }
    __attribute__((noinline)) const char* Name(int i) {
      switch (i) { case 0: return kA; case 1: return kB; case 2: return kC; case 3: return "d"; }
      return "?";
    }
    CHECK(go) { OpDef m; return *Name(LookInside().zero() + 2) == 'c'; }"""
    mini = mini_tensorflow()
    assert_still_works(build(tmp_path, mini, own, tools=CLANG), mini, tmp_path, "--shrink")


def test_variable_that_only_the_copy_exports_is_its_state(tmp_path):
    more = "namespace tsl { %s int level; void SetLevel(int to) { level = to; } }"
    own = """namespace tsl { extern int level; void SetLevel(int); }
    CHECK(go) { OpDef m; tsl::SetLevel(2); return tsl::level == 2; }"""
    mini = mini_with(tmp_path / "tf", more % '__attribute__((visibility("hidden")))')
    wheel = build(tmp_path, mini, own, more % "")
    assert "go uses tsl::level, state of the copy" in refusal(wheel, mini, tmp_path)


def test_unity_file_whose_initialiser_does_the_wheels_work_too(tmp_path):
    text = f"""#include "{SOURCES}/messages.cc"
    static int Quiet(int) {{ return 7; }}
    static bool installed = (log_handler = Quiet);
    CHECK(go) {{ return log_handler && log_handler(0) == 7; }}"""
    mini, files = mini_tensorflow(), [source(tmp_path, OP_START), source(tmp_path, text, "all.cc")]
    objects = [compile_mini(GCC, file) for file in (*files, "runtime.cc")]
    wheel = mini.wheel(tmp_path, {OP: GCC.link(tmp_path / "_op.so", *objects, *mini.link_flags)})
    assert "also changes google::protobuf::internal::log_handler" in refusal(wheel, mini, tmp_path)


@pytest.mark.parametrize("style", ["exported", "version-script"])
@pytest.mark.parametrize("uses_it", [True, False])
def test_initial_exec_access_to_a_variable_that_tensorflow_has_used(style, uses_it, tmp_path):
    use = "namespace google::protobuf { long Touch() { return ++internal::thread_cache_; } }"
    mini = mini_with(tmp_path / "tf", use + "static long touched = Touch();")
    own = "CHECK(go) { OpDef m; return %s; }" % ("++internal::thread_cache_" if uses_it else "true")
    wheel = build(tmp_path, mini, own, use, style=style, flags=["-ftls-model=initial-exec"])
    if uses_it:
        assert "without -ftls-model=initial-exec" in refusal(wheel, mini, tmp_path)
    else:
        assert_still_works(wheel, mini, tmp_path)
