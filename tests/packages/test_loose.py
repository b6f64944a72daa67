"""Libraries that are given as files or folders, without a wheel."""

import os
import shutil
from pathlib import Path

import pytest

import tfrepair
from tests.formats.macho.build import ARM
from tests.support import command
from tests.support.cache import ROOT
from tests.support.command import assert_one_line_error, codes
from tests.support.fakes import EMBEDS_PROTOBUF, library
from tests.support.mini import CHECKS, faulty_op, mini_tensorflow, right, simple_op
from tests.support.schema import report, valid
from tests.support.tensorflow import assert_passes, run_script, tensorflow
from tests.support.wheels import unpack


def place(source, file):
    file.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(source, file))


def fix(inputs, folder, **options):
    target = mini_tensorflow(mode="global").site
    return valid(tfrepair.fix(inputs, tensorflow=target, wheel_dir=folder, **options))["wheels"]


def names(folder):
    return sorted(str(p.relative_to(folder)) for p in folder.rglob("*") if not p.is_dir())


def test_one_library_is_checked_repaired_and_compared(tmp_path):
    mini, op = mini_tensorflow(), place(faulty_op(), tmp_path / "my op.so")
    op.chmod(0o750)
    assert mini.run("local", op, *CHECKS) != right(*CHECKS)
    (found,) = report("check", op, "--tensorflow", mini.site, code=1)["wheels"]
    assert codes(found) == {("error", "split-runtime")} and not found["findings"]

    (result,) = report("fix", op.name, "--tensorflow", mini.site, cwd=tmp_path)["wheels"]
    fixed = tmp_path / "wheelhouse/my op.so"
    assert (result["input"], result["output"]) == ("my op.so", "wheelhouse/my op.so")
    assert names(fixed.parent) == [op.name] and fixed.stat().st_mode & 0o777 == 0o750
    assert op.read_bytes() == faulty_op().read_bytes()
    for mode in ("local", "global"):
        assert mini.run(mode, fixed, *CHECKS) == right(*CHECKS)

    document = report("diff", op, fixed.rename(tmp_path / "repaired.so"))
    assert [(f["old_path"], f["path"]) for f in document["files"]] == [(op.name, "repaired.so")]
    assert document["old"]["size"] == op.stat().st_size and len(document["libraries"]) == 1


def siblings(folder, inner="lib/"):
    """An op whose answer is right only if it reaches its sibling's copy, and not TensorFlow's."""
    declared = "namespace google::protobuf::internal { int NextId()"
    text = declared + " { return 4242; } }"
    core = simple_op(folder / f"{inner}libcore.so.1.0", text, "-Wl,-soname,libcore.so.1")
    core.with_name("libcore.so.1").symlink_to(core.name)
    text = "CHECK(own) { return internal::NextId() == 4242; }"
    return simple_op(folder / "op.so", text, core, f"-Wl,-rpath,$ORIGIN/{inner}")


def test_a_folder_keeps_its_layout_and_links(tmp_path):
    mini, op = mini_tensorflow(), siblings(tmp_path / "build")
    place(faulty_op(), tmp_path / "build/env/lib/other.so")
    (tmp_path / "build/env/pyvenv.cfg").touch()
    (tmp_path / "build/dangling.so").symlink_to("absent")
    os.mkfifo(tmp_path / "build/pipe")
    assert mini.run("global", op, "own") != right("own")
    out = tmp_path / "build/out"
    for _ in range(2):  # the second run must not take the first one's output for input
        (result,) = fix(tmp_path / "build", out)
        (link,) = result["changes"][1]["links"]
        assert names(out) == sorted([link, "lib/libcore.so.1", "lib/libcore.so.1.0", "op.so"])
    assert result["output"] == str(out) and (out / "lib/libcore.so.1").is_symlink()
    assert mini.run("global", out / "op.so", "own") == right("own")

    shutil.rmtree(tmp_path / "build/env")
    out = out.rename(tmp_path / "out")
    changed = [file["path"] for file in tfrepair.diff(tmp_path / "build", out)["files"]]
    assert sorted(changed) == sorted([link, "lib/libcore.so.1.0", "op.so"])


