"""`verify`, on the miniature TensorFlow given a Python face, and on a real one."""

from pathlib import Path

import pytest

import tfrepair
from tests.support import command, packages
from tests.support.command import assert_one_line_error
from tests.support.corpus import CASES
from tests.support.fakes import EMBEDS_PROTOBUF, library, pip_settings, release_wheel
from tests.support.mini import FRAMEWORK, OP, compile_mini, mini_tensorflow
from tests.support.schema import report, valid
from tests.support.toolchain import Toolchain
from tests.support.wheels import make_wheel, members, unpack
from tfrepair.report import terminal

PYTHON_FACE = {
    "tensorflow/__init__.py": f"""
import ctypes, os, sys
try:
    from tensorflow.python import pywrap_dlopen_global_flags as flags
except ImportError:
    flags = None
if flags: flags.set_dlopen_flags()
framework = ctypes.CDLL(os.path.dirname(__file__) + "/{FRAMEWORK}", sys.getdlopenflags())
if flags: flags.reset_dlopen_flags()
load_op_library = ctypes.CDLL
""",
    "tensorflow/python/client/pywrap_tf_session.py": """
from tensorflow import framework
registered = framework._ZN10tensorflow12IsRegisteredEPKc
TF_GetAllOpList = lambda: [op for op in ("Demo", "Other") if registered(op.encode()) & 1]
TF_GetBuffer = TF_DeleteBuffer = list
""",
    "tensorflow/core/framework/op_def_pb2.py": """
from types import SimpleNamespace
class OpList:
    def ParseFromString(self, names): self.op = [SimpleNamespace(name=name) for name in names]
""",
}
REGISTERS = 'static OpDefBuilder demo("Demo");\n'
OWN_CHECKSUM = 'extern "C" int crc32(int) { return 5; } int sum() { return crc32(0); }\n'
EMPTY_STRING = "_ZN6google8protobuf8internal26fixed_address_empty_stringE"
# In global mode TensorFlow's NextId stands in for this one.
ABORTS_IF_MIXED = """#include <cstdlib>
namespace google::protobuf::internal { int NextId() { return -1; } long allocations; }
static bool checked = google::protobuf::internal::NextId() == -1 || (abort(), true);
"""


@pytest.fixture(scope="module")
def tensorflow_wheel(tmp_path_factory):
    files = {**PYTHON_FACE, f"tensorflow/{FRAMEWORK}": mini_tensorflow().package / FRAMEWORK}
    return release_wheel(tmp_path_factory.mktemp("tensorflow"), "2.99.0", files=files)


@pytest.fixture(scope="module")
def target(tensorflow_wheel):
    return unpack(tensorflow_wheel, tensorflow_wheel.parent / "site")


@pytest.fixture(scope="module")
def global_target(tensorflow_wheel):
    site = unpack(tensorflow_wheel, tensorflow_wheel.parent / "global")
    (site / "tensorflow/python/pywrap_dlopen_global_flags.py").touch()
    return site


def sharing_wheel(folder, files=None):
    """An op with an exported copy of the miniature's messages and runtime."""
    copy = [compile_mini(Toolchain(), file) for file in ("runtime.cc", "messages.cc")]
    link = [*copy, *mini_tensorflow().link_flags, "-Wl,-rpath,$ORIGIN/../../tensorflow"]
    text = REGISTERS + "void* made() { return new OpDef; }"
    return make_wheel(folder, {OP: library(text, *link), **(files or {})})


def op_wheel(folder, text=REGISTERS, package="", rpath=True, **options):
    link = [*mini_tensorflow().link_flags, *["-Wl,-rpath,$ORIGIN/../../tensorflow"] * rpath]
    files = {OP: library(text, *link), "demo/__init__.py": package}
    return make_wheel(folder, files, **options)


def failures(document):
    """{(mode, order, stage): "outcome: problems"} of the runs that did not pass."""
    (verification,) = valid(document)["wheels"][0]["verifications"]
    return {
        (run["mode"], run["order"], run["stage"]): f"{run['outcome']}: {' '.join(run['problems'])}"
        for run in verification["runs"]
        if run["outcome"] != "passed"
    }


