"""What cannot be shown to be safe is refused, with the reference named, and nothing is written."""

import pytest

from tests.support.cache import run
from tests.support.command import codes, findings, fix, refused, report
from tests.support.mini import (
    CHECKS,
    OP,
    compile_mini,
    embedding_op,
    mini_tensorflow,
    right,
    simple_op,
    source,
)
from tests.support.toolchain import Toolchain

pytestmark = pytest.mark.slow

GCC = Toolchain()
USES_MESSAGE = "CHECK(go) { OpDef own; return own.name == LookInside().empty_string; }\n"
OWN_PROTO = """
static int count;
internal::DescriptorTable descriptor_table_own_2eproto = {false, "own.proto", &count};
static bool added = (internal::AddDescriptors(&descriptor_table_own_2eproto), true);
"""


def refusal(tmp_path, files, *arguments, mini=None):
    mini = mini or mini_tensorflow()
    errors = refused(mini.wheel(tmp_path, files), mini.site, tmp_path / "out", *arguments)
    assert (errors[0]["repair"] is None and errors[0]["at_source"]) or len(errors) > 1
    return " | ".join(
        f"{e['code']}: {e['message']} {e['evidence']} {e['at_source']}" for e in errors
    )


def op_from(tmp_path, text, style="version-script", tools=GCC, name="_op.so", **options):
    own = [source(tmp_path / name / "src", text)]
    return embedding_op(tmp_path / name / "build" / name, tools, style, own, **options)


def assembly(*lines):
    return "asm(" + " ".join(f'"{line}\\n"' for line in lines) + ");\n"


@pytest.mark.parametrize("style", ["version-script", "symbolic"])
def test_stripped_library_needs_its_debug_file(style, tmp_path):
    mini = mini_tensorflow()
    op = embedding_op(tmp_path / "build/_op.so", GCC, style, link=["-Wl,--build-id"])
    other = embedding_op(tmp_path / "other/_op.so", GCC, "hidden", link=["-Wl,--build-id"])
    run("objcopy", "--only-keep-debug", op, tmp_path / "op.debug")
    run("strip", op)
    for arguments in ([], ["--debug-file", other]):
        assert "no symbol table" in refusal(tmp_path, {OP: op}, *arguments)

    arguments = ("--debug-file", other, "--debug-file", tmp_path / "op.debug")
    fixed, _ = fix(mini.wheel(tmp_path, {OP: op}), mini.site, tmp_path / "out", *arguments)
    assert mini.run("local", mini.install(fixed, tmp_path / "site") / OP, *CHECKS) == right(*CHECKS)
    report("check", fixed, "--tensorflow", mini.site, "--strict")


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_stripped_library_that_symbol_edits_repair_is_not_refused(arch, level, tmp_path):
    mini = mini_tensorflow(arch)
    tools = Toolchain(arch, flags=(level,))
    op = embedding_op(tmp_path / "build/_op.so", tools, "exported", runtime=False)
    run(f"{arch}-linux-gnu-strip", op)
    fixed, _ = fix(mini.wheel(tmp_path, {OP: op}), mini.site, tmp_path / "out")
    assert mini.run("local", mini.install(fixed, tmp_path / "site") / OP, *CHECKS) == right(*CHECKS)


def test_stripped_library_whose_initialiser_may_be_its_own(tmp_path):
    """The runtime's `Start` only counts in a variable of the copy, as any file's could."""
    op = embedding_op(tmp_path / "build/_op.so", GCC, "exported")
    run("strip", op)
    assert "whether that initialiser is the copy's or the wheel's" in refusal(tmp_path, {OP: op})


def test_stripped_hidden_runtime_that_works_on_tensorflows_messages(tmp_path):
    """A full runtime would show messages of its own by their descriptors, and it has none."""
    own, copy = compile_mini(GCC, source(tmp_path, USES_MESSAGE)), compile_mini(GCC, "runtime.cc")
    link = (*mini_tensorflow().link_flags, "-s")
    op = GCC.link_copy(tmp_path / "b/_op.so", [own], [copy], "version-script", *link, keep="go")
    assert "it has no symbol table" in refusal(tmp_path, {OP: op})


