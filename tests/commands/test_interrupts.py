"""Signals at any moment, and a full TMPDIR: one line, and nothing left behind."""

import os
import shlex
import signal
import subprocess
import sys
from functools import partial

import pytest

from tests.packages.test_faults import running, wait_for
from tests.support.command import assert_one_line_error
from tests.support.fakes import colliding, pip_settings
from tests.support.mini import OP, faulty_op, mini_tensorflow
from tests.support.wheels import make_wheel, members

pytestmark = pytest.mark.slow

# Signals its whole process group, as a terminal does, at the first call of a function or at the Nth
# call of any. With no such moment, it prints how many calls there were.
DRIVER = """
import os, signal, sys
from tfrepair.cli import main

moment, number, calls, own = sys.argv.pop(1), int(sys.argv.pop(1)), 0, os.getpid()

def watch(frame, event, _):
    global calls
    calls += 1
    if os.getpid() == own and moment in (frame.f_code.co_name, str(calls)):
        sys.settrace(None)
        os.killpg(0, number)

sys.settrace(watch)
try:
    main()
finally:
    print(calls)
"""


def start(command, folder, handling=signal.SIG_DFL, **variables):
    def set_signals():
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, handling)

    (folder / "scratch").mkdir(exist_ok=True)
    return subprocess.Popen(
        [sys.executable, *map(str, command)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=set_signals,
        cwd=folder,
        env={**os.environ, "TMPDIR": str(folder / "scratch"), **variables},
    )


def fix_until(moment, number, folder, **options):
    wheel = make_wheel(folder / "dist", {OP: faulty_op()})
    arguments = ("fix", wheel, "--tensorflow", mini_tensorflow().site, "-j2")
    return start(("-c", DRIVER, moment, int(number), *arguments), folder, **options)


def assert_clean_end(process, folder):
    _, errors = process.communicate()
    wait_for(lambda: not running(process.pid))
    unexpected = [line for line in errors.splitlines() if "demo-1.0" not in line and line]
    assert [line for line in unexpected if "indexing" not in line] == ["error: interrupted"]
    assert process.returncode == 130 and not list((folder / "scratch").iterdir())
    for written in folder.glob("wheelhouse/*"):  # whole, if it got that far
        assert written.suffix == ".whl" and OP in members(written)


@pytest.mark.parametrize(
    ("moment", "number"),
    [
        ("listen", signal.SIGINT),
        ("cb", signal.SIGINT),  # importlib's weak-reference callback, which loses exceptions
        ("_get_default_tempdir", signal.SIGHUP),
        ("_launch", signal.SIGINT),
        ("_adjust_thread_count", signal.SIGTERM),
        ("write_wheel", signal.SIGHUP),
        ("_rmtree_safe_fd", signal.SIGINT),
        ("stop", signal.SIGHUP),
    ],
)
def test_a_signal_at_an_awkward_moment(moment, number, tmp_path):
    assert_clean_end(fix_until(moment, number, tmp_path), tmp_path)


@pytest.mark.corpus
def test_a_signal_at_moments_spread_over_a_run(tmp_path):
    counts = [int(fix_until("never", 0, tmp_path).communicate()[0].split()[-1]) for _ in range(2)]
    for step in range(1, 39):
        number = (signal.SIGINT, signal.SIGHUP, signal.SIGTERM)[step % 3]
        moment = int(min(counts) * (step / 40) ** 0.25)  # the imports come first, and are most
        assert_clean_end(fix_until(moment, number, tmp_path), tmp_path)


def test_under_nohup_a_hangup_is_ignored(tmp_path):
    process = fix_until("write_wheel", signal.SIGHUP, tmp_path, handling=signal.SIG_IGN)
    assert "repaired 1 library" in process.communicate()[0] and process.returncode == 0


def test_a_program_that_another_thread_waits_for_is_ended(tmp_path):
    """pip leaves a scratch file, and then waits for ever on a pipe that stands in for the index."""
    (tmp_path / "pip").mkdir()
    (tmp_path / "pip/__init__.py").touch()
    (tmp_path / "pip/__pip-runner__.py").write_text(
        "import tempfile\ntempfile.mkstemp('.pip')\nopen('index').read()"
    )
    os.mkfifo(tmp_path / "index")
    wheels = [colliding(tmp_path / "dist", name=n, requires=["tensorflow"]) for n in ("one", "two")]
    settings = pip_settings(tmp_path / "index") | {"PYTHONPATH": str(tmp_path)}
    process = start(("-m", "tfrepair", "fix", *wheels, "-j2"), tmp_path, **settings)
    wait_for(lambda: list(tmp_path.glob("scratch/*/*.pip")))
    process.send_signal(signal.SIGHUP)
    assert_clean_end(process, tmp_path)


@pytest.mark.parametrize("tag", ["manylinux_2_28_x86_64", "linux_x86_64"])
def test_a_full_tmpdir(tag, tmp_path):
    """A small file system that only this test's processes see, made larger until the run fits."""
    wheel = make_wheel(tmp_path / "dist", {OP: faulty_op()}, tag=f"py3-none-{tag}")
    fix = [sys.executable, "-m", "tfrepair", "fix", wheel, "--tensorflow", mini_tensorflow().site]
    (tmp_path / "scratch").mkdir()
    size, failures = faulty_op().stat().st_size, 0
    for room in (size // 2, size + 4096, size + 16384, 2 * size, 8 * size):
        script = f"""
            mount -t tmpfs -o size={room} small scratch || exit 99
            TMPDIR=$PWD/scratch {shlex.join(map(str, fix))}
            code=$?; ls -A scratch > left; exit $code"""
        run = partial(subprocess.run, cwd=tmp_path, capture_output=True, text=True)
        done = run(["unshare", "--map-root-user", "--mount", "sh", "-c", script])
        assert done.returncode in (0, 2) and not (tmp_path / "left").read_text(), done
        if not done.returncode:
            break
        failures += 1
        assert_one_line_error(done, "No space left on device")
        assert "auditwheel failed" in done.stderr or "set TMPDIR" in done.stderr
        assert not list(tmp_path.glob("wheelhouse/*"))
    assert failures and not done.returncode
