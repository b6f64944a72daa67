"""`doctor` on environments of the miniature TensorFlow, and on a real one."""

import shutil
import sys
import venv

import pytest

import tfrepair
from tests.support import command
from tests.support.cache import download, run
from tests.support.command import assert_one_line_error
from tests.support.corpus import CASES
from tests.support.fakes import caller, colliding, library
from tests.support.mini import OP, mini_tensorflow
from tests.support.packages import native
from tests.support.schema import report, valid
from tests.support.tensorflow import assert_passes, tensorflow
from tests.support.wheels import install, make_wheel, unpack
from tfrepair.commands.doctor.symbols import symbol_in
from tfrepair.report import terminal

PLUGIN = 'extern "C" void SE_InitPlugin() {}'


@pytest.fixture
def site(tmp_path):
    """A virtual environment's site-packages, with a TensorFlow that must not be imported."""
    venv.create(tmp_path / "env", symlinks=True)
    folder = tmp_path / "env/lib/python{}.{}/site-packages".format(*sys.version_info)
    mini = mini_tensorflow(mode="global")
    for entry in mini.site.glob("tensorflow*"):
        (folder / entry.name).symlink_to(entry)
    return folder


def actions(package):
    return [advice["action"] for advice in package["advice"]]


def test_each_package_gets_its_cure_and_none_is_run(site, tmp_path):
    unpack(colliding(tmp_path, name="collides"), site)
    unpack(caller(tmp_path, "Old", "tensorflow<2.17", name="older"), site)
    unpack(make_wheel(tmp_path, {"fine/_x.so": library("int x;")}, name="fine"), site)
    trap = f"import pathlib; pathlib.Path({str(tmp_path / 'ran')!r}).touch()\n"
    for name in ("hook.pth", "sitecustomize.py"):
        (site / name).write_text(trap)

    document = report("doctor", "--python", tmp_path / "env/bin/python", code=1)
    assert document["examined"] == ["collides 1.0", "fine 1.0", "older 1.0"]
    collides, older = document["packages"]
    assert (collides["name"], actions(collides)) == ("collides", ["repair", "import-order"])
    assert (older["name"], actions(older)) == ("older", ["pin"])
    assert "pip install 'tensorflow-cpu<2.17'" in terminal.render(document)
    assert not (tmp_path / "ran").exists()


def test_a_repaired_package_is_no_longer_named(site, tmp_path):
    fixed = tfrepair.fix(colliding(tmp_path), tensorflow=site, wheel_dir=tmp_path / "out")
    unpack(fixed["wheels"][0]["output"], site)
    document = valid(tfrepair.doctor(site, strict=True))
    assert (document["examined"], document["packages"]) == (["demo 1.0"], [])
    assert document["exit_code"] == 0


def test_a_damaged_library_is_never_healthy(site, tmp_path):
    unpack(colliding(tmp_path), site)
    file = site / "demo/_native.so"
    file.write_bytes(file.read_bytes()[:500])
    done = command.tfrepair("doctor", "--python", site)
    assert_one_line_error(done, "demo/_native.so", "damaged")


@pytest.mark.parametrize("guarded", [False, True])
def test_a_plugin_folder_that_is_reached_twice(guarded, site, tmp_path, monkeypatch):
    wheel = make_wheel(tmp_path, {"tensorflow-plugins/libdevice.so": library(PLUGIN)})
    if guarded:
        wheel = tfrepair.fix(wheel, tensorflow=site, wheel_dir=tmp_path / "out")["wheels"][0][
            "output"
        ]
    unpack(wheel, site)
    assert tfrepair.doctor(tmp_path / "env")["plugin_folders"] == []

    second = str(site).replace("/lib/", "/lib64/")
    monkeypatch.setenv("PYTHONPATH", second)
    document = valid(tfrepair.doctor(tmp_path / "env"))
    (folder,) = document["plugin_folders"]
    assert sorted(folder["paths"]) == [str(site), second]
    assert folder["unguarded"] == ([] if guarded else ["libdevice.so"])
    assert document["exit_code"] == (not guarded)


def test_an_environment_without_tensorflow_or_python(site, tmp_path):
    (site / "tensorflow").unlink()
    document = valid(tfrepair.doctor(tmp_path / "env"))
    assert (document["tensorflow"], document["exit_code"]) == (None, 0)
    for python, words in (
        (tmp_path / "env/include", "no Python and no installed package"),
        (tmp_path / "absent", "cannot run"),
        (shutil.which("true"), "does not answer as a Python"),
    ):
        with pytest.raises(tfrepair.TfrepairError, match=words):
            tfrepair.doctor(python)


