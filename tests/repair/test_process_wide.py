"""What worked on a private protobuf or abseil, and would not on the one that the process shares."""

import shutil

import pytest

from tests.prove.test_refusals import OWN_PROTO, USES_MESSAGE, op_from, refusal
from tests.prove.test_whose import COPY, assert_repaired
from tests.support.cache import run
from tests.support.command import findings, report
from tests.support.mini import (
    OP,
    compile_mini,
    linked_library,
    mini_tensorflow,
    mini_with,
    right,
    simple_op,
    source,
)
from tests.support.toolchain import Toolchain
from tfrepair.symbols.components import flag_names
from tfrepair.symbols.entries import Entries
from tfrepair.symbols.final_calls import is_final

pytestmark = pytest.mark.slow

GCC = Toolchain()
REGISTERS = 'static OpDefBuilder op("Op");\n'
ABSEIL = "namespace absl { inline namespace lts_20990101 { %s } }\n"
FLAGS = ABSEIL % "int flags; bool RegisterFlag() { if (flags++) abort(); return true; }"
REGISTER_FLAG = ABSEIL % "bool RegisterFlag();"
EXTENDS = 'import "google/protobuf/descriptor.proto";'
EXTENDS += " extend google.protobuf.FieldOptions { string %s = 50000; }"
SHUTDOWN = "namespace google::protobuf { int *left = new int; void ShutdownProtobufLibrary()"
SHUTDOWN += " { delete left; left = nullptr; } }"


def linked(folder, mini, own, copy, style="exported"):
    files = (source(folder, REGISTERS + own, "op.cc"), source(folder, copy, "more.cc"), *COPY)
    inputs = [compile_mini(GCC, file) for file in files]
    op = GCC.link_copy(folder / "b/_op.so", inputs, [], style, *mini.link_flags, keep="go")
    assert mini.run("local", op, "go") == right("go")
    return op


@pytest.mark.parametrize("scope", ["%s", "namespace rpc { %s }"])
def test_flag_that_tensorflow_has_and_does_not_export(scope, tmp_path):
    flags = "#include <cstdlib>\n" + FLAGS
    hidden = '[[gnu::visibility("hidden")]] bool FLAGS_fork = absl::RegisterFlag();'
    mini = mini_with(tmp_path / "target", flags + hidden)
    own = REGISTER_FLAG + scope % "bool FLAGS_fork = absl::RegisterFlag();"
    op = linked(tmp_path, mini, own + "CHECK(go) { OpDef m; return true; }", flags)
    said = refusal(tmp_path, {OP: op}, mini=mini)
    assert "it registers --fork, which TensorFlow's registry has already" in said


def test_flags_are_known_by_their_options():
    variables = ["FLAGS_dir", "FLAGS_nodir", "_Z10FLAGS_nameB5cxx11", "_ZN3rpc11FLAGS_nodesE"]
    variables += ["?FLAGS_level@@3HA", "MY_FLAGS_count"]
    assert flag_names(variables) == {"--dir", "--name", "--nodes", "--level"}


@pytest.mark.parametrize("style", ["exported", "symbolic"])
def test_abseil_with_another_string_view(style, tmp_path):
    text = "struct string_view { %s }; struct Piece { string_view view; }; int calls;"
    text += " long Size(const Piece& piece) { ++calls; return piece.view.size; }"
    old, new = "const char* data; long size;", "long size; const char* data;"
    mini = mini_with(tmp_path / "target", ABSEIL % (text % new))
    copy = ABSEIL % (text % old + " long Find(string_view view) { return view.size; }")
    declared = f"struct Piece {{ {old} }}; long Size(const Piece&);"
    own = ABSEIL % declared + 'CHECK(go) { OpDef m; return absl::Size({"ab", 2}) == 2; }'
    op = linked(tmp_path, mini, own, copy, style)
    assert "compile abseil and its users with -std=c++17" in refusal(tmp_path, {OP: op}, mini=mini)
    again = tmp_path / "again"
    assert_repaired(mini_with(again / "target", copy), op, again)


