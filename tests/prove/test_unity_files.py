"""The op's own work at start-up is never retired with the copy's, whatever the file is called."""

import pytest

from tests.prove.test_relinking_cases import REGISTRATION
from tests.prove.test_whose import objects
from tests.support.command import refused
from tests.support.mini import OP, SOURCES, mini_with, right
from tests.support.toolchain import Toolchain

pytestmark = pytest.mark.slow

HEADERS = "".join(
    f"#include <{h}>\n" for h in ("exception", "iostream", "memory", "sys/mman.h", "unistd.h")
)
HIDDEN = '__attribute__((visibility("hidden"))) int Done'
DECLARED = """
namespace tsl { extern int level; }
namespace google::protobuf {
int SetLevel(int);
struct Silencer { Silencer(); };
}
"""
DEFINED = """
namespace tsl { int level; }
namespace google::protobuf {
int SetLevel(int level) { return tsl::level = level; }
Silencer::Silencer() { tsl::level = 7; }
}
"""
# The work, what shows that it was done, and what the refusal names.
WORK = {
    "c-function": ('int done = setenv("MINE", "1", 1)', 'getenv("MINE")', "setenv"),
    "named-like-memcpy": ('int done = memfd_create("m", 0)', "!lseek(3, 0, 0)", "memfd_create"),
    "c-variable": ("int done = opterr = 7", "opterr == 7", "opterr"),
    "std-function": (
        "auto done = std::set_terminate(std::abort)",
        "std::get_terminate() == std::abort",
        "terminate",
    ),
    "std-variable": ("auto done = std::cout.precision(3)", "std::cout.precision() == 3", "cout"),
    "protobuf-function": (
        "int done = google::protobuf::SetLevel(7)",
        "tsl::level == 7",
        "SetLevel",
    ),
    "protobuf-object": ("google::protobuf::Silencer quiet", "tsl::level == 7", "quiet"),
    "processor": (
        "int done = (__builtin_ia32_ldmxcsr(0x9F80), 1)",
        "__builtin_ia32_stmxcsr() & 0x8000",
        "mode of the processor",
    ),
    "core-variable": ("int done = tsl::level = 7", "tsl::level == 7", "tsl::level"),
}


@pytest.fixture(scope="module")
def mini(tmp_path_factory):
    return mini_with(tmp_path_factory.mktemp("target") / "site", DECLARED + DEFINED)


def refusal(mini, folder, kind, file, *flags):
    work, shown, _ = WORK[kind]
    head = HEADERS + DECLARED
    texts = {
        "op.cc": head + REGISTRATION + f"CHECK(go) {{ OpDef m; return {shown}; }}",
        file: f'#include "{SOURCES}/messages.cc"\n{head}static {work};',
        "more.cc": DECLARED + DEFINED,
    }
    inputs, flags = objects(folder, texts, "runtime.cc"), (*mini.link_flags, *flags)
    op = Toolchain().link_copy(folder / "b/_op.so", inputs, [], "version-script", *flags, keep="go")
    assert mini.run("local", op, "go") == right("go")
    return str(refused(mini.wheel(folder, {OP: op}), mini.site, folder / "out"))


@pytest.mark.parametrize("file", ["messages.cc", "unity.cc"])
@pytest.mark.parametrize("kind", WORK)
def test_own_work_in_a_file_with_the_copy_is_refused(mini, kind, file, tmp_path):
    assert WORK[kind][2] in refusal(mini, tmp_path, kind, file)


@pytest.mark.parametrize("kind", ["std-function", "std-variable"])
def test_and_with_a_static_runtime(mini, kind, tmp_path):
    assert WORK[kind][2] in refusal(mini, tmp_path, kind, "messages.cc", "-static-libstdc++")


# Work that shows in no import, or that no reference leads to. `Done` tells whether it was done.
OWN_STATE = {
    "static-of-a-function": "static int& Count() { static int count; return count; }\n"
    "static int first = ++Count(); int Done() { return Count()++; }",
    "through-a-pointer": "static int all[64], *next = all, first = next[3] = 1;\n"
    "int Done() { return (next++)[3]; }",
    "thread-local": "static thread_local int level; static int first = level = 1;\n"
    "int Done() { return level++; }",
    "table-of-hooks": 'static void Set() { setenv("MINE", "1", 1); }\n'
    "static void (*volatile hooks[])() = {Set}; static int first = (hooks[0](), 1);\n"
    'int Done() { return !!getenv("MINE"); }',
    "end-of-an-array": 'static std::string all[2] = {"a", "hello"};\n'
    "std::string* end = all + 2; int Done() { return end[-1].size(); }",
    "virtual-destructor": 'namespace { struct Sink { ~Sink() { write(2, "", 0); } }; }\n'
    "static auto sink = std::make_shared<Sink>(); int Done() { return 1; }",
}


@pytest.mark.parametrize("symbols", ["named", "stripped"])
@pytest.mark.parametrize("kind", OWN_STATE)
def test_own_state_in_a_file_with_the_copy_is_refused(mini, kind, symbols, tmp_path):
    own = f"{HEADERS}namespace tensorflow {{ {OWN_STATE[kind]} }}".replace("int Done", HIDDEN)
    check = f"namespace tensorflow {{ {HIDDEN}(); }}\nCHECK(go) {{ OpDef m; return Done(); }}"
    texts = {"op.cc": REGISTRATION + check, "all.cc": f'#include "{SOURCES}/messages.cc"\n{own}'}
    inputs = objects(tmp_path, texts, "runtime.cc")
    style, flags = ("symbolic", ["-s"]) if symbols == "stripped" else ("version-script", [])
    op = tmp_path / "b/_op.so"
    Toolchain().link_copy(op, inputs, [], style, *mini.link_flags, *flags, keep="go")
    assert mini.run("local", op, "go") == right("go")
    assert "acts on the copy at start-up or exit, and also" in str(
        refused(mini.wheel(tmp_path, {OP: op}), mini.site, tmp_path / "out")
    )
