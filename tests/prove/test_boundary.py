"""What a header defines has one address in the input. A replaced file must not give it two."""

import pytest

from tests.prove.test_constants import refusal
from tests.prove.test_core_files import COUNT
from tests.prove.test_relinking_cases import REGISTRATION
from tests.prove.test_whose import COPY, assert_repaired
from tests.support.mini import compile_mini, mini_with, right, source
from tests.support.toolchain import Toolchain

pytestmark = pytest.mark.slow

TAG = "template <class T> struct Tag { static constexpr char id = 0; };"
TAG += " template <class T> const void* Id() { return &Tag<T>::id; }"
KEYED = "static const void* volatile key; void Put() { Count(); key = %s; }"
KEYED += " bool Has(const void* asked) { Count(); return key == asked; }"
DECLARED = "void Put(); bool Has(const void*);"
# Of a header and a file of the core: the header, the file, and the op's check.
SPLIT = {
    "tag-that-is-compared": (
        TAG + " bool Is(const void*);",
        "bool Is(const void* id) { Count(); return id == Id<int>(); }",
        "Is(Id<int>())",
    ),
    "tag-as-a-key": (TAG + DECLARED, KEYED % "Id<int>()", "(Put(), Has(Id<int>()))"),
    "tag-of-abseil": (
        f"}} namespace absl {{ {TAG} }} namespace tensorflow {{ {DECLARED}",
        KEYED % "absl::Id<int>()",
        "(Put(), Has(absl::Id<int>()))",
    ),
    "function-as-a-key": (
        "template <class T> void Destroy(void* p) { delete (T*)p; }" + DECLARED,
        KEYED % "(void*)Destroy<int>",
        "(Put(), Has((void*)Destroy<int>))",
    ),
    "constant": (
        'inline constexpr char none[] = "none"; const char* Find();',
        "const char* Find() { Count(); return none; }",
        "Find() == none",
    ),
    "hidden-variable": (
        '__attribute__((visibility("hidden"))) inline int& Level() { static int n; return n; }'
        " void Raise();",
        "void Raise() { Count(); ++Level(); }",
        "(Raise(), Level() == 1)",
    ),
    "hidden-thread-local": (
        '__attribute__((visibility("hidden"))) inline thread_local int level; void Raise();',
        "void Raise() { Count(); ++level; }",
        "(Raise(), level == 1)",
    ),
}
# Both sides use the same, and cannot tell that there are two.
HARMLESS = {
    "table": (
        "inline constexpr int steps[4] = {3, 5, 8, 13}; int Step(int);"
        " inline volatile int two = 2;",
        "int Step(int n) { Count(); return steps[n & 3]; }",
        "Step(two) == steps[two & 3]",
    ),
    "call": (
        "__attribute__((noinline)) inline int Twice(int n) { return 2 * n; } int Four();",
        "int Four() { Count(); return Twice(2); }",
        "Four() == Twice(2)",
    ),
    "callable": (
        "} \n#include <functional>\n#include <map>\n namespace tensorflow {"
        " struct One { int operator()() { return 1; } }; std::function<int()> Make();",
        "std::function<int()> Make() { Count(); std::map<int, int>()[1]; return One(); }",
        "Make()() == std::function<int()>(One())() + std::map<int, int>()[1]",
    ),
    "equal-literals": (
        'const char* Name(); [[gnu::noinline]] inline const char* Mine() { return "x"; }',
        'const char* Name() { Count(); return "x"; }',
        "*Name() == *Mine()",
    ),
    "variable-of-code-that-cannot-run": (
        '__attribute__((visibility("hidden"))) inline int& Level() { static int n; return n; }'
        " [[gnu::used]] inline int Peek() { return Level(); } int Raise();",
        "int Raise() { Count(); return ++Level(); }",
        "Raise() > 0",
    ),
    "tag-of-the-copy-alone": (
        TAG + " bool Is(const void*);",
        "bool Is(const void* id) { Count(); return id == Id<int>(); }",
        "!Is(Id<long>())",
    ),
}


def built(
    folder, header, text, check, *flags, style="version-script", link=(), before="", library=""
):
    header = f"{before}\nnamespace tensorflow {{ {header} }}\n"
    file = f"{header}namespace tensorflow {{ {COUNT} {text} }}"
    hidden = f"#pragma GCC visibility push(hidden)\n{library}\n#pragma GCC visibility pop\n"
    mini, tools = mini_with(folder / "target", hidden + file), Toolchain()
    own = f"{REGISTRATION}{header}CHECK(go) {{ OpDef message; return {check}; }}"
    files = (source(folder, own, "op.cc"), source(folder, file, "more.cc"))
    files += (source(folder, library, "library.cc"),) if library else ()
    inputs = [compile_mini(tools, each, *flags) for each in files]
    inputs += (compile_mini(tools, each) for each in COPY)
    link = (*mini.link_flags, *link)
    op = tools.link_copy(folder / "b/_op.so", inputs, [], style, *link, keep="go")
    assert mini.run("local", op, "go") == right("go")
    return mini, op


@pytest.mark.parametrize(("level", "style"), [("-O0", "exported"), ("-O2", "version-script")])
@pytest.mark.parametrize("kind", SPLIT)
def test_what_would_get_two_addresses_is_refused(kind, level, style, tmp_path):
    mini, op = built(tmp_path, *SPLIT[kind], level, style=style)
    assert "and the copy both use" in refusal(mini, op, tmp_path)


def test_so_is_an_inline_function_that_has_lost_its_name(tmp_path):
    case = (*SPLIT["function-as-a-key"], "-fvisibility-inlines-hidden")
    header = case[0].replace("void Destroy", '__attribute__((visibility("hidden"))) void Destroy')
    mini, op = built(tmp_path, header, *case[1:], style="exported", link=["-s"])
    assert "stripped" in refusal(mini, op, tmp_path)


def test_so_is_a_function_by_which_the_runtime_tells_a_type(tmp_path):
    case = ("std::any Make();", "std::any Make() { Count(); return 1; }")
    check = "[] { auto made = Make(); return std::any_cast<int>(&made) != nullptr; }()"
    mini, op = built(tmp_path, *case, check, "-fno-rtti", before="#include <any>")
    assert "_S_manage" in refusal(mini, op, tmp_path)


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("kind", HARMLESS)
def test_what_is_only_read_or_called_may_be_there_twice(kind, level, tmp_path):
    assert_repaired(*built(tmp_path, *HARMLESS[kind], level), tmp_path)


@pytest.mark.parametrize("is_called", [True, False])
def test_library_that_the_copy_calls_counts_only_if_the_op_calls_it_too(is_called, tmp_path):
    library = 'extern "C" { int level; [[gnu::noinline]] int get_level() { return level; }'
    library += " [[gnu::noinline]] int set_level(int n) { return level = n; } }"
    before = 'extern "C" { int get_level(); int set_level(int); }'
    before += "\n#ifdef CHECK\nstatic int set = set_level(1);\n#endif" * is_called
    text = "int Level() { Count(); return get_level(); }"
    check = f"Level() == {is_called:d}"
    mini, op = built(
        tmp_path, "int Level();", text, check, style="exported", before=before, library=library
    )
    if is_called:
        assert "both use level" in refusal(mini, op, tmp_path)
    else:
        assert_repaired(mini, op, tmp_path)