@pytest.mark.parametrize(
    "text",
    [
        "_ZN3tsl1fEv",
        "ImportError: /a b/op.so: undefined symbol: _ZN3tsl1fEv\n",
        "op.so: undefined symbol: _ZN3tsl1fEv, version tensorflow",
        "_ZN3tsl1fEv@tensorflow",
        "dlopen(op.dylib, 0x0006): symbol not found in flat namespace '__ZN3tsl1fEv'",
        "Symbol not found: __ZN3tsl1fEv\n  Referenced from: op.dylib",
        "Error relocating op.so: _ZN3tsl1fEv: symbol not found",
        "__ZN3tsl1fEv",
    ],
)
def test_the_symbol_is_taken_from_the_message(text):
    assert symbol_in(text) == "_ZN3tsl1fEv"


@pytest.mark.parametrize("name", ["_ZN10tensorflow10ReaderBaseEv", "tensorflow::ReaderBase()"])
def test_a_symbol_that_an_unlinked_library_provides(name, site, tmp_path):
    document = valid(tfrepair.find_symbol(name, site))
    assert document["demangled"] == "tensorflow::ReaderBase()"
    assert [p["library"] for p in document["providers"]] == ["tensorflow/libtensorflow_cc.so.2"]
    assert "must link libtensorflow_cc.so.2" in terminal.render(document)
    assert document["exit_code"] == 0


@pytest.mark.parametrize(
    ("symbol", "difference"),
    [
        ("_ZN10tensorflow12IsRegisteredEi", "another signature"),
        ("_ZN3tsl12IsRegisteredEPKc", "in namespace tensorflow, not tsl"),
        ("_ZN10tensorflow5OpDef5ClearEv", "tensorflow::OpDef is there, but without this member"),
        ("_ZN4absl12lts_202301253NowEv", "abseil lts_20250814, where lts_20230125 is needed"),
        ("_ZN3tsl3LogERKSs", "C++ ABI libstdc++ (_GLIBCXX_USE_CXX11_ABI=1), where"),
    ],
)
def test_a_near_match_shows_the_mismatch(symbol, difference, site, tmp_path):
    offers = """#include <string>
namespace absl::lts_20250814 { void Now() {} }
namespace tsl { void Log(const std::string&) {} }"""
    needs = f'void wanted() asm("{symbol}");\nvoid call() {{ wanted(); }}'
    unpack(make_wheel(tmp_path, {"offers/x.so": library(offers), OP: library(needs)}), site)
    document = valid(tfrepair.find_symbol(f"undefined symbol: {symbol}", site))
    assert (document["exit_code"], document["providers"]) == (1, [])
    assert document["near_matches"][0]["difference"].startswith(difference)
    assert document["needed_by"] == [{"package": "demo 1.0", "library": OP}]
    assert actions(document) == ["pin"] * ("absl" not in symbol) + ["rebuild"]
    # TensorFlow has nothing to do with what the package itself offers.
    is_own = document["near_matches"][0]["library"] == "offers/x.so"
    assert ("tensorflow" in document["advice"][-1]["text"]) != is_own


@pytest.mark.parametrize("offered", [0, 1])
@pytest.mark.parametrize(
    ("declaration", "call"),
    [
        ("void Log(std::string)", 'Log("")'),
        ("void Log(int, const std::vector<std::string>&)", "Log(1, {})"),
        ("std::string Name()", "Name()"),  # only a tag tells them apart
        ("void Take(std::list<int>*)", "Take(nullptr)"),
    ],
)
def test_an_abi_mismatch_is_called_by_that_name(declaration, call, offered, site, tmp_path):
    start = f"#include <list>\n#include <string>\n#include <vector>\nnamespace tsl {{ {declaration}"
    offers = native(f"{start} {{ throw 0; }} }}", f"-D_GLIBCXX_USE_CXX11_ABI={offered}")
    needs = f"{start}; }} void call() {{ tsl::{call}; }}"
    needs = native(needs, f"-D_GLIBCXX_USE_CXX11_ABI={1 - offered}")
    unpack(make_wheel(tmp_path, {"offers/x.so": offers, OP: needs}), site)
    (symbol,) = [name for name in run("nm", "-Du", needs).split() if name.startswith("_ZN3tsl")]
    text = terminal.render(valid(tfrepair.find_symbol(f"undefined symbol: {symbol}", site)))
    assert "C++ ABI mismatch" in text
    assert f"with -D_GLIBCXX_USE_CXX11_ABI={offered}" in text


@pytest.mark.slow
@pytest.mark.parametrize(("version", "named"), [("0.1.99", ["sentencepiece"]), ("0.2.0", [])])
def test_sentencepiece_beside_real_tensorflow(version, named, tmp_path):
    env = tensorflow("2.21.0")
    folder = install(download(f"sentencepiece=={version}"), tmp_path / "site", env)
    document = report("doctor", "--python", env, code=len(named), env={"PYTHONPATH": str(folder)})
    assert f"sentencepiece {version}" in document["examined"]
    assert [package["name"] for package in document["packages"]] == named
    if named:  # the import order that it advises does avoid the crash
        assert "import-order" in actions(document["packages"][0])
        script = f"import sentencepiece, tensorflow as tf\n{CASES['sentencepiece'].script}"
        assert_passes(env, script, folder, modes=[None])
