"""Libraries that had one protobuf runtime between them still have one after the repair."""

import hashlib
import json
import shutil
import sys

import pytest

from tests.support.cache import run
from tests.support.command import codes, findings, fix, refused, report
from tests.support.mini import (
    FRAMEWORK,
    SOURCES,
    compile_mini,
    linked_library,
    mini_tensorflow,
    mini_with,
    right,
    simple_op,
    source,
)
from tests.support.toolchain import Toolchain
from tests.support.wheels import make_wheel, members

GCC = Toolchain()
OWN_PROTO = """
static int count;
internal::DescriptorTable descriptor_table_own_2eproto = {false, "own.proto", &count};
static bool added = (internal::AddDescriptors(&descriptor_table_own_2eproto), true);
"""
HELPER = "int HelperId() { return internal::NextId(); }\n"
REGISTERS = 'static OpDefBuilder op("Op");\n'
ONE = "int HelperId();\nCHECK(one) { int id = internal::NextId(); return HelperId() == id + 1; }\n"


def wheel_of(mini, folder, libraries, files=None, **options):
    content = {f"demo/{file.name}": file for file in libraries} | (files or {})
    return mini.wheel(folder, content, **options)


def repaired(mini, folder, libraries, files=None):
    fixed, result = fix(wheel_of(mini, folder, libraries, files), mini.site, folder / "out")
    return mini.install(fixed, folder / "site") / "demo", result


@pytest.mark.parametrize("helper_links", ["tensorflow", "an-outside-library", "nothing"])
def test_helper_that_takes_the_runtime_from_its_loader(helper_links, tmp_path):
    mini = mini_tensorflow(mode="global")
    text, link = {
        "tensorflow": (REGISTERS, mini.link_flags),
        "an-outside-library": ("", ["-lsqlite3"]),
        "nothing": ("", []),
    }[helper_links]
    helper = linked_library(tmp_path, "libhelper.so", HELPER + text, *link)
    runtime = compile_mini(GCC, "runtime.cc")
    op = linked_library(tmp_path, "_op.so", OWN_PROTO + ONE, runtime, helper, *mini.link_flags)
    site, _ = repaired(mini, tmp_path, [helper, op])
    for mode in ("local", "global"):
        assert mini.run(mode, site / op.name, "one") == right("one")


def test_helper_whose_runtime_depends_on_who_loads_it_is_refused(tmp_path):
    mini, runtime = mini_tensorflow(mode="global"), compile_mini(GCC, "runtime.cc")
    helper = linked_library(tmp_path, "libhelper.so", HELPER + REGISTERS, *mini.link_flags)
    op = linked_library(tmp_path, "_op.so", OWN_PROTO + ONE, runtime, helper)
    other = linked_library(tmp_path, "_other.so", ONE, helper, *mini.link_flags)
    errors = refused(wheel_of(mini, tmp_path, [helper, op, other]), mini.site, tmp_path / "out")
    reasons = {e["library"]: e["message"] for e in errors if e["code"] == "repair-refused"}
    assert "NextId" in reasons["demo/libhelper.so"]


def test_renamed_messages_are_still_the_wheels_own(tmp_path):
    """A looked-up name keeps a part of the runtime exported, which alone would be shared."""
    mini, name = mini_tensorflow(mode="global"), "libprotobuf-0123abcd.so.1"
    runtime = linked_library(tmp_path, name, HELPER, compile_mini(GCC, "runtime.cc"))
    text = OWN_PROTO + ONE + REGISTERS
    op = linked_library(tmp_path, "_op.so", text, runtime, *mini.link_flags)
    files = {f"demo/{file.name}": file for file in (runtime, op)}
    files["demo/api.py"] = "zero = library._ZN6google8protobuf8internal4ZeroEv\n"
    wheel = make_wheel(tmp_path, files, tag="py3-none-manylinux2014_x86_64")
    fixed, result = fix(wheel, mini.site, tmp_path / "out")
    assert any("own_2eproto" in name for c in result["changes"] for name in c["renamed"])
    site = mini.install(fixed, tmp_path / "site")
    assert mini.run("global", site / "demo/_op.so", "one") == right("one")
    assert not fix(fixed, mini.site, tmp_path / "again")[1]["changes"]


PRELOADS = """import ctypes, os, sys
if sys.argv[1] == "global": ctypes.CDLL({framework!r}, ctypes.RTLD_GLOBAL)
here = os.path.dirname(__file__)
path = os.path.join(here, "libcore.so")
core = ctypes.CDLL(path, mode=ctypes.RTLD_GLOBAL)
"""


@pytest.mark.parametrize("has_copy", [False, True])
def test_runtime_that_python_preloads(has_copy, tmp_path):
    mini = mini_tensorflow(mode="global")
    text = "int internal::NextId() { static int last; return ++last; }\n"
    proto = "int descriptor_table_own_2eproto;\n"
    core = linked_library(tmp_path, "libcore.so", text + proto + HELPER)
    own = text + proto.replace("own", "more") if has_copy else ""
    op = simple_op(tmp_path / "_op.so", own + ONE + REGISTERS, *mini.link_flags)
    python = PRELOADS.format(framework=str(mini.package / FRAMEWORK))
    python += "assert ctypes.CDLL(here + '/_op.so').one() & 1\n"
    site, result = repaired(mini, tmp_path, [core, op], {"demo/use.py": python})
    assert ("error", "exposed-copy") in codes(result)
    for mode in ("local", "global"):
        run(sys.executable, site / "use.py", mode)


