"""What `doctor` advises is right, and what it offers for TensorFlow."""

import json
import os
import pty
import subprocess
import sys

import pytest

from tests.support import packages as p
from tests.support.fakes import EMBEDS_PROTOBUF, colliding, library, pip_settings
from tests.support.mini import OP, mini_tensorflow
from tests.support.packages import Env, advice, found, package
from tests.support.wheels import make_wheel, members, record_line, unpack, write_zip


def test_the_order_that_is_advised_works_and_uses_import_names(tmp_path):
    files = {
        "lazy/__init__.py": "",
        "lazy/inner/__init__.py": p.IMPORTS,
        "lazy/inner/_ext.so": p.codec(2),
    }
    env = Env.of(tmp_path / "env", p.captured(tmp_path)[0], make_wheel(tmp_path, files, "py_lazy"))
    assert advice(env.doctor(), "import-order") == ["until then, import lazy.inner._ext before one"]
    assert env.passes("lazy.inner._ext", "one") and not env.passes("one", "lazy.inner._ext")


def test_no_order_is_advised_where_none_works(tmp_path):
    both = Env.of(tmp_path / "both", *p.soname(tmp_path))
    assert not both.passes("one", "two") and not both.passes("two", "one")
    assert advice(both.doctor(), "import-order") == []

    one = p.captured(tmp_path)[0]
    two = package(tmp_path, "two", p.codec(2), source=f"import one\n{p.IMPORTS}")
    drags = Env.of(tmp_path / "drags", one, two)
    assert not drags.passes("two", "one")
    assert advice(drags.doctor(), "import-order") == []


def test_a_repair_that_would_be_refused_is_not_advised(tmp_path):
    env = Env.of(tmp_path / "env", *p.soname(tmp_path))
    assert set(advice(env.doctor(), "repair")) == {f"tfrepair doctor --fix --python {env.python}"}
    for name in ("one", "two"):
        (env.site / f"{name}-1.0.dist-info/INSTALLER").write_text("rpm\n")
    document = env.doctor()
    assert advice(document, "repair") == []
    assert "rpm" in advice(document, "rebuild")[0]
    assert env.doctor(fix=True)["exit_code"] == 1


def publish(folder, wheel, version):
    content = {m.replace("-1.0.", f"-{version}."): data for m, data in members(wheel).items()}
    info = f"two-{version}.dist-info"
    content[f"{info}/METADATA"] = content[f"{info}/METADATA"].replace(
        b": 1.0", f": {version}".encode()
    )
    del content[f"{info}/RECORD"]
    content[f"{info}/RECORD"] = "".join(record_line(*item) for item in content.items()).encode()
    write_zip(folder / wheel.name.replace("-1.0-", f"-{version}-"), content)


@pytest.mark.parametrize("case", ["clean", "not clean", "from a file", "held back"])
def test_a_newer_release_is_named_if_it_is_clean(case, tmp_path, monkeypatch):
    env = Env.of(tmp_path / "env", *p.captured(tmp_path))
    module = p.codec(3) if case == "not clean" else p.codec(3, "-Wl,-Bsymbolic")
    publish(tmp_path / "index", package(tmp_path / "new", "two", module), "2.0")
    for name, value in pip_settings(tmp_path / "index").items():
        monkeypatch.setenv(name, value)
    if case == "from a file":
        (env.site / "two-1.0.dist-info/direct_url.json").write_text('{"url": "file:///two.whl"}')
    if case == "held back":
        unpack(make_wheel(tmp_path, {"app.py": ""}, name="app", requires=["two<2"]), env.site)
    expected = ["two 2.0 has no such error here: pip install two==2.0"] * (case == "clean")
    assert advice(env.doctor(search=True), "upgrade") == expected
    assert advice(env.doctor(), "upgrade") == []


def with_tensorflow(folder, *wheels, requires=()):
    """The miniature in global mode, installed with a RECORD."""
    site = mini_tensorflow(mode="global").site
    files = {str(f.relative_to(site)): f for f in (site / "tensorflow").rglob("*") if f.is_file()}
    return Env.of(
        folder / "env", make_wheel(folder, files, "tensorflow_cpu", requires=requires), *wheels
    )


def test_what_tensorflow_requires_raises_no_alarm(tmp_path):
    wheels = colliding(tmp_path, "needed/x.so", name="needed"), colliding(tmp_path)
    document = with_tensorflow(tmp_path, *wheels, requires=["needed"]).doctor()
    assert [each["name"] for each in document["packages"]] == ["demo"]


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """A package that links an OpenGL dispatcher, whose driver embeds what TensorFlow does."""
    manifest = tmp_path / "vendor.json"
    manifest.write_text(json.dumps({"ICD": {"library_path": str(library(EMBEDS_PROTOBUF))}}))
    monkeypatch.setenv("__EGL_VENDOR_LIBRARY_FILENAMES", str(manifest))
    dispatcher = p.native('extern "C" int draw() { return 42; }', "-Wl,-soname,libEGL.so.1")
    files = {"draws/libEGL.so.1": dispatcher}
    return package(tmp_path, "draws", p.calling("draw", dispatcher), files)


def test_local_mode_is_offered_for_a_driver_and_can_be_undone(driver, tmp_path):
    env = with_tensorflow(tmp_path, driver)
    original, document = env.snapshot(), env.doctor(fix=True)
    assert (found(document), document["exit_code"]) == ({("warning", "exposed-copy")}, 0)
    assert "--local-tensorflow" in advice(document, "opt-in")[0] and env.snapshot() == original

    document = env.doctor(fix=True, local_tensorflow=True, strict=True)
    assert (document["tensorflow"]["mode"], document["exit_code"]) == ("local", 0)
    assert "op library" in document["treatment"]["cures"][0]["costs"][0]
    env.assert_true_records()
    env.doctor(undo=True)
    assert env.snapshot() == original


def test_local_mode_is_refused_if_an_op_needs_the_global_one(driver, tmp_path):
    unlinked = p.native(
        "namespace tensorflow { int ReaderBase(); } int f() { return tensorflow::ReaderBase(); }"
    )
    env = with_tensorflow(tmp_path, driver, make_wheel(tmp_path, {OP: unlinked}))
    original = env.snapshot()
    assert advice(env.doctor(), "opt-in") == []
    document = env.doctor(fix=True, local_tensorflow=True)
    assert OP in document["treatment"]["left"][0]["reason"] and env.snapshot() == original
    assert document["exit_code"] == 1


def test_an_rpath_that_exists_on_this_machine_is_kept(tmp_path):
    (sdk := tmp_path / "sdk").mkdir()
    text = "namespace tensorflow { int ReaderBase(); } int f() { return tensorflow::ReaderBase(); }"
    op = p.native(text, f"-Wl,-rpath,{sdk}:{tmp_path}/gone")
    env = with_tensorflow(tmp_path, make_wheel(tmp_path, {OP: op}))
    (cure,) = env.doctor(fix=True, strict=True)["treatment"]["cures"]
    assert cure["changes"][0]["after"]["rpaths"] == [str(sdk), "$ORIGIN/../../tensorflow"]


def test_a_terminal_gets_a_progress_bar(tmp_path):
    env = Env.of(tmp_path / "env", *p.unique(tmp_path))
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "tfrepair", "doctor", "--python", env.folder, "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs)
    os.close(theirs)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    assert "\r[##########----------] 1/2 reading" in shown and "] 2/2 " in shown
    assert json.loads(done.stdout)["exit_code"] == 1