@pytest.mark.parametrize("style", ["exported", "version-script"])
def test_shutting_protobuf_down(style, tmp_path):
    mini = mini_with(tmp_path / "target", SHUTDOWN)
    own = "namespace google::protobuf { void ShutdownProtobufLibrary(); }"
    own += " CHECK(go) { { OpDef m; } %s return true; }"
    op = linked(tmp_path, mini, own % "ShutdownProtobufLibrary();", SHUTDOWN, style)
    reason = refusal(tmp_path, {OP: op}, mini=mini).partition(" | ")[0]
    assert "calls google::protobuf::ShutdownProtobufLibrary()" in reason
    assert reason.endswith("leave that call out") or "leave that call out, and" in reason
    assert "instead of the copy" not in reason
    again = tmp_path / "again"
    assert_repaired(mini, linked(again, mini, own % "", SHUTDOWN, style), again)


def test_sibling_that_shuts_protobuf_down(tmp_path):
    mini = mini_with(tmp_path / "target", SHUTDOWN)
    op = linked(tmp_path, mini, "CHECK(go) { OpDef m; return true; }", SHUTDOWN)
    text = "namespace google::protobuf { void ShutdownProtobufLibrary(); }"
    text += " CHECK(stop) { ShutdownProtobufLibrary(); return true; }"
    sibling = linked_library(op.parent, "_stop.so", text, f"-L{op.parent}", "-l:_op.so")
    said = refusal(tmp_path, {OP: op, "demo/ops/_stop.so": sibling}, mini=mini)
    assert "_stop.so calls google::protobuf::ShutdownProtobufLibrary()" in said


def test_final_calls_in_both_manglings():
    assert is_final("_ZN4absl12lts_2025081413InitializeLogEv")
    assert is_final("?ShutdownProtobufLibrary@protobuf@google@@YAXXZ")
    assert not is_final("_ZN4mine13InitializeLogEv")


def test_hooks_are_known_by_their_signatures():
    assert is_final("_ZN6google8protobuf13SetLogHandlerEPFvNS0_8LogLevelEPKciE")
    assert is_final("_ZN4absl12lts_2025081421RegisterMutexProfilerEPFvlE")
    assert is_final("?SetLogHandler@protobuf@google@@YAP6AXH@ZP6AXH@Z@Z")
    assert is_final("_ZN4absl12lts_2025081415status_internal23SetStatusPayloadPrinterEPFvvE")
    assert not is_final("_ZN4absl12lts_2025081413base_internal11SetIdentityEPvPFvS2_E")
    assert not is_final("_ZN4absl12lts_202508149ConditionC1EPFbPvES2_")  # a member
    assert not is_final("_ZN6google8protobuf8internal13OnShutdownRunEPFvPKvES3_")
    assert not is_final("_ZN4absl12lts_202508149call_onceIPFvvEEEvT_")
    assert not is_final("_ZN4absl12lts_202508145PrintEN4mine7PFormatE")


def test_hook_that_would_replace_the_processs(tmp_path):
    setter = "namespace google::protobuf { void SetHook(void (*hook)())"
    copy = f"namespace google::protobuf {{ void (*current)(); }} {setter} {{ current = hook; }} }}"
    mini = mini_with(tmp_path / "target", copy)
    own = f"{setter}; }} CHECK(go) {{ OpDef m; SetHook([] {{}}); return true; }}"
    said = refusal(tmp_path, {OP: linked(tmp_path, mini, own, copy)}, mini=mini)
    assert "calls google::protobuf::SetHook(void (*)()), which only the owner" in said


def descriptor(folder, path, declarations):
    """C++ that embeds this .proto file's descriptor."""
    (folder / path).write_text(f'syntax = "proto3"; package demo; {declarations}')
    run("protoc", f"-I{folder}", f"-o{folder}/set", path)
    data = ", ".join(map(str, (folder / "set").read_bytes()))
    return f"[[gnu::used]] static const unsigned char descriptor[] = {{{data}, 0}};"