def test_op_that_was_linked_with_another_protobuf_first(tmp_path):
    mini, name = mini_tensorflow(mode="global"), "libprotobuf-0123abcd.so.32.0.12"
    older = (SOURCES / "runtime.cc").read_text().replace("int Zero() { return 0; }", "")
    older = linked_library(tmp_path, name, "", compile_mini(GCC, source(tmp_path, older, "old.cc")))
    check = "CHECK(one) { return !internal::Zero() && &internal::growth == LookInside().growth; }"
    op = linked_library(tmp_path, "_op.so", OWN_PROTO + REGISTERS + check, older, *mini.link_flags)
    path = b"/usr/lib/x86_64-linux-gnu/libprotobuf.so.32"
    references = ["demo", "zlib#0", f"runtime#{hashlib.sha256(path).hexdigest()}"]
    sbom = {
        "metadata": {"component": {"bom-ref": "demo"}},
        "components": [{"bom-ref": ref, "name": ref.partition("#")[0]} for ref in references],
        "dependencies": [{"ref": "demo", "dependsOn": references[1:]}, {"ref": references[2]}],
    }
    member = "demo-1.0.dist-info/sboms/auditwheel.cdx.json"
    site, result = repaired(mini, tmp_path, [older, op], {member: json.dumps(sbom)})
    assert [file.name for file in site.iterdir()] == [op.name]
    for mode in ("local", "global"):
        assert mini.run(mode, site / op.name, "one") == right("one")
    written = json.loads(members(result["output"])[member])
    assert written["components"] == sbom["components"][:2]
    assert written["dependencies"] == [{"ref": "demo", "dependsOn": ["zlib#0"]}]
    assert ("warning", "shared-registry") in codes(result)
    (repair,) = json.loads(members(result["output"])["demo-1.0.dist-info/tfrepair.json"])["repairs"]
    assert repair["strategies"] == {"demo/_op.so": {"protobuf": "share"}}


@pytest.mark.parametrize("mode", ["local", "global"])
def test_own_proto_does_not_outweigh_tensorflows_messages(mode, tmp_path):
    mini = mini_tensorflow(mode=mode)
    text = "CHECK(one) { OpDef m; return m.name == &internal::fixed_address_empty_string; }"
    runtime = compile_mini(GCC, "runtime.cc")
    op = simple_op(tmp_path / "_op.so", OWN_PROTO + text, runtime, *mini.link_flags)
    site, result = repaired(mini, tmp_path, [op])
    for loaded in ("local", "global"):
        assert mini.run(loaded, site / op.name, "one") == right("one")
    (moved,) = (finding for finding in findings(result) if finding["code"] == "shared-registry")
    assert "own.proto" in moved["message"]


@pytest.mark.parametrize(("file", "repair"), [("own", "share"), ("google_2fapi_2fhttp", None)])
def test_a_hidden_runtime_keeps_files_that_other_wheels_have_too(file, repair, tmp_path):
    mini = mini_tensorflow()
    text = "CHECK(one) { OpDef m; return m.name == &internal::fixed_address_empty_string; }"
    own = [compile_mini(GCC, source(tmp_path, OWN_PROTO.replace("_own_", f"_{file}_") + text))]
    copy = [compile_mini(GCC, "runtime.cc")]
    op = GCC.link_copy(tmp_path / "b/_op.so", own, copy, "exclude-libs", *mini.link_flags)
    site, result = repaired(mini, tmp_path, [op])
    (split,) = (finding for finding in findings(result) if finding["code"] == "split-runtime")
    assert (split["severity"], split["repair"]) == ("warning", repair)
    assert (("warning", "shared-registry") in codes(result)) == bool(repair)
    assert mini.run("local", site / op.name, "one")["one"] == ("right" if repair else "wrong")


@pytest.mark.parametrize(("required", "warned"), [("tensorflow", True), ("tensorflow-cpu", False)])
def test_target_that_is_not_the_required_distribution(required, warned, tmp_path):
    mini = mini_tensorflow()
    op = simple_op(tmp_path / "_op.so", REGISTERS, *mini.link_flags)
    wheel = wheel_of(mini, tmp_path, [op], requires=[f"{required}==2.99.0"])
    (result,) = report("check", wheel, "--tensorflow", mini.site)["wheels"]
    assert [finding["code"] for finding in result["findings"]] == ["other-distribution"] * warned


ABSEIL = """#include <cstdlib>
namespace absl { inline namespace lts_20990101 {
int flags_registered;
bool RegisterFlag() { if (flags_registered++) abort(); return true; }
} }"""
OWN_FLAG = """namespace absl { inline namespace lts_20990101 { bool RegisterFlag(); } }
bool FLAGS_batch_size = absl::RegisterFlag();
CHECK(one) { OpDef m; return m.name == LookInside().empty_string; }
"""


def test_flag_that_moves_to_tensorflows_registry_is_named_and_can_abort(tmp_path):
    mini = mini_with(tmp_path / "tf", ABSEIL)
    copy = [compile_mini(GCC, f) for f in ("runtime.cc", "messages.cc", source(tmp_path, ABSEIL))]
    op = simple_op(tmp_path / "_flags.so", OWN_FLAG, *copy, *mini.link_flags)
    site, result = repaired(mini, tmp_path, [op])
    (moved,) = (finding for finding in findings(result) if finding["code"] == "shared-registry")
    assert "registers --batch_size with TensorFlow" in moved["message"]
    assert mini.run("local", site / op.name, "one") == right("one")
    assert mini.run("local", site / op.name, shutil.copy(site / op.name, site / "_second.so"))[
        "exit"
    ]