def test_state_that_tensorflow_does_not_export(tmp_path):
    text = """
namespace google::protobuf::internal { long newer_counter; }
CHECK(count) { return ++internal::newer_counter; }
"""
    message = refusal(tmp_path, {OP: op_from(tmp_path, USES_MESSAGE + text)})
    assert "count uses google::protobuf::internal::newer_counter" in message


def test_function_of_the_copy_inlined_with_its_static_state(tmp_path):
    text = '#include "runtime.cc"\nCHECK(count) { return internal::NextId(); }\n'
    flags = ["-fvisibility=hidden"]
    op = op_from(tmp_path, USES_MESSAGE + text, "hidden", runtime=False, flags=flags)
    assert "count uses google::protobuf::internal::NextId()::last" in refusal(tmp_path, {OP: op})


def test_initialiser_that_serves_the_copy_and_the_op(tmp_path):
    text = '#include "messages.cc"\nstatic OpDefBuilder registration("Both");\n' + USES_MESSAGE
    own = [compile_mini(GCC, source(tmp_path, text))]
    op = GCC.link_copy(tmp_path / "b/_op.so", own, [], "symbolic", *mini_tensorflow().link_flags)
    assert "acts on the copy at start-up or exit, and also registers an op" in refusal(
        tmp_path, {OP: op}
    )


def test_link_time_optimisation(tmp_path):
    op = embedding_op(tmp_path / "b/_op.so", Toolchain(flags=("-O2", "-flto")), "symbolic")
    assert "link-time optimised" in refusal(tmp_path, {OP: op})


ALLOCATIONS = "_ZN6google8protobuf8internal11allocationsE"
NEXT_ID = "_ZN6google8protobuf8internal6NextIdEv"


def function(name, *body):
    lines = (".text", f".globl {name}", f".type {name}, %function", f"{name}:")
    return assembly(*lines, *body, f".size {name}, .-{name}")


@pytest.mark.parametrize(
    ("arch", "body", "words"),
    [
        ("x86_64", [f"pushq {ALLOCATIONS}(%rip)", "pop %rax", "ret"], "cannot be rewritten"),
        ("x86_64", [f"jmp {NEXT_ID}+2"], "past its start"),
        ("x86_64", ["ret", ".byte 0x06, 0x07"], "no known instruction"),
        ("aarch64", [f"cbz x0, {NEXT_ID}", "ret"], "cannot be rewritten"),
        (
            "aarch64",
            [
                f"adrp x1, {ALLOCATIONS}",
                f"add x1, x1, :lo12:{ALLOCATIONS}",
                "ldr x0, [x1, -8]",
                "ret",
            ],
            "-fno-section-anchors",
        ),
    ],
)
def test_reference_that_cannot_be_rewritten(arch, body, words, tmp_path):
    op = op_from(tmp_path, USES_MESSAGE + function("by_hand", *body), tools=Toolchain(arch))
    assert words in refusal(tmp_path, {OP: op}, mini=mini_tensorflow(arch))


def test_literal_load_is_redirected(tmp_path):
    mini = mini_tensorflow("aarch64")
    text = function("peek", f"ldr x0, {ALLOCATIONS}", "ret") + 'extern "C" long peek();\n'
    text += "CHECK(literal) { *LookInside().allocations = 6; return peek() == 6; }"
    op = op_from(tmp_path, USES_MESSAGE + text, tools=Toolchain("aarch64"))
    assert mini.run("local", op, "literal") != right("literal")
    site = mini.install(
        fix(mini.wheel(tmp_path, {OP: op}), mini.site, tmp_path / "out")[0], tmp_path / "site"
    )
    assert mini.run("local", site / OP, "literal") == right("literal")


def short_jump_op(tmp_path, *callee):
    text = function("onward", "jmp 1f") + function(NEXT_ID, "1:", *callee)
    text += 'extern "C" int onward();\nlong google::protobuf::internal::allocations;\n'
    text += "CHECK(jump) { int id = onward(); return LookInside().next_id() == id + 1; }"
    return op_from(tmp_path, USES_MESSAGE + text, runtime=False)


def test_short_jump_to_a_function_shorter_than_a_jump(tmp_path):
    op = short_jump_op(tmp_path, "xor %eax, %eax", "ret")
    assert "short jump" in refusal(tmp_path, {OP: op})


