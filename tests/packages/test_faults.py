"""Kills, full disks, unwritable folders, damaged caches and concurrent runs."""

import contextlib
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from tests.support.command import assert_one_line_error, report, tfrepair
from tests.support.mini import OP, faulty_op, mini_tensorflow
from tests.support.wheels import make_wheel, members
from tfrepair.commands.common import tasks
from tfrepair.model import Edit, Platform
from tfrepair.packages.wheel.archive import open_wheel

pytestmark = pytest.mark.slow


@pytest.fixture
def wheel(tmp_path):
    return make_wheel(tmp_path, {OP: faulty_op(), "demo/weights": os.urandom(4 << 20)})


def fix_arguments(wheel, folder):
    return ["fix", wheel, "--tensorflow", mini_tensorflow().site, "-w", folder]


@pytest.mark.parametrize("room", [4 << 10, 2 << 20], ids=["in scratch", "in the output"])
def test_full_disk(room, wheel, tmp_path):
    original = wheel.read_bytes()
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (room, room))
    variables = {"PYTHONDONTWRITEBYTECODE": "1"}  # Python would keep a truncated .pyc
    done = tfrepair(*fix_arguments(wheel, tmp_path / "out"), preexec_fn=limit, env=variables)
    assert_one_line_error(done, "File too large")
    assert not list(tmp_path.glob("out/*"))
    assert wheel.read_bytes() == original


def test_output_folder_that_cannot_be_made(wheel):
    assert_one_line_error(tfrepair(*fix_arguments(wheel, wheel / "out")), "cannot write")


def test_output_in_the_inputs_own_folder(wheel, tmp_path):
    original = wheel.read_bytes()
    (tmp_path / "link").symlink_to(tmp_path)
    for folder in (tmp_path, tmp_path / "link"):
        assert_one_line_error(tfrepair(*fix_arguments(wheel, folder)), "--wheel-dir")
    assert wheel.read_bytes() == original


def test_one_bad_wheel_does_not_stop_the_rest(wheel, tmp_path):
    bad = make_wheel(tmp_path, {OP: faulty_op().read_bytes()[:999]}, name="bad")
    document = report(*fix_arguments(bad, tmp_path / "out"), wheel, code=2)
    assert [found["status"] for found in document["wheels"]] == ["failed", "repaired"]
    assert [file.name for file in (tmp_path / "out").iterdir()] == [wheel.name]


def running(session):
    """The live processes of a session."""
    found = []
    for status in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, _, owner = status.read_text().rpartition(")")[2].split()[:4]
            found += [status.parent.name] * (int(owner) == session and state != "Z")
    return found


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_ends_the_workers_and_leaves_no_wheel(number, tmp_path):
    files = {f"demo/_op{index}.so": faulty_op() for index in range(300)}
    wheel = make_wheel(tmp_path, files)
    original, scratch = wheel.read_bytes(), tmp_path / "scratch"
    scratch.mkdir()
    process = subprocess.Popen(
        [sys.executable, "-m", "tfrepair", *fix_arguments(wheel, tmp_path / "out"), "-j2"],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell's background job would hand on that it ignores Ctrl-C.
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
        env={**os.environ, "TMPDIR": str(scratch)},
    )
    wait_for(lambda: len(running(process.pid)) >= 3)
    wait_for(lambda: any(names for _, _, names in os.walk(scratch)))
    process.send_signal(number)
    _, errors = process.communicate()
    wait_for(lambda: not running(process.pid))
    assert not list(tmp_path.glob("out/*")) and wheel.read_bytes() == original
    if number != signal.SIGKILL:
        assert process.returncode == 130 and "Traceback" not in errors
        assert not list(scratch.iterdir())


def test_edit_that_is_run_again_after_a_crash_starts_from_the_original(wheel, tmp_path):
    member, source, result = open_wheel(wheel).members[OP], tmp_path / "0", tmp_path / "0e"
    reading = tasks.Reading(OP, OP, [Platform("elf", "x86_64")], [], ())
    tasks.read_library(member, reading, source)
    edit = Edit(add_needed=("libm.so.7",))
    tasks.edit_library(source, member, result, reading, "x86_64", edit)
    once = result.read_bytes()
    result.write_bytes(once[:1000])
    tasks.edit_library(source, member, result, reading, "x86_64", edit)
    assert result.read_bytes() == once != member.read()


def check(wheel, cache):
    arguments = ("check", wheel, "--tensorflow", mini_tensorflow().site)
    return report(*arguments, code=1, env={"TFREPAIR_CACHE_DIR": str(cache)})


def test_damaged_cache_entry_is_rebuilt(wheel, tmp_path):
    expected = check(wheel, tmp_path / "cache")
    entries = {file: file.read_bytes() for file in (tmp_path / "cache/index").iterdir()}
    assert len(entries) == 2
    for file, content in entries.items():
        for damaged in (b"", content[:20] + b"\xff" + content[21:]):
            file.write_bytes(damaged)
            assert check(wheel, tmp_path / "cache") == expected
            assert file.read_bytes() == content


def test_cache_that_cannot_be_written(wheel, tmp_path):
    # Permissions do not stop root, and /proc takes no new folder from anyone.
    assert check(wheel, "/proc/tfrepair") == check(wheel, tmp_path / "cache")


def test_cache_follows_the_targets_content(tmp_path):
    target = shutil.copytree(mini_tensorflow().site, tmp_path / "target")
    wheel = make_wheel(tmp_path, {OP: faulty_op()})
    variables = {"TFREPAIR_CACHE_DIR": str(tmp_path / "cache")}
    report("fix", wheel, "--tensorflow", target, "--dry-run", env=variables)
    arguments = ("check", wheel, "--tensorflow", mini_tensorflow().site, "-v")
    assert "indexing" not in tfrepair(*arguments, env=variables).stderr
    assert sorted(file.suffix for file in (tmp_path / "cache/index").iterdir()) == [
        "",
        ".ref",
        ".ref",
    ]
    shutil.copytree(mini_tensorflow(flags=("-DOTHER_LAYOUT",)).site, target, dirs_exist_ok=True)
    report("fix", wheel, "--tensorflow", target, "--dry-run", env=variables, code=1)


def test_concurrent_runs_share_a_cache_and_an_output_folder(wheel, tmp_path):
    variables = {"TFREPAIR_CACHE_DIR": str(tmp_path / "cache")}
    arguments = fix_arguments(wheel, tmp_path / "out")
    with ThreadPoolExecutor(3) as pool:
        documents = list(pool.map(lambda _: report(*arguments, env=variables), range(3)))
    assert documents[0] == documents[1] == documents[2]
    (output,) = (tmp_path / "out").iterdir()
    assert members(output)["demo/weights"] == members(wheel)["demo/weights"]
