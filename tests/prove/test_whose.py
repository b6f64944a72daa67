"""A body is replaced, and a routine retired, only on evidence that all of it is the copy's."""

import pytest

from tests.prove.test_relinking_cases import REGISTRATION
from tests.support.cache import run
from tests.support.command import fix, refused
from tests.support.mini import OP, compile_mini, mini_tensorflow, mini_with, right, source
from tests.support.ops import link_flags, load_op, message_objects, op_object
from tests.support.tensorflow import assert_passes, run_script, tensorflow
from tests.support.toolchain import Toolchain
from tests.support.wheels import make_wheel, unpack

pytestmark = pytest.mark.slow

GCC = Toolchain()
COPY = ("runtime.cc", "messages.cc")
REGISTRY = """
namespace tsl {
static int count;
bool RegisterFileSystem(const char*) { return ++count; }
int FileSystems() { return count; }
}
"""
OWN_REGISTRATION = """
namespace tsl { bool RegisterFileSystem(const char*); }
static bool registered = tsl::RegisterFileSystem("own");
"""
COUNTS = "namespace tsl { int FileSystems(); }\nCHECK(go) { return tsl::FileSystems() == 1; }"


def objects(folder, texts, *others):
    files = (*(source(folder, text, name) for name, text in texts.items()), *others)
    return [compile_mini(GCC, file) for file in files]


def assert_repaired(mini, op, folder, *arguments):
    fixed, _ = fix(mini.wheel(folder, {OP: op}), mini.site, folder / "out", *arguments)
    site = mini.install(fixed, folder / "site")
    for mode in ("local", "global"):
        assert mini.run(mode, site / OP, "go") == right("go"), mode


@pytest.mark.parametrize("copy", [(), COPY], ids=["alone", "beside-a-copy"])
@pytest.mark.parametrize("style", ["exported", "version-script"])
@pytest.mark.parametrize(
    "body", ["return name[0] == 'm';", "static int calls; return ++calls && name[0] == 'm';"]
)
def test_changed_version_of_tensorflows_function(body, style, copy, tmp_path):
    mini = mini_tensorflow()
    texts = {
        "op.cc": REGISTRATION + 'CHECK(go) { OpDef message; return IsRegistered("mine"); }',
        "helper.cc": f"namespace tensorflow {{ bool IsRegistered(const char* name) {{ {body} }} }}",
    }
    inputs = objects(tmp_path, texts, *copy)
    op = GCC.link_copy(tmp_path / "b/_op.so", inputs, [], style, *mini.link_flags, keep="go")
    assert_repaired(mini, op, tmp_path)


def test_embedded_file_of_the_core_with_its_statics_is_replaced(tmp_path):
    mini = mini_with(tmp_path / "target", REGISTRY)
    text = (
        REGISTRATION
        + """
namespace tsl { bool RegisterFileSystem(const char*); }
extern "C" void* dlopen(const char*, int);
extern "C" void* dlsym(void*, const char*);
CHECK(go) {
  void* framework = dlopen("libtensorflow_framework.so.2", 1);
  auto theirs = (int (*)())dlsym(framework, "_ZN3tsl11FileSystemsEv");
  return tsl::RegisterFileSystem("own") && theirs() == 1;
}
"""
    )
    inputs = objects(tmp_path, {"op.cc": text, "more.cc": REGISTRY})
    op = GCC.link(tmp_path / "b/_op.so", *inputs, *mini.link_flags)
    assert mini.run("local", op, "go") != right("go")
    assert_repaired(mini, op, tmp_path)


def test_unity_file_that_also_calls_an_import(tmp_path):
    mini = mini_with(tmp_path / "target", REGISTRY)
    texts = {"op.cc": REGISTRATION + COUNTS, "all.cxx": '#include "messages.cc"' + OWN_REGISTRATION}
    inputs = objects(tmp_path, texts, "runtime.cc")
    op = GCC.link_copy(
        tmp_path / "b/_op.so", inputs, [], "version-script", *mini.link_flags, keep="go"
    )
    refusal = refused(mini.wheel(tmp_path, {OP: op}), mini.site, tmp_path / "out")[0]
    assert "and also calls tsl::RegisterFileSystem" in refusal["message"]