def test_short_jump_to_a_longer_function_is_redirected(tmp_path):
    mini, op = mini_tensorflow(), short_jump_op(tmp_path, "mov $77, %eax", "ret")
    assert mini.run("local", op, "jump") != right("jump")
    fixed, _ = fix(mini.wheel(tmp_path, {OP: op}), mini.site, tmp_path / "out")
    assert mini.run("local", mini.install(fixed, tmp_path / "site") / OP, "jump") == right("jump")


@pytest.mark.parametrize(
    ("layout", "code", "words"),
    [
        (["own_array", ALLOCATIONS], ["own_array", "own_array+32"], "the end of own_array"),
        ([ALLOCATIONS, "own_array"], ["own_array-4"], "may mean"),
    ],
)
def test_address_that_could_mean_two_objects(layout, code, words, tmp_path):
    sizes = {"own_array": 32, ALLOCATIONS: 8}
    data = [
        f".globl {name}; .hidden {name}; .type {name}, %object; .size {name}, {sizes[name]};"
        f" {name}: .zero {sizes[name]}"
        for name in layout
    ]
    text = assembly(".data", *data) + function(
        "loop", *(f"lea {a}(%rip), %rax" for a in code), "ret"
    )
    assert words in refusal(tmp_path, {OP: op_from(tmp_path, USES_MESSAGE + text, runtime=False)})


def test_two_thread_local_variables_from_one_base(tmp_path):
    text = "static __thread long own;\nCHECK(both) { return ++own + internal::thread_cache_++; }"
    op = op_from(tmp_path, USES_MESSAGE + text, "hidden", Toolchain(compiler="clang"))
    assert "from one base" in refusal(tmp_path, {OP: op})


@pytest.mark.parametrize("style", ["exported", "version-script"])
def test_siblings_that_register_the_same_proto(style, tmp_path):
    files = {
        f"demo/{name}": op_from(tmp_path, USES_MESSAGE + OWN_PROTO, style, name=name)
        for name in ("_a.so", "_b.so")
    }
    assert "_a.so and _b.so both register own.proto" in refusal(tmp_path, files)


def test_one_library_may_register_its_own_proto_in_the_shared_pool(tmp_path):
    mini = mini_tensorflow()
    text = USES_MESSAGE + OWN_PROTO + "CHECK(once) { return count == 1; }"
    wheel = mini.wheel(tmp_path, {OP: op_from(tmp_path, text)})
    site = mini.install(fix(wheel, mini.site, tmp_path / "out")[0], tmp_path / "site")
    assert mini.run("local", site / OP, "go", "once") == right("go", "once")


def test_hidden_runtime_that_cannot_be_relinked_is_left_with_a_warning(tmp_path):
    """Symbol edits alone repair this op, so it must not be refused."""
    mini = mini_tensorflow()
    text = "CHECK(go) { return &_OpDef_default_instance_ == LookInside().default_instance; }\n"
    text += function("by_hand", f"pushq {ALLOCATIONS}(%rip)", "pop %rax", "ret")
    objects = [compile_mini(GCC, file) for file in (source(tmp_path, text), "messages.cc")]
    runtime = compile_mini(GCC, "runtime.cc", "-fvisibility=hidden")
    op = GCC.link(tmp_path / "b/_op.so", *objects, runtime, *mini.link_flags)
    assert mini.run("local", op, "go") != right("go")

    fixed, result = fix(mini.wheel(tmp_path, {OP: op}), mini.site, tmp_path / "out")
    assert "cannot be rewritten" in result["changes"][0]["notes"][0]
    (left,) = [f for f in findings(result, "remaining") if f["severity"] != "info"]
    assert left["severity"] == "warning" and "stays in use" in left["message"]
    assert mini.run("local", mini.install(fixed, tmp_path / "site") / OP, "go") == right("go")
    again, _ = fix(fixed, mini.site, tmp_path / "again")
    assert again.read_bytes() == fixed.read_bytes()


def test_copy_with_another_class_layout(tmp_path):
    op = op_from(tmp_path, USES_MESSAGE, "exported", flags=["-DOTHER_LAYOUT"])
    message = refusal(tmp_path, {OP: op})
    assert "version-mismatch" in message and "vtable for google::protobuf::MessageLite" in message


