"""A constant has one address: no pointer to the library's own may meet one to TensorFlow's."""

import pytest

from tests.prove.test_relinking_cases import REGISTRATION
from tests.prove.test_whose import COPY, assert_repaired
from tests.support.command import refused
from tests.support.mini import OP, compile_mini, mini_with, right, source
from tests.support.toolchain import Toolchain

pytestmark = pytest.mark.slow

ARRAY = """
namespace google::protobuf {
extern const int table[16] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16};
int Sum(const int* at, const int* end) { int sum = 0; while (at != end) sum += *at++; return sum; }
}
"""
DECLARED = """
namespace google::protobuf {
__attribute__((visibility("hidden"))) extern const int table[16];
int Sum(const int*, const int*);
}
"""
RANGES = {
    "in-data": ("const int* range[] = {table, table + 16};", "Sum(range[0], range[1]) == 136"),
    "apart": ("const int *first = table, *last = table + 16;", "Sum(first, last) == 136"),
    "in-code": ("", "Sum(table, table + 16) == 136"),
    "bound-past-the-end": (
        '__attribute__((noinline)) void Add(int& sum, int n) { asm("" ::: "memory"); sum += n; }\n'
        "int Walk() { int s = 0;\n#pragma GCC unroll 1\n"
        "for (int i = 0; i < 16; i += 3) Add(s, table[i]); return s; }",
        "Walk() == 51",
    ),
}
FINDS = ARRAY + "namespace google::protobuf { const int* Find(int n) { return table + n; } }"
# `mine` ends where `table` starts.
BEHIND_MINE = """
namespace google::protobuf { const int* Find(int); }
extern const int mine[16] __attribute__((visibility("hidden")));
const int mine[16] = {1, 2, 3};
volatile int three = 3;
const int* volatile held;
[[gnu::noinline]] long Apart(const int* a, const int* b) { asm("" ::: "memory"); return a - b; }
"""
MEETINGS = {
    "start": "Find(three - 3) == table",
    "element": "Find(three) == table + three",
    "in-another-function": "Apart(Find(three), table) == 3",
    "through-memory": "(held = table + three, Find(3) == held)",
}
SENTINEL = """
namespace tensorflow {{
extern const char none[] = "{}";
static int uses;
int Use(const char* name) {{ ++uses; return name == none ? -1 : uses; }}
}}
"""
USES_IT = "namespace tensorflow { extern const char none[]; int Use(const char*); }"


def built(folder, theirs, ours, own, check, *flags, compiler="gcc", style="version-script"):
    mini, tools = mini_with(folder / "target", theirs), Toolchain(compiler=compiler)
    text = f"{REGISTRATION}{own}\nCHECK(go) {{ OpDef message; return {check}; }}"
    files = (source(folder, text, "op.cc"), source(folder, ours, "more.cc"), *COPY)
    inputs = [compile_mini(tools, file) for file in files]
    op = tools.link_copy(
        folder / "b/_op.so", inputs, [], style, *mini.link_flags, *flags, keep="go"
    )
    assert mini.run("local", op, "go") == right("go")
    return mini, op


def refusal(mini, op, folder, *arguments):
    return str(refused(mini.wheel(folder, {OP: op}), mini.site, folder / "out", *arguments))


@pytest.mark.parametrize(
    ("kind", "compiler"),
    [("in-data", "gcc"), ("in-data", "clang"), ("apart", "gcc"), ("in-code", "clang")],
)
def test_end_that_may_be_another_constant_is_refused(kind, compiler, tmp_path):
    own, check = RANGES[kind]
    mini, op = built(tmp_path, ARRAY, ARRAY, DECLARED + own, check, compiler=compiler)
    assert "--emit-relocs" in refusal(mini, op, tmp_path)


@pytest.mark.parametrize("kind", RANGES)
def test_the_linkers_records_send_both_ends_to_tensorflow(kind, tmp_path):
    own, check = RANGES[kind]
    mini, op = built(tmp_path, ARRAY, ARRAY, DECLARED + own, check, "-Wl,--emit-relocs")
    assert_repaired(mini, op, tmp_path)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("kind", MEETINGS)
def test_start_that_meets_a_result_of_the_copy_needs_the_records(kind, compiler, tmp_path):
    case = (FINDS, FINDS, DECLARED + BEHIND_MINE, MEETINGS[kind])
    assert "--emit-relocs" in refusal(*built(tmp_path, *case, compiler=compiler), tmp_path)
    folder = tmp_path / "again"
    assert_repaired(*built(folder, *case, "-Wl,--emit-relocs", compiler=compiler), folder)


def test_bound_of_a_loop_goes_with_its_start(tmp_path):
    own, check = RANGES["bound-past-the-end"]
    assert_repaired(*built(tmp_path, ARRAY, ARRAY, DECLARED + own, check), tmp_path)


@pytest.mark.parametrize("style", ["exported", "version-script"])
def test_constant_goes_with_the_replaced_function_that_uses_it(style, tmp_path):
    text = SENTINEL.format("none")
    assert_repaired(*built(tmp_path, text, text, USES_IT, "Use(none) == -1", style=style), tmp_path)


def test_and_is_refused_if_it_was_changed(tmp_path):
    theirs, ours = SENTINEL.format("none"), SENTINEL.format("mine")
    mini, op = built(tmp_path, theirs, ours, USES_IT, "Use(none) == -1 && *none == 'm'")
    assert "none starts with another value" in refusal(mini, op, tmp_path)


def test_variable_of_a_template_that_only_the_op_instantiates_is_its_own(tmp_path):
    own = "namespace google::protobuf { template <class T> int count = 4; } struct Mine;"
    mini, op = built(tmp_path, ARRAY, ARRAY, own, "++google::protobuf::count<Mine> == 5")
    assert_repaired(mini, op, tmp_path)