@pytest.mark.slow
def test_the_script_runs_in_both_modes_and_both_orders(target, tmp_path):
    package = "import sys; after_tensorflow = 'tensorflow' in sys.modules"
    script = tmp_path / "script.py"
    script.write_text(
        "import ctypes, demo\n"
        "is_global = hasattr(ctypes.CDLL(None), '_ZN10tensorflow8NewOpDefEv') and bool(tf)\n"
        f"print(is_global, demo.after_tensorflow, file=open({str(tmp_path / 'seen')!r}, 'a'))\n"
    )
    (tmp_path / "demo.py").write_text("raise SystemExit('the source tree was imported')")
    wheel = op_wheel(tmp_path, package=package)
    document = report("verify", wheel, "--tensorflow", target, "--script", script, cwd=tmp_path)
    assert document["wheels"][0]["status"] == "verified"
    assert document["wheels"][0]["verifications"][0]["ops"] == {OP: ["Demo"]}
    seen = (tmp_path / "seen").read_text().splitlines()
    assert seen == ["False True", "False False", "True True", "True False"]


@pytest.mark.slow
def test_a_crash_is_found_in_its_mode_and_fix_cures_it(target, tmp_path):
    wheel = make_wheel(tmp_path, {OP: library(ABORTS_IF_MIXED)})
    document = tfrepair.verify(wheel, tensorflow=target)
    crash = f"crash: loading {OP}: the process ended with SIGABRT"
    assert failures(document) == {("global", "tensorflow-first", "libraries"): crash}
    assert document["exit_code"] == 1
    assert "verification failed in 1 of 4 runs (crash)" in terminal.render(document)

    fixed = tfrepair.fix(wheel, tensorflow=target, wheel_dir=tmp_path / "out", verify=True)
    assert not failures(fixed) and (tmp_path / "out" / wheel.name).exists()


@pytest.mark.slow
def test_fix_verify_writes_nothing_if_the_script_fails(target, tmp_path):
    (tmp_path / "script.py").write_text("assert 1 + 1 == 3, 'wrong sum'")
    wheel = make_wheel(tmp_path, {OP: library(EMBEDS_PROTOBUF)})
    arguments = ("--tensorflow", target, "--verify", "--script", "script.py")
    document = report("fix", wheel, *arguments, code=1, cwd=tmp_path)
    problem = "error: running the script: AssertionError: wrong sum"
    assert list(failures(document).values()) == [problem] * 4
    assert (document["wheels"][0]["status"], document["wheels"][0]["output"]) == ("refused", None)
    assert not (tmp_path / "wheelhouse").exists()


@pytest.mark.slow
def test_a_hang_is_ended_with_what_it_started(target, tmp_path):
    package = f"""
import ctypes, subprocess, sys, time
if hasattr(ctypes.CDLL(None), '_ZN10tensorflow8NewOpDefEv'):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    open({str(tmp_path / "child")!r}, "w").write(str(child.pid))
    time.sleep(600)
"""
    document = tfrepair.verify(op_wheel(tmp_path, package=package), tensorflow=target, timeout=5)
    hang = "hang: importing demo: still running after 5 s"
    assert failures(document) == {("global", "tensorflow-first", "python"): hang}
    child = Path("/proc", (tmp_path / "child").read_text(), "cmdline")
    assert not child.exists() or not child.read_text()


@pytest.mark.slow
def test_without_an_rpath_only_the_other_order_fails(target, tmp_path):
    found = failures(tfrepair.verify(op_wheel(tmp_path, rpath=False), tensorflow=target))
    assert set(found) == {(mode, "wheel-first", "libraries") for mode in ("local", "global")}
    assert all(f"{FRAMEWORK}: cannot open" in problem for problem in found.values())


@pytest.mark.slow
def test_missing_ops(target, tmp_path):
    document = tfrepair.verify(op_wheel(tmp_path), tensorflow=target, ops=["Demo", "Other"])
    assert set(failures(document).values()) == {"missing-op: not registered: Other"}

    silent = op_wheel(tmp_path, 'void later() { OpDefBuilder("Demo"); }')
    problem = f"missing-op: {OP} defines ops, and TensorFlow received none"
    assert set(failures(tfrepair.verify(silent, tensorflow=target)).values()) == {problem}
    assert not failures(tfrepair.verify(silent, tensorflow=target, skip=["_op.*"]))


