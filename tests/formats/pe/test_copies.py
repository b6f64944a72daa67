"""Telling, without symbols, a private copy from one whose objects cross."""

import pytest

from tests.formats.pe import build
from tests.formats.pe.build import OP, mini_tensorflow, op
from tests.support.command import codes, findings, fix, report
from tfrepair.formats import pe

RUNTIME, BOTH = ["runtime.cc"], ["runtime.cc", "messages.cc"]
KEEPS = "CHECK(keeps) { MessageLite* volatile base = new MessageLite; return base->Pool(); }\n"
OWN = """namespace demo { struct Model : MessageLite {}; }
CHECK(own) { return Keep(new demo::Model); }
"""
KEEP = "static void* volatile kept;\nstatic bool Keep(void* object) { return kept = object; }\n"
REGISTERS = 'static OpDefBuilder registration("Op");\n'
HANDLES = "CHECK(handles) { NewOpDef()->Clear(); return true; }\n"
PASSES = "CHECK(passes) { return NewOpDef(); }\n"
MAKES = "CHECK(makes) { return Keep(new OpDef) && Version(); }\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "embeds", "expected"),
    [
        pytest.param(REGISTERS + HANDLES + OWN, [], set(), id="imports-everything"),
        pytest.param(REGISTERS + OWN + PASSES, RUNTIME, {"info"}, id="serves-its-own-messages"),
        pytest.param(MAKES, BOTH, {"info"}, id="keeps-tensorflow's-messages-to-itself"),
        pytest.param(KEEPS + PASSES, RUNTIME, {"warning"}, id="only-passes-messages"),
        pytest.param(OWN + HANDLES, RUNTIME, {"warning"}, id="handles-both-kinds"),
        pytest.param(KEEPS + HANDLES, RUNTIME, {"error"}, id="handles-tensorflow's"),
        pytest.param(REGISTERS + MAKES, BOTH, {"error"}, id="an-op-with-tensorflow's-messages"),
    ],
)
def test_severity_follows_the_imports(source, embeds, expected, tmp_path):
    wheel = build.wheel(tmp_path, {OP: op(tmp_path / "_op.dll", KEEP + source, embeds)})
    code = int("error" in expected)
    document = report("check", wheel, "--tensorflow", mini_tensorflow().site, code=code)
    found = [finding for finding in findings(document["wheels"][0]) if finding["library"]]
    assert {finding["severity"] for finding in found} == expected
    for finding in found:
        assert finding["code"] == ("private-copy" if expected == {"info"} else "split-runtime")


@pytest.mark.slow
def test_a_doubt_is_shared_only_on_request(tmp_path):
    """Without type information, messages of its own cannot be ruled out."""
    library = op(tmp_path / "_op.dll", KEEP + KEEPS + HANDLES, RUNTIME, ["-fno-rtti"])
    wheel, site = build.wheel(tmp_path, {OP: library}), mini_tensorflow().site
    _, result = fix(wheel, site, tmp_path / "out")
    assert ("warning", "split-runtime") in codes(result) and not result["changes"]

    library = op(library, KEEP + OWN + HANDLES, RUNTIME)
    options = ("--strategy", "share", "--debug-file", library.with_suffix(".map"))
    _, result = fix(build.wheel(tmp_path, {OP: library}), site, tmp_path / "shared", *options)
    assert result["changes"][0]["relinked"]


def read(library):
    return pe.read(library.read_bytes(), OP, OP, "x86_64", ()).binary()


def test_only_message_classes_that_are_defined_here_count(tmp_path):
    other = "struct Plain { virtual ~Plain() {} };\nCHECK(plain) { return Keep(new Plain); }"
    source = KEEP + OWN + MAKES + other
    assert read(op(tmp_path / "a.dll", source)).type_names == {"demo::Model"}
    assert "tensorflow::OpDef" in read(op(tmp_path / "b.dll", source, BOTH)).type_names


@pytest.mark.parametrize(
    ("text", "is_runtime"),
    [
        ("external/com_google_protobuf/src/google/protobuf/arena.cc", True),
        (r"C:\\src\\google\\protobuf\\stubs\\common.cc", True),
        ("File already exists in database: ", True),
        ("because it is missing required fields: ", True),
        ("include/google/protobuf/repeated_field.h", False),
        ("tensorflow/core/protobuf/config.pb.cc", False),
    ],
)
def test_the_runtime_is_known_by_its_text(text, is_runtime, tmp_path):
    library = op(tmp_path / "_op.dll", KEEP + f'CHECK(f) {{ return Keep((void*)"{text}"); }}')
    assert read(library).protobuf_strings == is_runtime