def test_map_in_which_one_object_file_holds_several_units(tmp_path):
    mini = mini_with(tmp_path / "target", REGISTRY)
    own = (
        OWN_REGISTRATION + "static const void* seen = (void*)(long)_OpDef_default_instance_.Pool();"
    )
    op_object, *joined = objects(tmp_path, {"op.cc": REGISTRATION + COUNTS, "own.cc": own}, *COPY)
    run("ld", "-r", "-o", tmp_path / "part.o", *joined[::-1])
    link = (*mini.link_flags, f"-Wl,-Map={tmp_path}/op.map,--no-demangle")
    inputs = [op_object, tmp_path / "part.o"]
    op = GCC.link_copy(tmp_path / "b/_op.so", inputs, [], "version-script", *link, keep="go")
    assert_repaired(mini, op, tmp_path, "--debug-file", tmp_path / "op.map")


@pytest.mark.parametrize("style", ["exported", "version-script"])
def test_own_loop_and_changed_helper_on_real_tensorflow(style, tmp_path):
    env = tensorflow("2.15.1")
    own = [op_object(env, GCC, name) for name in ("message_op.cc", "own_code.cc")]
    copy = message_objects(env, GCC)
    op = GCC.link_copy(tmp_path / "b/_op.so", own, copy, style, *link_flags(env), keep="own_*")
    script = """
import ctypes
library = ctypes.CDLL(PATH)
assert library.own_total(3, 2) == 2
assert library.own_size() == 77
assert op.describe(of="AddV2").numpy() == b"copied AddV2 3 one-pool one-default"
"""
    before = load_op(op.parent, op.name) + script.replace("PATH", repr(str(op)))
    assert not run_script(env, before, "local").passed
    site = unpack(fix(make_wheel(tmp_path, {OP: op}), env, tmp_path / "out")[0], tmp_path / "site")
    assert_passes(env, load_op(site, OP) + script.replace("PATH", repr(str(site / OP))))


def test_export_in_protobufs_namespace_that_only_others_call(tmp_path):
    """protoc writes such a specialisation for each message."""
    text = """
namespace google::protobuf { template <class T> const void* Default(); }
template <> const void* google::protobuf::Default<int>() { return &_OpDef_default_instance_; }
"""
    mini = mini_tensorflow()
    inputs = objects(tmp_path, {"op.cc": REGISTRATION + text}, *COPY)
    op = GCC.link_copy(tmp_path / "b/_op.so", inputs, [], "symbolic", *mini.link_flags)
    site = mini.install(
        fix(mini.wheel(tmp_path, {OP: op}), mini.site, tmp_path / "out")[0], tmp_path / "site"
    )
    text = """
namespace google::protobuf { template <class T> const void* Default(); }
CHECK(go) { return Default<int>() == LookInside().default_instance; }
"""
    addon = GCC.link(
        tmp_path / "addon.so", *objects(tmp_path, {"addon.cc": text}), site / OP, *mini.link_flags
    )
    assert mini.run("local", addon, "go") == right("go")


LIMITS = """
namespace tensorflow {
extern const int kLimits[2] = {%d, 2};
int Limit(int row) { return kLimits[row]; }
int Ticket() { static int last; return %d + ++last; }
}
"""


def test_changed_constant(tmp_path):
    mini = mini_with(tmp_path / "target", LIMITS % (1, 0))
    check = "namespace tensorflow { int Limit(int); }\nCHECK(go) { OpDef m; return Limit(0) == 9; }"
    changed = (LIMITS % (9, 0)).replace("int Ticket", "// int Ticket")
    inputs = objects(tmp_path, {"op.cc": REGISTRATION + check, "limits.cc": changed}, *COPY)
    assert_repaired(mini, GCC.link(tmp_path / "b/_op.so", *inputs, *mini.link_flags), tmp_path)