@pytest.mark.slow
def test_a_tensorflow_wheel_and_the_requirements_are_installed(tensorflow_wheel, tmp_path):
    """The helper asks for `tensorflow`, which is not on offer: the target must stand for it."""
    helper = {"helper.py": ""}
    make_wheel(tmp_path / "index", helper, "helper", "py3-none-any", ["tensorflow>=2"])
    wheel = op_wheel(tmp_path, package="import helper", requires=["helper", "tensorflow"])
    arguments, env = (
        ("verify", wheel, "--tensorflow", tensorflow_wheel),
        pip_settings(tmp_path / "index"),
    )
    assert not failures(report(*arguments, env=env))
    found = failures(report(*arguments, "--no-deps", code=1, env=env))
    assert len(found) == 4 and all("No module named 'helper'" in text for text in found.values())


@pytest.mark.parametrize(
    ("release", "numpy"), [("2.11.1", "1.26.4"), ("2.22.0", "2.5.5"), ("2.99.0", "2.6.0")]
)
def test_tensorflow_is_installed_with_a_numpy_that_it_can_import(release, numpy, tmp_path):
    for version in ("1.26.4", "2.5.5", "2.6.0"):
        module = {"numpy.py": f"version = {version!r}"}
        release_wheel(tmp_path / "index", version, "numpy", module, "py3-none-any")
    files = {**PYTHON_FACE, f"tensorflow/{FRAMEWORK}": mini_tensorflow().package / FRAMEWORK}
    files["tensorflow/__init__.py"] += f"import numpy; assert numpy.version == {numpy!r}"
    tensorflow = release_wheel(tmp_path, release, files=files, requires=["numpy>=1.20"])
    arguments = ("verify", op_wheel(tmp_path), "--tensorflow", tensorflow)
    assert not failures(report(*arguments, env=pip_settings(tmp_path / "index")))


def bindings(document):
    (verification,) = valid(document)["wheels"][0]["verifications"]
    return {entry["library"]: entry for entry in verification["bindings"]}


@pytest.mark.slow
def test_a_silent_capture_fails_without_a_script_until_it_is_repaired(global_target, tmp_path):
    wheel = make_wheel(tmp_path, {OP: library(OWN_CHECKSUM)})
    document = tfrepair.verify(wheel, tensorflow=global_target)
    problem = f"{OP}: TensorFlow's {FRAMEWORK} took 1 symbol that must stay in the wheel: crc32"
    assert failures(document) == {
        ("global", "tensorflow-first", "libraries"): f"misbound: {problem}"
    }
    assert (document["exit_code"], bindings(document)[OP]["not_isolated"]) == (1, ["crc32"])
    assert "0 of 1 stayed isolated" in terminal.render(document)

    fixed = tfrepair.fix(wheel, tensorflow=global_target, wheel_dir=tmp_path / "out", verify=True)
    assert not failures(fixed) and not bindings(fixed)[OP]["captured"]


@pytest.mark.slow
def test_what_else_tensorflow_captured_is_listed_in_every_format(global_target, tmp_path):
    """The checksum is the library's own, and TF_Version is null without TensorFlow."""
    probe = 'extern "C" [[gnu::weak]] int TF_Version(); bool found() { return TF_Version; }'
    wheel = make_wheel(tmp_path, {OP: library(OWN_CHECKSUM + probe)})
    arguments = ("--tensorflow", global_target, "--ignore", "exposed-copy")
    files = [tmp_path / "report.md", tmp_path / "report.html"]
    document = report("verify", wheel, *arguments, *(f"--report={file}" for file in files))
    captured = bindings(document)[OP]["captured"]
    assert sorted(name for names in captured.values() for name in names) == ["TF_Version", "crc32"]
    for text in (terminal.render(document), *(file.read_text() for file in files)):
        assert "TensorFlow captured 2 others" in text and "crc32" in text

    (verification,) = document["wheels"][0]["verifications"]
    verification["bindings"] = None
    assert "not read, which is possible only on Linux" in terminal.render(valid(document))
    del verification["bindings"]  # as in a report that an earlier release stored
    assert "Bindings" not in terminal.render(valid(document))


@pytest.mark.slow
def test_a_copy_that_must_be_shared_fails_until_it_is_repaired(target, tmp_path):
    wheel = sharing_wheel(tmp_path)
    document = tfrepair.verify(wheel, tensorflow=target)
    found = failures(document)
    assert found["local", "tensorflow-first", "libraries"].startswith(
        f"misbound: {OP}: _op.so took"
    )
    assert EMPTY_STRING in bindings(document)[OP]["not_shared"]

    fixed = tfrepair.fix(wheel, tensorflow=target, wheel_dir=tmp_path / "out", verify=True)
    assert not failures(fixed) and bindings(fixed)[OP]["shared"] > 0


