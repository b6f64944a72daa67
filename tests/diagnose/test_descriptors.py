"""Finding embedded descriptors, and telling which differences matter."""

import random

import pytest

from tests.formats.macho.build import ARM
from tests.formats.pe import build as windows
from tests.support.descriptors import FILE, OP_DEF, embedding, serialized
from tests.support.mini import simple_op
from tfrepair import formats
from tfrepair.facts import protobuf
from tfrepair.formats.descriptors import find_descriptors
from tfrepair.formats.outlines import first_difference, outline


def find(data):
    return find_descriptors(data, [(0, len(data))])


def difference(own, theirs=OP_DEF):
    return first_difference(*(outline(*find(serialized(body))) for body in (own, theirs)))


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ("int32 count = 2; string name = 1;", "tensorflow.OpDef has its members in another order"),
        ("string name = 1; int64 count = 2;", "tensorflow.OpDef differs in count"),
        ("string name = 1; int32 count = 3;", "differs in count"),
        ("string name = 1; repeated int32 count = 2;", "differs in count"),
        ("string name = 1; oneof kind { int32 count = 2; }", "differs in count"),
        ("string name = 1 [ctype = CORD]; int32 count = 2;", "differs in name"),
        ("string name = 1; int32 count = 2; bool more = 3;", "has more here"),
        ("string name = 1;", "has count in TensorFlow"),
    ],
)
def test_a_changed_field_is_named(members, words):
    assert words in difference(f"message OpDef {{ {members} }}")


def test_nested_types_enums_and_the_order_of_messages_count():
    nested = "message A { message B { enum E { X = 0; Y = %d; } } }"
    assert difference(nested % 1, nested % 2) == "tensorflow.A.B.E differs in Y"
    assert "another order" in difference("message B {} message A {}", "message A {} message B {}")


def test_what_generated_code_does_not_depend_on_is_ignored():
    other = """option java_package = "org.other"; option cc_enable_arenas = true; service S {}
    message OpDef { string name = 1 [json_name = "n", deprecated = true]; int32 count = 2;
                    reserved 7; }"""
    assert difference(other) is None


@pytest.mark.parametrize("file", ["abcd.proto", "a/" * 80 + "b.proto"])  # a length of "\n"; of two
@pytest.mark.parametrize("syntax", ["proto2", "proto3"])
def test_descriptors_are_found_among_other_bytes(file, syntax):
    one = serialized("message A { optional int32 a = 1; }", file, syntax)
    found = find(b"\n\x05see x.proto\x12\x7f\n" + one + b"\0" + serialized() + b"\x62\x01x")
    assert [item.file for item in found] == [file, FILE]
    assert one.endswith(found[0].body) and serialized().endswith(found[1].body)


def test_a_part_of_a_descriptor_is_not_taken_for_one():
    whole = serialized()
    assert not any(find(whole[:end]) for end in range(len(whole)))


def test_damaged_descriptors_raise_nothing():
    rng = random.Random(0)
    for _ in range(2000):
        data = bytearray(serialized() + b"\0")
        data[rng.randrange(len(data))] = rng.randrange(256)
        for descriptor in find(data):
            outline(descriptor)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arch", "build"),
    [
        ("elf", "x86_64", lambda folder, text: simple_op(folder / "_op.so", text)),
        ("macho", "aarch64", lambda folder, text: ARM.link(text)),
        ("pe", "x86_64", lambda folder, text: windows.op(folder / "_op.dll", text)),
    ],
)
def test_each_reader_finds_descriptors_and_landmarks(name, arch, build, tmp_path):
    text = """namespace google::protobuf::internal {
    struct ArenaImpl { static const char* Text(); };
    const char* ArenaImpl::Text() { return protodef; } }
    CHECK(go) { return *google::protobuf::internal::ArenaImpl::Text(); }"""
    check = '#ifndef CHECK\n#define CHECK(name) extern "C" int name()\n#endif\n'
    library = build(tmp_path, check + embedding(serialized()) + text)
    data, handler = library.read_bytes(), formats.handler(name)
    maps = list(tmp_path.glob("*.map"))
    binary = handler.read(data, "op", "op", arch, maps).binary()
    assert binary.descriptors == handler.exports(data, arch).descriptors == find(serialized())
    assert binary.protobuf_landmarks == {"ArenaImpl"}


@pytest.mark.parametrize(
    ("name", "minors"),
    [
        ("libprotobuf.so.23", {12, 23}),
        ("libprotobuf-lite-0123abcd.so.32.0.12", {21, 32}),
        ("libprotobuf.so.3.20.3.0", {20}),
        ("@rpath/libprotobuf.33.1.0.dylib", {33}),
        ("libprotobuf.so", set()),
        ("libprotobuf-c.so.1", set()),
    ],
)
def test_a_shared_runtimes_name_bounds_its_release(name, minors):
    assert protobuf.minors_of_library(name) == minors