def test_function_with_tensorflows_static_in_another_file(tmp_path):
    mini = mini_with(tmp_path / "target", LIMITS % (1, 0))
    check = "namespace tensorflow { int Ticket(); }\nCHECK(go) { return Ticket() == 101; }"
    inputs = objects(tmp_path, {"op.cc": REGISTRATION + check, "tickets.cc": LIMITS % (1, 100)})
    op = GCC.link(tmp_path / "b/_op.so", *inputs, *mini.link_flags)
    refusal = refused(mini.wheel(tmp_path, {OP: op}), mini.site, tmp_path / "out")[0]
    assert "Ticket() keeps state" in refusal["message"]


SETS_A_VARIABLE = '#include <stdlib.h>\nstatic int done = setenv("MINE", "1", 1);\n'
READS_IT = "#include <stdlib.h>\n" + REGISTRATION + 'CHECK(go) { OpDef m; return getenv("MINE"); }'


def linked_with_a_map(folder, inputs, tools=GCC, *flags):
    flags = (*mini_tensorflow().link_flags, *flags, f"-Wl,-Map={folder}/op.map")
    op = tools.link_copy(folder / "b/_op.so", inputs, [], "version-script", *flags, keep="go")
    assert mini_tensorflow().run("local", op, "go") == right("go")
    return op, "--debug-file", folder / "op.map"


def refusal_of(folder, op, *arguments):
    mini = mini_tensorflow()
    return str(refused(mini.wheel(folder, {OP: op}), mini.site, folder / "out", *arguments))


@pytest.mark.parametrize("with_map", [False, True])
def test_the_ops_static_is_not_the_copys_for_its_namespace_and_file_name(with_map, tmp_path):
    text = "#include <stdlib.h>\nnamespace google::protobuf {"
    text += ' static volatile int mine = setenv("MINE", "1", 1); }'
    inputs = objects(tmp_path, {"op.cc": READS_IT, "runtime.cc": text}, *COPY)
    op, *arguments = linked_with_a_map(tmp_path, inputs)
    assert "google::protobuf::mine" in refusal_of(tmp_path, op, *arguments * with_map)


@pytest.mark.parametrize("linker", ["bfd", "gold"])
def test_a_file_that_the_map_places_only_in_part_is_one_file(linker, tmp_path):
    """The map has one name for two members, and cannot say whose the copy's finaliser is."""
    inputs = objects(tmp_path, {"op.cc": READS_IT, "runtime.cc": SETS_A_VARIABLE}, *COPY)
    run("ar", "qcs", tmp_path / "all.a", *inputs[2:], *inputs[:2])
    whole = ["-Wl,--whole-archive", tmp_path / "all.a", "-Wl,--no-whole-archive"]
    op, *arguments = linked_with_a_map(tmp_path, whole, Toolchain(linker=linker))
    assert_repaired(mini_tensorflow(), op, tmp_path, *arguments)


@pytest.mark.parametrize(
    ("theirs", "ours", "check", "reason"),
    [
        ("int limit = 1;", "int limit = 5;", "limit == 5", "limit starts with another value"),
        ("int limit = 1;", "int limit;", "limit == 0", "limit starts with another value"),
        ('int limit = std::stoi("1");', "int limit;", "limit == 0", "limit starts as zeros"),
        ("int limit;", "int limit = 5;", "limit == 5", "limit starts with another value"),
        ('char const* limit = "cpu";', 'char const* limit = "npu";', "*limit == 'n'", "compared"),
        ("__thread int limit = 1;", "__thread int limit = 5;", "limit == 5", "compared"),
        ('std::string limit = "cpu";', 'std::string limit = "npu";', 'limit == "npu"', "a value"),
    ],
)
def test_changed_variable(theirs, ours, check, reason, tmp_path):
    inside = "#include <string>\nnamespace tensorflow {{ {} }}\n".format
    mini = mini_with(tmp_path / "target", inside(theirs))
    text = (
        inside(f"extern {ours.partition('limit')[0]} limit;") + f"CHECK(go) {{ return {check}; }}"
    )
    inputs = objects(tmp_path, {"op.cc": REGISTRATION + text, "own.cc": inside(ours)}, *COPY)
    op = tmp_path / "b/_op.so"
    GCC.link_copy(op, inputs, [], "version-script", *mini.link_flags, keep="go")
    assert mini.run("local", op, "go") == right("go")
    assert reason in str(refused(mini.wheel(tmp_path, {OP: op}), mini.site, tmp_path / "out"))