@pytest.mark.slow
def test_a_repair_that_the_loader_does_not_honour_fails(target, tmp_path):
    """The package preloads another protobuf, and a later step put one library back as it was."""
    other = library("namespace google::protobuf::internal { Text fixed_address_empty_string; }")
    package = f"""import ctypes
ctypes.CDLL({str(other)!r}, ctypes.RTLD_GLOBAL)
for name in ("sum.so", "ops/_op.so"): ctypes.CDLL(f"{{__path__[0]}}/{{name}}")
"""
    files = {"demo/__init__.py": package, "demo/sum.so": library(OWN_CHECKSUM)}
    fixed, _ = command.fix(sharing_wheel(tmp_path, files), target, tmp_path / "out")
    kept = {name: data for name, data in members(fixed).items() if not name.endswith("RECORD")}
    undone = make_wheel(tmp_path / "undone", kept | files)
    document = tfrepair.verify(undone, tensorflow=target)
    assert bindings(document)["demo/sum.so"]["not_isolated"] == ["crc32"]
    assert bindings(document)[OP]["not_shared"] == [EMPTY_STRING]
    assert failures(document)["local", "tensorflow-first", "python"].startswith("misbound")


def test_what_cannot_be_run_is_an_error(target, tmp_path):
    foreign = make_wheel(tmp_path, {}, tag="py3-none-win_amd64")
    result = tfrepair.verify(foreign, tensorflow=target)
    assert "is for win_amd64, and this is Linux" in result["wheels"][0]["error"]
    with pytest.raises(tfrepair.TfrepairError, match="no such file"):
        tfrepair.verify(foreign, tensorflow=target, script=tmp_path / "absent.py")
    done = command.tfrepair("fix", foreign, "--script", "x.py")
    assert_one_line_error(done, "--script runs only with --verify")


@pytest.mark.corpus
def test_decision_forests_fails_as_published_and_passes_repaired(tmp_path):
    case = CASES["decision-forests"]
    (tmp_path / "script.py").write_text(case.script)
    arguments = (case.published(), "--tensorflow", case.env(), "--script", tmp_path / "script.py")
    document = report("verify", *arguments, code=1, timeout=1800)
    assert {mode for mode, _, stage in failures(document) if stage == "python"} == {"global"}
    assert case.symptom in terminal.render(document)

    document = report("fix", *arguments, "--verify", "-w", tmp_path / "out", timeout=1800)
    ops = document["wheels"][0]["verifications"][0]["ops"]
    assert any("SimpleMLInferenceOp" in names for names in ops.values())
    assert len(list((tmp_path / "out").iterdir())) == 1


def test_neighbours_are_tried_beside_tensorflow(target, tmp_path):
    one, two = packages.captured(tmp_path)
    (script := tmp_path / "smoke.py").write_text(packages.script("one", "two"))
    options = {"beside": one, "tensorflow": target, "script": script}

    def outcomes(document):
        verifications = valid(document)["wheels"][0]["verifications"]
        assert len(verifications) == 2
        return {run["outcome"] for each in verifications for run in each["runs"]}

    before = tfrepair.verify(two, **options)
    assert before["exit_code"] == 1 and "error" in outcomes(before)
    after = tfrepair.fix(two, verify=True, wheel_dir=tmp_path / "out", **options)
    assert after["exit_code"] == 0 and outcomes(after) == {"passed"}


@pytest.mark.parametrize(
    ("fails_if", "skipped", "code"), [("flags", ["global"], 0), ("True", [], 1)]
)
def test_a_mode_in_which_tensorflow_fails_by_itself(
    fails_if, skipped, code, tensorflow_wheel, tmp_path
):
    site = unpack(tensorflow_wheel, tmp_path / "site")
    with (site / "tensorflow/__init__.py").open("a") as file:
        file.write(f"if {fails_if}: os.abort()")
    link = [*mini_tensorflow().link_flags, "-Wl,-rpath,$ORIGIN/../../tensorflow"]
    wheel = make_wheel(tmp_path, {OP: library(REGISTERS, *link)})
    document = valid(tfrepair.verify(wheel, tensorflow=site))
    (verification,) = document["wheels"][0]["verifications"]
    assert (list(verification.get("skipped", ())), document["exit_code"]) == (skipped, code)
    assert ("Not run in global mode" in terminal.render(document)) == bool(skipped)
