"""Descriptors as protoc serializes them, and C++ that embeds them."""

import tempfile
from functools import cache
from pathlib import Path

from tests.support.cache import run

FILE = "tensorflow/op_def.proto"  # the miniature has a descriptor table for it
OP_DEF = "message OpDef { string name = 1; int32 count = 2; }"


@cache
def serialized(body=OP_DEF, file=FILE, syntax="proto3"):
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, file), Path(folder, "set")
        source.parent.mkdir(parents=True, exist_ok=True)
        source.write_text(f'syntax = "{syntax}"; package tensorflow; {body}')
        run("protoc", f"-I{folder}", f"-o{output}", file)
        data = output.read_bytes()
    # A FileDescriptorSet of one file: a tag, and the file's length as a varint.
    return data[next(i for i in range(1, 6) if data[i] < 0x80) + 1 :]


def embedding(descriptor, name="protodef"):
    text = "".join(f"\\{byte:03o}" for byte in descriptor)
    return f'__attribute__((used)) static const char {name}[] = "{text}";\n'
