"""A file of the core is replaced in part, and nothing in it may end with two addresses."""

import pytest

from tests.prove.test_constants import built, refusal
from tests.prove.test_relinking_cases import REGISTRATION
from tests.prove.test_whose import COPY, assert_repaired, objects
from tests.support.mini import compile_mini, mini_with, right, source
from tests.support.toolchain import Toolchain

pytestmark = pytest.mark.slow

# A file of the core, of which some functions keep no state: its declarations, its text, a check.
FILES = {
    "thread-local": (
        "void Set(int); int Get();",
        "static thread_local int level; void Set(int n) { level = n; Count(); }"
        " int Get() { return level; }",
        "(Set(4), Get() == 4)",
    ),
    "callback": (
        "int Plain(int); bool Is(int (*)(int));",
        "int Plain(int n) { return n; } bool Is(int (*f)(int)) { Count(); return f == Plain; }",
        "Is(Plain)",
    ),
    "static-function": (
        "void* Make(); bool Is(void*);",
        "static void Free() {} void* Make() { Count(); return (void*)Free; }"
        " bool Is(void* f) { return f == (void*)Free; }",
        "Is(Make())",
    ),
    "local-type": (
        "void Throw(); bool Catches(void (*)());",
        "namespace { struct Bad {}; } void Throw() { throw Bad(); }"
        " bool Catches(void (*f)()) { Count(); try { f(); } catch (Bad&) { return 1; } return 0; }",
        "Catches(Throw)",
    ),
    "set-at-start-up": (
        "int Plain(int); void* Get();",
        "int Plain(int n) { return n; } static void* volatile set = uses ? nullptr : (void*)Plain;"
        " void* Get() { Count(); return set; }",
        "Get() == (void*)Plain",
    ),
    "static-constant": (
        "const int* Plain(); bool Is(const int*);",
        "static const int plain[2] = {1, 2}; const int* Plain() { return plain; }"
        " bool Is(const int* at) { Count(); return at == plain; }",
        "Is(Plain())",
    ),
    "constant-of-a-function": (
        "const int* Plain(); bool Is(const int*);",
        "const int* Plain() { static const int plain[2] = {1, 2}; return plain; }"
        " bool Is(const int* at) { Count(); return at == Plain(); }",
        "Is(Plain())",
    ),
}
COUNT = "static volatile int uses; static void Count() { uses = uses + 1; }"


def with_core_file(folder, declared, text, check, **options):
    file = f"namespace tensorflow {{ {COUNT} {text} }}"
    return built(folder, file, file, f"namespace tensorflow {{ {declared} }}", check, **options)


@pytest.mark.parametrize("style", ["exported", "version-script"])
@pytest.mark.parametrize("kind", FILES)
def test_what_replaced_code_knows_by_its_address_goes_along(kind, style, tmp_path):
    assert_repaired(*with_core_file(tmp_path, *FILES[kind], style=style), tmp_path)


def test_function_that_may_return_the_end_of_such_a_constant_is_refused(tmp_path):
    text = """static const int all[4] = {1, 2, 3, 4}; const int* End() { return all + 4; }
const int* At(int n) { Count(); return all + n; }"""
    declared = "const int* End(); const int* At(int);"
    mini, op = with_core_file(tmp_path, declared, text, "At(4) == End()")
    assert "End() keeps an address" in refusal(mini, op, tmp_path)


def test_literal_that_both_sides_return_is_refused(tmp_path):
    text = """static const char* const unknown = "unknown";
const char* Unknown() { return unknown; }
const char* Name(int n) { Count(); return n ? "known" : unknown; }"""
    declared = "const char* Unknown(); const char* Name(int);"
    mini, op = with_core_file(tmp_path, declared, text, "Name(0) == Unknown()")
    assert "Unknown() and the copy both use" in refusal(mini, op, tmp_path)
    folder = tmp_path / "unused"
    assert_repaired(*with_core_file(folder, declared, text, "*Name(0) == 'u'"), folder)


def test_refusal_outlasts_the_finding_of_a_changed_body(tmp_path):
    file = "#include <stdlib.h>\nnamespace tensorflow {{ int limit = {}; }} int Five();"
    file += " namespace google::protobuf {{ int Get() {{ return {} + (rand() < 0); }} }}"
    own = "namespace tensorflow { extern int limit; } namespace google::protobuf { int Get(); }"
    own += " int Five() { return 5; }"
    mini, op = built(tmp_path, file.format(1, 1), file.format(5, "Five()"), own, "Get() == limit")
    assert "limit starts with another value" in refusal(mini, op, tmp_path)


