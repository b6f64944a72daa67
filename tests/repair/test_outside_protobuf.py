"""An op that links the system's protobuf, and passes its messages to TensorFlow."""

import pytest

import tfrepair
from tests.support.command import codes, findings
from tests.support.mini import (
    OP,
    compile_mini,
    linked_library,
    mini_tensorflow,
    mini_with,
    right,
    simple_op,
)
from tests.support.toolchain import Toolchain
from tests.support.wheels import make_wheel, members

GCC = Toolchain()
PASSES = "CHECK(go) { OpDef m; return m.name == &internal::fixed_address_empty_string; }"


@pytest.fixture
def build(tmp_path, monkeypatch):
    """The library is on the build machine's path only, as a system's is."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "lib"))

    def build(text, more=""):
        runtime = compile_mini(GCC, "runtime.cc")
        runtime = linked_library(tmp_path / "lib", "libprotobuf.so.32", more, runtime)
        op = simple_op(tmp_path / "_op.so", text, "-Wl,--no-as-needed", runtime, *mini.link_flags)
        return op, make_wheel(tmp_path, {OP: op}, tag="py3-none-linux_x86_64")

    mini = mini_tensorflow()
    return build


@pytest.mark.parametrize("bundle", [pytest.param(True, marks=pytest.mark.slow), False])
def test_the_dependency_is_dropped(bundle, build, tmp_path):
    (op, wheel), mini = build(PASSES), mini_tensorflow()
    assert mini.run("local", op, "go")["go"] == "wrong"
    options = {"tensorflow": mini.site, "bundle": bundle, "jobs": 1}
    (checked,) = tfrepair.check(wheel, **options)["wheels"]
    assert ("error", "split-runtime") in codes(checked) and bool(checked["bundling"]) == bundle

    (result,) = tfrepair.fix(wheel, wheel_dir=tmp_path / "out", **options)["wheels"]
    assert not any("protobuf" in name for name in members(result["output"]))
    site = mini.install(result["output"], tmp_path / "site")
    for mode in ("local", "global"):
        assert mini.run(mode, site / OP, "go") == right("go")


def test_it_is_refused_if_tensorflow_lacks_a_part(build, tmp_path):
    more = "namespace google::protobuf { int Newer()"
    _, wheel = build(f"{more}; }} int x = Newer();" + PASSES, more + " { return 1; } }")
    options = {"tensorflow": mini_tensorflow().site, "bundle": False, "dry_run": True, "jobs": 1}
    (result,) = tfrepair.fix(wheel, **options)["wheels"]
    (split,) = (f for f in findings(result) if f["code"] == "split-runtime")
    assert result["status"] == "refused" and "Newer" in split["evidence"][1]


@pytest.mark.parametrize("bundle", [pytest.param(True, marks=pytest.mark.slow), False])
def test_one_that_shuts_protobuf_down_is_refused(bundle, build, tmp_path):
    final = "namespace google::protobuf { void ShutdownProtobufLibrary()"
    _, wheel = build(
        f"{final}; }} void Stop() {{ ShutdownProtobufLibrary(); }} {PASSES}", final + "{} }"
    )
    site = mini_with(tmp_path / "target", final + "{} }").site
    (result,) = tfrepair.fix(wheel, tensorflow=site, bundle=bundle, dry_run=True, jobs=1)["wheels"]
    assert result["status"] == "refused"
    assert "ShutdownProtobufLibrary(), which only the owner" in str(findings(result))


def test_one_that_keeps_its_messages_to_itself_keeps_the_dependency(build):
    _, wheel = build('static OpDefBuilder op("Op"); CHECK(go) { return !internal::Zero(); }')
    options = {"tensorflow": mini_tensorflow().site, "bundle": False, "dry_run": True, "jobs": 1}
    (result,) = tfrepair.fix(wheel, **options)["wheels"]
    assert "libprotobuf.so.32" in result["changes"][0]["after"]["needed"]


@pytest.mark.slow
def test_check_sees_any_library_that_bundling_would_bring(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    codec = linked_library(tmp_path, "libcodec.so.1", 'extern "C" int crc32(int) { return 5; }')
    op = simple_op(tmp_path / "_op.so", 'extern "C" int crc32(int); int x = crc32(0);', codec)
    wheel = make_wheel(tmp_path, {OP: op}, tag="py3-none-linux_x86_64")
    (result,) = tfrepair.check(wheel, tensorflow=mini_tensorflow(mode="global").site)["wheels"]
    assert ("error", "exposed-copy") in codes(result)