HOOKED = """
namespace google::protobuf {
__attribute__((weak)) int Hook() { return 1; }
int Run() { return Hook() + internal::allocations; }
}
"""
OVERRIDES = {
    "exported": "namespace google::protobuf { int Hook() { return 5; } }",
    "own-function": "int Five(); namespace google::protobuf { int Hook() { return Five(); } }",
    "own-static": "static int n = 4; namespace google::protobuf { int Hook() { return ++n; } }",
}


def hooked(folder, style, own, check):
    mini = mini_with(folder / "target", HOOKED)
    declared = "namespace google::protobuf { int Run(); }\nint Five() { return 5; }\n"
    text = REGISTRATION + declared + f"CHECK(go) {{ OpDef message; return {check}; }}"
    inputs = objects(folder, {"op.cc": text, "own.cc": own, "more.cc": HOOKED}, *COPY)
    op = GCC.link_copy(folder / "b/_op.so", inputs, [], style, *mini.link_flags, keep="go")
    return mini, op


@pytest.mark.parametrize("kind", OVERRIDES)
def test_override_of_a_weak_function_that_the_copy_calls(kind, tmp_path):
    style = "exported" if kind == "exported" else "version-script"
    mini, op = hooked(tmp_path, style, OVERRIDES[kind], "Run() >= 5")
    assert mini.run("local", op, "go") == right("go")
    refusal = refused(mini.wheel(tmp_path, {OP: op}), mini.site, tmp_path / "out")
    assert "calls the wheel's own google::protobuf::Hook()" in str(refusal)


@pytest.mark.parametrize("style", ["exported", "version-script"])
def test_weak_function_that_nothing_overrides(style, tmp_path):
    assert_repaired(*hooked(tmp_path, style, "", "Run() >= 1"), tmp_path)


def test_own_version_of_tensorflows_inline_function_stays(tmp_path):
    theirs = "namespace tensorflow { inline int Limit() { return 1; } auto* limit = Limit; }"
    mini = mini_with(tmp_path / "target", theirs)
    texts = {
        "op.cc": REGISTRATION + "namespace tensorflow { int Limit(); }\n"
        "CHECK(go) { OpDef message; return Limit() == 5; }",
        "own.cc": "namespace tensorflow { int Limit() { return 5; } }",
    }
    inputs = objects(tmp_path, texts, *COPY)
    op = GCC.link_copy(tmp_path / "b/_op.so", inputs, [], "exported", *mini.link_flags)
    assert_repaired(mini, op, tmp_path)


FEATURE = """
namespace tensorflow {
struct Feature { [[gnu::noipa]] void Clear(); %s int value = 5; };
void Feature::Clear() { value = %d; }
}
"""
MESSAGE = FEATURE % ("", 0) + "namespace tensorflow { Feature _Feature_default_instance_; }"


@pytest.mark.parametrize("style", ["exported", "version-script"])
def test_own_class_with_the_name_of_a_message(style, tmp_path):
    mini = mini_with(tmp_path / "target", MESSAGE)
    check = "CHECK(go) { OpDef m; Feature own; own.Clear(); return own.value == 7; }"
    inputs = objects(tmp_path, {"op.cc": REGISTRATION + FEATURE % ("", 7) + check}, *COPY)
    op = GCC.link_copy(tmp_path / "b/_op.so", inputs, [], style, *mini.link_flags, keep="go")
    assert mini.run("local", op, "go") == right("go")
    assert_repaired(mini, op, tmp_path)


