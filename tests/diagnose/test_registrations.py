"""What passes to TensorFlow with a protobuf type, and what collides in its registry."""

from tests.prove.test_refusals import OWN_PROTO, USES_MESSAGE, op_from, refusal
from tests.support.cache import run
from tests.support.command import codes, fix
from tests.support.mini import OP, compile_mini, mini_with, right, source
from tests.support.toolchain import Toolchain
from tfrepair.formats.descriptors import find_descriptors
from tfrepair.formats.outlines import declared

GCC = Toolchain()


def test_own_message_that_is_handed_to_tensorflow(tmp_path):
    declaration = "namespace tsl { bool ReadTextProto(MessageLite* message)"
    body = " { return message->Pool() == OpDef().Pool(); } }"
    mini = mini_with(tmp_path / "target", declaration + body)
    text = f"""{declaration}; }}{OWN_PROTO}
static OpDefBuilder registration("Op");
struct Config : MessageLite {{}};
CHECK(go) {{ Config config; return tsl::ReadTextProto(&config); }}
"""
    objects = [compile_mini(GCC, file) for file in (source(tmp_path, text), "runtime.cc")]
    op = GCC.link(tmp_path / "b/_op.so", *objects, *mini.link_flags)
    assert mini.run("local", op, "go")["go"] == "wrong"
    fixed, result = fix(mini.wheel(tmp_path, {OP: op}), mini.site, tmp_path / "out")
    assert ("error", "split-runtime") in codes(result)
    site = mini.install(fixed, tmp_path / "site")
    for mode in ("local", "global"):
        assert mini.run(mode, site / OP, "go") == right("go")


def test_one_message_in_two_files(tmp_path):
    message = "struct Options : MessageLite {} _Options_default_instance_;\n"
    files = {
        f"demo/_{name}.so": op_from(
            tmp_path, USES_MESSAGE + OWN_PROTO.replace("own", name) + message, name=f"_{name}.so"
        )
        for name in ("reader", "writer")
    }
    assert "_reader.so and _writer.so both register Options" in refusal(tmp_path, files)


def test_names_that_a_descriptor_declares(tmp_path):
    (tmp_path / "a.proto").write_text("""
syntax = "proto2";
package acme.io;
message Options { extensions 100 to 200; message Inner {} }
enum Mode { FAST = 0; }
service Reader {}
extend Options { optional int32 depth = 150; }
""")
    run("protoc", f"-I{tmp_path}", f"-o{tmp_path}/set", "a.proto")
    data = (tmp_path / "set").read_bytes() + b"\0"
    (descriptor,) = find_descriptors(data, [(0, len(data))])
    names = {f"acme.io.{name}" for name in ("Options", "Mode", "FAST", "Reader", "depth")}
    assert declared(descriptor) == {*names, "extension 150 of acme.io.Options"}