def test_thread_local_static_of_protobuf_that_an_own_function_reads(tmp_path):
    text = """static thread_local int level;
namespace google::protobuf { void Set(int n) { level = n; } }"""
    own = "namespace google::protobuf { void Set(int); } int Get();"
    ours = text + "int Get() { return level; }"
    mini, op = built(tmp_path, text, ours, own, "(Set(4), Get() == 4)")
    assert "uses level" in refusal(mini, op, tmp_path)


def test_static_that_clang_and_gcc_name_differently(tmp_path):
    file = """#include <string>
namespace tensorflow {
static std::string& Names() { static auto* names = new std::string; return *names; }
int Add(const char* name) { return (Names() += name).size(); }
static int first = Add("cpu");
}"""
    own = "namespace tensorflow { int Add(const char*); }"
    mini, op = built(tmp_path, file, file, own, 'Add("x") == 4', compiler="clang")
    assert_repaired(mini, op, tmp_path)


def test_finaliser_that_frees_what_a_variable_of_the_core_holds_is_refused(tmp_path):
    text = "int* pool = new int(3); __attribute__((destructor)) static void Stop() { delete pool; }"
    text += " int Get() { Count(); return *pool; }"
    mini, op = with_core_file(tmp_path, "int Get();", text, "Get() == 3")
    assert "uses tensorflow::pool" in refusal(mini, op, tmp_path)


def test_function_that_gives_its_static_to_an_exported_variable_is_replaced(tmp_path):
    file = """namespace tensorflow {
static const int plain[2] = {1, 2};
const int* current;
bool IsPlain() { if (!current) current = plain; return current == plain; }
}"""
    theirs = file + " static bool asked = tensorflow::IsPlain();"
    own = "namespace tensorflow { bool IsPlain(); }"
    assert_repaired(*built(tmp_path, theirs, file, own, "IsPlain()"), tmp_path)


def test_equal_constant_is_tensorflows(tmp_path):
    constant = 'namespace tensorflow { extern const char cpu[] = "cpu"; }'
    theirs = constant + " namespace tensorflow { bool IsCpu(const char* n) { return n == cpu; } }"
    ours = f"{constant} namespace tensorflow {{ int Stay() {{ return 1; }} }}"
    theirs += " namespace tensorflow { int Stay() { return 1; } }"
    own = "namespace tensorflow { extern const char cpu[]; bool IsCpu(const char*); }"
    mini = mini_with(tmp_path / "target", theirs)
    texts = {"op.cc": f"{REGISTRATION}{own} CHECK(go) {{ OpDef m; return IsCpu(cpu); }}"}
    inputs = objects(tmp_path, {**texts, "more.cc": ours}, *COPY)
    op = Toolchain().link_copy(tmp_path / "b/_op.so", inputs, [], "exported", *mini.link_flags)
    assert mini.run("global", op, "go")["go"] == "right"
    assert_repaired(mini, op, tmp_path)


def test_file_of_the_core_that_only_registers_is_not_the_wheels_for_a_map(tmp_path):
    registry = f"namespace tensorflow {{ {COUNT} int Add() {{ Count(); return uses; }} }}"
    registrar = "namespace tensorflow { int Add(); static int first = Add(); }"
    mini = mini_with(tmp_path / "target", registrar + registry)
    own = "namespace tensorflow { int Add(); } CHECK(go) { OpDef m; return Add() == 2; }"
    texts = {"op.cc": REGISTRATION + own, "a/more.cc": registry, "b/more.cc": registrar}
    files = [
        source(tmp_path / n.rpartition("/")[0], t, n.rpartition("/")[2]) for n, t in texts.items()
    ]
    inputs = [compile_mini(Toolchain(), file) for file in (*files, *COPY)]
    flags = (*mini.link_flags, f"-Wl,-Map={tmp_path}/op.map")
    op = Toolchain().link_copy(
        tmp_path / "b/_op.so", inputs, [], "version-script", *flags, keep="go"
    )
    assert mini.run("local", op, "go") == right("go")
    found = refusal(mini, op, tmp_path, "--debug-file", tmp_path / "op.map")
    assert "nothing shows whether that initialiser is the copy's" in found


def test_initialiser_that_tensorflow_has_run_cannot_go_if_live_code_needs_its_work(tmp_path):
    text = "[[gnu::noipa]] int Add() { Count(); return uses; }"
    text += ' [[gnu::visibility("hidden")]] int first = Add();'
    mini, op = with_core_file(tmp_path, "extern int first;", text, "first == 1")
    assert "sets up tensorflow::first, which the wheel's code uses" in refusal(mini, op, tmp_path)