def test_own_class_with_other_virtual_functions_is_told_to_be_renamed(tmp_path):
    kind = "namespace tensorflow {{ struct Device {{ virtual ~Device(); {} }};"
    kind += " Device::~Device() {{}} }}"
    mini = mini_with(tmp_path / "target", kind.format(""))
    own = kind.format("virtual int Own() { return 1; }") + "CHECK(go) { OpDef m; return true; }"
    inputs = objects(tmp_path, {"op.cc": REGISTRATION + own}, *COPY)
    op = GCC.link_copy(tmp_path / "b/_op.so", inputs, [], "exported", *mini.link_flags)
    said = str(refused(mini.wheel(tmp_path, {OP: op}), mini.site, tmp_path / "out"))
    assert "its class tensorflow::Device differs from TensorFlow's class of that name" in said
    assert "rename that class if it is the wheel's own" in said


@pytest.mark.parametrize("style", ["exported", "version-script"])
@pytest.mark.parametrize(
    "value",
    [
        "static int Mine() { return 2; } int (*factory)() = Mine;",
        "int Mine() { return 2; } int (*factory)() = Mine;",
        "int (*factory)() = [] { return 2; };",
        'extern "C" int TF_Version(); int (*factory)() = TF_Version;',
    ],
    ids=["static", "external", "lambda", "import"],
)
def test_own_value_for_a_weak_variable_that_the_copy_calls_through(value, style, tmp_path):
    within = "namespace google::protobuf {{ {} }}".format
    default = "static int Plain() { return 1; } [[gnu::weak]] int (*factory)() = Plain;"
    copy = within(default + " int Make() { return factory(); }")
    mini = mini_with(tmp_path / "target", copy)
    own = within(value)

    def build(folder, text, made):
        text += within("int Make();") + f"CHECK(go) {{ OpDef m; return Make() == {made}; }}"
        inputs = objects(folder, {"op.cc": REGISTRATION + text, "more.cc": copy}, *COPY)
        op = GCC.link_copy(folder / "b/_op.so", inputs, [], style, *mini.link_flags, keep="go")
        assert mini.run("local", op, "go") == right("go")
        return op

    said = refused(mini.wheel(tmp_path, {OP: build(tmp_path, own, 2)}), mini.site, tmp_path / "no")
    assert "the copy uses the wheel's own google::protobuf::factory" in str(said)
    assert_repaired(mini, build(tmp_path / "again", "", 1), tmp_path / "again")


@pytest.mark.parametrize("theirs", [MESSAGE, FEATURE % ("", 0)], ids=["message", "core"])
def test_own_type_with_the_name_of_tensorflows_keeps_its_bases(theirs, tmp_path):
    theirs += REGISTRY + "const void* type = &typeid(Feature);"
    mini = mini_with(tmp_path / "target", "#include <typeinfo>\n" + theirs)
    own = "struct Base {}; namespace tensorflow { struct Feature : Base {}; }"
    own += " CHECK(go) { OpDef m; try { throw Feature(); } catch (Base&) { return true; } }"
    inputs = objects(tmp_path, {"op.cc": REGISTRATION + own, "more.cc": REGISTRY}, *COPY)
    link = ("version-script", *mini.link_flags)
    op = GCC.link_copy(tmp_path / "b/_op.so", inputs, [], *link, keep="go")
    assert mini.run("local", op, "go") == right("go")
    assert_repaired(mini, op, tmp_path)


@pytest.mark.parametrize("style", ["exported", "version-script"])
def test_own_enum_with_the_name_of_a_generated_one(style, tmp_path):
    valid = "namespace tensorflow { [[gnu::noipa]] bool Kind_IsValid(int n) { return n == %d; } }"
    mini = mini_with(tmp_path / "target", valid % 1)
    own = valid % 50 + "CHECK(go) { OpDef m; return Kind_IsValid(50); }"
    inputs = objects(tmp_path, {"op.cc": REGISTRATION + own}, *COPY)
    op = GCC.link_copy(tmp_path / "b/_op.so", inputs, [], style, *mini.link_flags, keep="go")
    assert mini.run("local", op, "go") == right("go")
    assert_repaired(mini, op, tmp_path)