def test_import_that_tensorflow_lacks(tmp_path):
    text = """#include <string>
namespace absl { inline namespace lts_20190808 { struct Status {}; } }
namespace tensorflow { int Gone(absl::Status*); }
CHECK(go) { return Gone(nullptr); }"""
    op = simple_op(tmp_path / "b/_op.so", text, *mini_tensorflow().link_flags)
    message = refusal(tmp_path, {OP: op})
    assert "`undefined symbol`: it needs tensorflow::Gone(absl::lts_20190808::Status*)" in message
    assert "abseil: lts_20190808 here, lts_20990101 in TensorFlow" in message


def test_import_from_another_namespace_that_takes_tensorflows_types(tmp_path):
    text = "namespace tflite { int Shim(OpDef*); }\nCHECK(go) { return tflite::Shim(nullptr); }"
    op = simple_op(tmp_path / "b/_op.so", text, *mini_tensorflow().link_flags)
    assert "`undefined symbol`: it needs tflite::Shim(tensorflow::OpDef*)" in refusal(
        tmp_path, {OP: op}
    )


def test_op_built_with_the_old_string_abi(tmp_path):
    text = """#include <string>
namespace tensorflow { int Log(const std::string&); }
CHECK(go) { return Log("text"); }"""
    tools = Toolchain(flags=("-O2", "-D_GLIBCXX_USE_CXX11_ABI=0"))
    op = simple_op(tmp_path / "b/_op.so", text, *mini_tensorflow().link_flags, tools=tools)
    assert "C++ ABI: libstdc++ (_GLIBCXX_USE_CXX11_ABI=0) here" in refusal(tmp_path, {OP: op})


def test_choosing_to_isolate_what_crosses(tmp_path):
    op = op_from(tmp_path, USES_MESSAGE, "exported")
    assert "its objects pass to TensorFlow" in refusal(tmp_path, {OP: op}, "--strategy", "isolate")


def test_choosing_to_share_without_using_tensorflow(tmp_path):
    op = GCC.link(tmp_path / "b/_op.so", compile_mini(GCC, "runtime.cc"))
    assert "does not use TensorFlow" in refusal(tmp_path, {OP: op}, "--strategy", "share")


def test_private_hidden_runtime_stays_as_it_is(tmp_path):
    mini = mini_tensorflow()
    text = OWN_PROTO + 'static OpDefBuilder registration("Private");'
    own, runtime = [compile_mini(GCC, source(tmp_path, text))], [compile_mini(GCC, "runtime.cc")]
    link = [*mini.link_flags, "-Wl,-rpath,$ORIGIN/../../tensorflow"]
    op = GCC.link_copy(tmp_path / "b/_op.so", own, runtime, "version-script", *link, keep="none")
    wheel = mini.wheel(tmp_path, {OP: op})
    fixed, result = fix(wheel, mini.site, tmp_path / "out")
    assert codes(result) == {("info", "private-copy")}
    assert fixed.read_bytes() == wheel.read_bytes()


def test_veneer_for_an_erratum_is_named_with_its_way_out(tmp_path):
    """The linker makes one for an `adrp` at a page's end whose target is too far for `adr`."""
    text = '[[gnu::visibility("hidden")]] extern long mine;' + USES_MESSAGE
    text += "".join(
        f"long f{n}(long* p, long x) {{ *p = x; return mine + {n}; }}" for n in range(2500)
    )
    far = source(tmp_path, "long mine; extern const char table[2 << 20] = {1};", "far.cc")
    mini, tools = (
        mini_tensorflow("aarch64"),
        Toolchain("aarch64", flags=("-O2", "-fno-align-functions")),
    )

    def built(*link):
        own = [source(tmp_path, text), far]
        return embedding_op(tmp_path / "b/_op.so", tools, "version-script", own, link=link)

    said = refusal(tmp_path, {OP: built("-mfix-cortex-a53-843419")}, mini=mini)
    assert "link with -mno-fix-cortex-a53-843419" in said
    wheel = mini.wheel(tmp_path, {OP: built("-mno-fix-cortex-a53-843419")})
    site = mini.install(fix(wheel, mini.site, tmp_path / "again")[0], tmp_path / "site")
    assert mini.run("local", site / OP, "go") == right("go")
