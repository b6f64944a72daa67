"""A repair holds on every build of the release, and for an op linked with the system's protobuf."""

import pytest

from tests.published.test_real_ops import DESCRIBE, OP
from tests.support.cache import cached, digest, environment, run
from tests.support.command import codes, fix, report
from tests.support.mini import compile_mini, mini_tensorflow, mini_with, right, source
from tests.support.ops import SOURCES, link_flags, load_op, message_objects, op_object
from tests.support.protobuf import static_protobuf
from tests.support.tensorflow import assert_passes, package_folder, run_script, tensorflow
from tests.support.toolchain import Toolchain
from tests.support.wheels import make_wheel, members, unpack

GCC = Toolchain()
INLINE = "namespace tensorflow { __attribute__((noinline)) inline int Attr() { return 7; } }\n"
ATTR = "_ZN10tensorflow11register_op19OpDefBuilderWrapper4AttrEPKc"


def exports(library):
    return set(run("nm", "-D", "--defined-only", "--format=just-symbols", library).split())


@pytest.mark.parametrize("style", ["exported", "symbolic"])
def test_inline_function_that_only_the_target_exports(style, tmp_path):
    other = mini_tensorflow()
    target = mini_with(tmp_path / "target", INLINE + "int (*used)() = Attr;")
    copy = [compile_mini(GCC, name) for name in ("runtime.cc", "messages.cc")]
    text = INLINE + 'static OpDefBuilder op("Op");\nCHECK(go) { OpDef m; return Attr() == 7; }'
    own = [compile_mini(GCC, source(tmp_path, text))]
    op = GCC.link_copy(tmp_path / "build/_op.so", own, copy, style, *target.link_flags)

    fixed, result = fix(target.wheel(tmp_path, {OP: op}), target.site, tmp_path / "out")
    assert result["changes"][0]["shared"]
    for number, build in enumerate((target, other)):
        site = build.install(fixed, tmp_path / f"site{number}")
        for mode in ("local", "global"):
            assert build.run(mode, site / OP, "go") == right("go")


@pytest.mark.corpus
def test_repaired_beside_the_cpu_build_and_run_on_both(tmp_path):
    cpu, full = tensorflow("2.19.0"), environment("tensorflow==2.19.0")
    libraries = [sorted(package_folder(env).glob("libtensorflow_*.so.2")) for env in (cpu, full)]
    assert [any(ATTR in exports(file) for file in files) for files in libraries] == [True, False]
    own, copy = [op_object(cpu, GCC, "message_op.cc")], message_objects(cpu, GCC)
    op = GCC.link_copy(tmp_path / "build/_op.so", own, copy, "exported", *link_flags(cpu))
    wheel = make_wheel(tmp_path, {OP: op}, requires=["tensorflow==2.19.0"])
    assert not run_script(cpu, load_op(op.parent, op.name) + DESCRIBE, "local").passed

    fixed, result = fix(wheel, cpu, tmp_path / "out")
    assert [finding["code"] for finding in result["findings"]] == ["other-distribution"]
    site = unpack(fixed, tmp_path / "site")
    assert result["changes"][0]["shared"] and ATTR in exports(site / OP)
    for env in (cpu, full):
        assert_passes(env, load_op(site, OP) + DESCRIBE)


@pytest.mark.corpus
def test_op_that_was_linked_with_debians_protobuf_first(tmp_path):
    env = tensorflow("2.21.0")
    inputs = (op_object(env, GCC, "message_op.cc"), "-Wl,--no-as-needed", "-lprotobuf")
    op = GCC.link(tmp_path / "build/_op.so", *inputs, *link_flags(env))
    assert_passes(env, load_op(op.parent, op.name) + DESCRIBE, modes=["global"])

    wheel = make_wheel(tmp_path, {OP: op}, tag="py3-none-linux_x86_64")
    fixed, result = fix(wheel, env, tmp_path / "out")
    assert any("libprotobuf" in name for name in result["bundling"]["added"])
    assert ("error", "split-runtime") in codes(result)
    written = members(fixed)
    documents = [data for name, data in written.items() if "/sboms/" in name]
    assert documents and not any(b"protobuf" in data for data in documents)
    assert not any("protobuf" in name for name in written)
    assert_passes(env, load_op(unpack(fixed, tmp_path / "site"), OP) + DESCRIBE)


def settings_op(env, folder, protobuf):
    """An op that has TensorFlow fill in a message of its own, and the line that uses it."""

    def make(folder):
        run("protoc", f"-I{SOURCES}", f"--cpp_out={folder}", "settings.proto")

    text = (SOURCES / "settings.proto").read_text()
    generated = cached("builds", f"settings-{digest(text)}", make)
    names = ("settings_op.cc", generated / "settings.pb.cc")
    own = [op_object(env, GCC, name, f"-I{generated}") for name in names]
    op = GCC.link(folder / "build/_op.so", *own, protobuf, *link_flags(env))
    (folder / "settings").write_text('name: "a" tags: "b"')
    return op, f"assert op.read_settings({str(folder / 'settings')!r}).numpy() == b'a b one-pool'"


@pytest.mark.corpus
@pytest.mark.parametrize("bundling", ["--bundle", "--no-bundle"])
def test_op_that_hands_the_systems_protobuf_to_tensorflow(bundling, tmp_path):
    """Debian's protobuf is of this TensorFlow's minor release, and has all that the op asks for."""
    env = tensorflow("2.19.0")
    op, use = settings_op(env, tmp_path, "-lprotobuf")
    assert not run_script(env, load_op(op.parent, op.name) + use, "local").passed

    wheel = make_wheel(tmp_path, {OP: op}, tag="py3-none-linux_x86_64")
    (checked,) = report("check", wheel, "--tensorflow", env, bundling, code=1)["wheels"]
    assert ("error", "split-runtime") in codes(checked)
    fixed, _ = fix(wheel, env, tmp_path / "out", bundling)
    assert not any("protobuf" in name for name in members(fixed))
    assert_passes(env, load_op(unpack(fixed, tmp_path / "site"), OP) + use)


@pytest.mark.corpus
@pytest.mark.parametrize("protobuf", ["linked", "embedded"])
def test_op_that_admits_two_releases_is_repaired_once_and_runs_on_both(protobuf, tmp_path):
    envs = [tensorflow(version) for version in ("2.18.1", "2.19.0")]
    library = "-lprotobuf" if protobuf == "linked" else static_protobuf()
    op, use = settings_op(envs[0], tmp_path, library)
    wheel = make_wheel(tmp_path, {OP: op}, requires=["tensorflow-cpu>=2.18.1,<=2.19.0"])
    assert not any(run_script(e, load_op(op.parent, op.name) + use, "local").passed for e in envs)

    (result,) = report("fix", wheel, "--search", "-w", tmp_path / "out")["wheels"]
    assert [target["version"] for target in result["targets"]] == ["2.19.0", "2.18.1"]
    for env in envs:
        assert_passes(env, load_op(unpack(result["output"], tmp_path / "site"), OP) + use)