def test_files_of_one_folder_are_repaired_together(tmp_path):
    siblings(tmp_path / "build", inner="")
    (result,) = fix(tmp_path / "build/*.so*", tmp_path / "out")
    assert result["status"] == "repaired"
    assert mini_tensorflow().run("global", tmp_path / "out/op.so", "own") == right("own")


def test_a_folders_python_files_keep_the_symbols_that_they_look_up(tmp_path):
    name = "_ZN6google8protobuf8internal6NextIdEv"
    place(library(EMBEDS_PROTOBUF), tmp_path / "build/native.so")
    (tmp_path / "build/use.py").write_text(f"import ctypes\nctypes.CDLL('native.so').{name}()")
    (result,) = fix(tmp_path / "build", tmp_path / "out")
    assert result["changes"][0]["protected"] == [name]


def test_an_rpath_of_this_machine_is_left_alone(tmp_path):
    mini = mini_tensorflow()
    rpath = "-Wl,-rpath,/home/me/env/lib/site-packages/tensorflow"
    op = simple_op(
        tmp_path / "op.so", 'CHECK(a) { return !IsRegistered("x"); }', *mini.link_flags, rpath
    )
    (result,) = fix(op, tmp_path / "out")
    assert result["status"] == "unchanged"
    assert (tmp_path / "out/op.so").read_bytes() == op.read_bytes()


def test_a_library_for_macos(tmp_path):
    op = place(ARM.embedding_op(), tmp_path / "op.dylib")
    options = {"tensorflow": ARM.tensorflow(), "wheel_dir": tmp_path / "out", "bundle": True}
    (result,) = tfrepair.fix(op, **options)["wheels"]
    assert (result["status"], result["bundling"]) == ("repaired", None)
    assert result["changes"][0]["after"]["rpaths"] == []
    assert tfrepair.check(result["output"], tensorflow=ARM.tensorflow())["exit_code"] == 0


def test_no_input_is_replaced_and_a_refusal_writes_nothing(tmp_path):
    op = place(faulty_op(), tmp_path / "build/op.so")
    inner = place(faulty_op(), tmp_path / "build/build/op.so")
    for given, out in ((op, op.parent), (op.parent, op.parent), (op.parent, tmp_path)):
        assert "choose another --wheel-dir" in fix(given, out)[0]["error"]
    assert op.read_bytes() == inner.read_bytes() == faulty_op().read_bytes()
    other = place(faulty_op(), tmp_path / "other/op.so")
    results = fix([other.parent, inner.parent], tmp_path / "both", jobs=1)
    assert "both are named op.so" in results[1]["error"]
    assert fix(op, tmp_path / "out", strategy="isolate")[0]["status"] == "refused"
    assert fix(op, tmp_path / "out", dry_run=True)[0]["status"] == "repaired"
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "content", "given", "words"),
    [
        ("op.so", b"INPUT(libreal.so)", "op.so", "op.so: not a library for x86_64"),
        ("op.so", b"\x7fELF\2\1\1", ".", "op.so: damaged ELF file"),
        ("a-1-py3-none-any.whl", b"", ".", "holds no library for x86_64 or 64-bit Arm; name its"),
    ],
)
def test_what_is_no_library_is_one_line(name, content, given, words, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert_one_line_error(command.tfrepair("fix", given, cwd=tmp_path), words)
    assert names(tmp_path) == [name]


@pytest.mark.corpus
def test_a_loose_op_is_verified_on_real_tensorflow(tmp_path):
    env = tensorflow("2.21.0")
    site = unpack(next((ROOT / "testdata/wheels").glob("*.whl")), tmp_path / "site")
    op = place(site / "checksum_op/_checksum.so", tmp_path / "checksum.so")
    script = "assert tf.load_op_library({}).checksum().numpy() == 0xE3069283"
    assert not run_script(env, script.format(repr(str(op))), "global").passed
    (tmp_path / "smoke.py").write_text(script.format("libraries['checksum.so']"))
    arguments = ("--tensorflow", env, "--verify", "--script", "smoke.py")
    (result,) = report("fix", op, *arguments, cwd=tmp_path)["wheels"]
    assert result["verifications"][0]["ops"] == {"checksum.so": ["Checksum"]}
    assert_passes(env, script.format(repr(str(tmp_path / result["output"]))), modes=["global"])