@pytest.mark.parametrize(
    ("path", "declared", "entry"),
    [
        ("codes", "enum Code { OK = 0; }", "codes.proto"),
        ("own", "enum Code { FINE = 0; }", "demo.Code"),
        ("own", "enum Level { OK = 0; }", "demo.OK"),
    ],
)
def test_names_that_tensorflow_registers_and_does_not_export(path, declared, entry, tmp_path):
    hidden = OWN_PROTO.replace("own", "codes").replace(
        "internal::DescriptorTable", '[[gnu::visibility("hidden")]] internal::DescriptorTable'
    )
    theirs = descriptor(tmp_path, "codes.proto", "enum Code { OK = 0; }")
    own = descriptor(tmp_path, f"{path}.proto", declared) + OWN_PROTO.replace("own", path)
    op = op_from(tmp_path, own + USES_MESSAGE)
    said = refusal(tmp_path, {OP: op}, mini=mini_with(tmp_path / "target", theirs + hidden))
    assert f"it registers {entry}, which TensorFlow's registry has already" in said
    # A descriptor alone, as gRPC has them, is in no registry.
    again = tmp_path / "again"
    assert_repaired(mini_with(again / "target", theirs), op, again)


def test_file_that_only_a_module_of_tensorflows_registers(tmp_path):
    mini, text = mini_with(tmp_path / "target", ""), USES_MESSAGE + OWN_PROTO
    (mini.package / "python/profiler").mkdir()
    module = simple_op(tmp_path / "_pywrap_profiler.so", OWN_PROTO, *mini.link_flags)
    shutil.copy(module, mini.package / "python/profiler")
    said = refusal(tmp_path, {OP: op_from(tmp_path, text)}, mini=mini)
    assert "it registers own.proto, which TensorFlow's registry has already" in said


def test_a_full_name_meets_those_within_it():
    entries = Entries(["a.B", "c.d.E", "own.proto", "extension 5 of a.B", "--a.b"])
    assert entries.meeting("a.B") == entries.meeting("a.B.C") == ["a.B"]
    assert entries.meeting("c.d") == ["c.d.E"]
    for apart in ("a.Bc", "a.C", "own", "extension 6 of a.B", "a.B.proto"):
        assert entries.meeting(apart) == []


@pytest.mark.parametrize(
    ("first", "second", "advice"),
    [
        ("message A {}", "message A {}", "another name"),
        (EXTENDS % "a", EXTENDS % "b", "another number"),
    ],
)
def test_two_files_that_declare_one_thing(first, second, advice, tmp_path):
    ops = {}
    for name, declared in (("a", first), ("b", second)):
        text = descriptor(tmp_path, f"{name}.proto", declared) + OWN_PROTO.replace("own", name)
        ops[f"demo/_{name}.so"] = op_from(tmp_path, text + USES_MESSAGE, name=f"_{name}.so")
    assert f"give one of them {advice}" in refusal(tmp_path, ops)


def test_stripped_libraries_are_known_by_their_descriptors(tmp_path):
    text = descriptor(tmp_path, "own.proto", "message Config {}")
    text += USES_MESSAGE + OWN_PROTO.replace(
        "internal::DescriptorTable", "static internal::DescriptorTable"
    )
    ops = {
        f"demo/{name}": op_from(tmp_path, text, "exported", name=name, link=["-s"])
        for name in ("_a.so", "_b.so")
    }
    assert "both register own.proto" in refusal(tmp_path, ops)
    mini = mini_tensorflow()
    wheel = mini.wheel(tmp_path / "one", {OP: ops["demo/_a.so"]})
    (result,) = report("check", wheel, "--tensorflow", mini.site, code=1)["wheels"]
    (moved,) = (finding for finding in findings(result) if finding["code"] == "shared-registry")
    assert "own.proto" in moved["message"]
