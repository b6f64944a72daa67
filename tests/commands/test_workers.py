"""Worker processes that crash, are killed or are no longer wanted. Nothing may wait for ever."""

import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from tests.packages.test_faults import wait_for
from tfrepair.commands.common.workers import Workers
from tfrepair.support.errors import InputError

pytestmark = pytest.mark.timeout(120)
LARGE = 4 << 20  # more than any pipe holds


def die_in_the_result(marker, dying):
    """The worker sends the start of its result, and is killed there the first `dying` times."""
    with marker.open("ab") as file:
        earlier = file.tell()
        file.write(b".")
    if earlier < dying:
        from multiprocessing.connection import Connection

        def send(connection, data):
            os.write(connection.fileno(), data[:100])
            if len(data) > 100:
                signal.raise_signal(signal.SIGKILL)

        Connection._send = send
    return bytes(LARGE)


def test_a_result_is_not_kept_once_it_has_been_taken():
    with Workers(1) as workers:
        results = workers.start([("demo/op.so", set)] * 3)
        first = weakref.ref(next(results))
        next(results)
        assert first() is None


def test_an_exception_arrives_with_its_traceback_and_the_worker_goes_on():
    with Workers(1) as workers:
        (before,) = workers.start([("which", os.getpid)])
        with pytest.raises(FileNotFoundError) as raised:
            list(workers.start([("demo/op.so", Path("missing").read_bytes)]))
        assert "in read_bytes" in str(raised.value.__cause__)
        assert list(workers.start([("which", os.getpid)])) == [before]


def test_crash_in_a_worker_names_its_member_and_spares_the_others():
    with Workers(2) as workers:
        crashing = workers.start([("demo/bad.so", partial(signal.raise_signal, signal.SIGKILL))])
        others = workers.start([("demo/good.so", partial(pow, 2, 5))] * 4)
        with pytest.raises(InputError, match=r"demo/bad\.so: the process working on it crashed"):
            list(crashing)
        assert list(others) == [32] * 4
        assert list(workers.start([("later", partial(pow, 2, 6))])) == [64]


def test_a_worker_that_dies_in_the_middle_of_its_result(tmp_path):
    with Workers(2) as workers:
        once = partial(die_in_the_result, tmp_path / "once", 1)
        assert list(workers.start([("demo/op.so", once)])) == [bytes(LARGE)]
        assert (tmp_path / "once").read_text() == ".."
        with pytest.raises(InputError, match=r"demo/op\.so: the process working on it crashed"):
            list(workers.start([("demo/op.so", partial(die_in_the_result, tmp_path / "ever", 9))]))


def test_a_worker_that_was_killed_while_idle_is_replaced():
    with Workers(1) as workers:
        (worker,) = workers.start([("which", os.getpid)])
        os.kill(worker, signal.SIGKILL)
        assert list(workers.start([("demo/op.so", partial(len, bytes(LARGE)))])) == [LARGE]


@pytest.mark.parametrize("large", ["results", "tasks"])
def test_stopping_with_large_messages_on_their_way(large, monkeypatch):
    raised = []
    monkeypatch.setattr(threading, "excepthook", raised.append)
    work = partial(bytes, LARGE) if large == "results" else partial(len, bytes(LARGE))
    for _ in range(10):
        with Workers(2) as workers:
            (worker,) = workers.start([("which", os.getpid)])
            results = workers.start([("demo/op.so", work)] * 50)
            next(results)
        assert not Path(f"/proc/{worker}").exists()
    assert not raised


def test_stopping_interrupts_the_threads_that_wait(tmp_path):
    with ThreadPoolExecutor(2) as threads, Workers(1) as workers:
        tasks = [(tmp_path / "begun").touch, partial(time.sleep, 600)]
        waiting = [
            threads.submit(list, workers.start([("demo/op.so", task) for task in tasks]))
            for _ in range(2)
        ]
        wait_for((tmp_path / "begun").exists)
    assert all(isinstance(w.exception(), (KeyboardInterrupt, CancelledError)) for w in waiting)
    with pytest.raises(KeyboardInterrupt):
        workers.start([("later", int)])


def test_abandoned_tasks_are_not_run(tmp_path):
    gate = tmp_path / "gate"  # opening it waits for the other end
    os.mkfifo(gate)
    with Workers(1) as workers:
        tasks = [partial(pow, 2, 1), gate.read_bytes, (tmp_path / "ran").touch]
        results = workers.start([("demo/a.so", task) for task in tasks])
        assert next(results) == 2
        with gate.open("wb"):  # the worker is in the second task until this is closed
            results.close()
        assert list(workers.start([("later", partial(pow, 2, 6))])) == [64]
    assert not (tmp_path / "ran").exists()


def test_a_script_that_every_spawned_worker_fails_to_import(tmp_path):
    """As on macOS and Windows, where a script lacks `if __name__ == "__main__"`."""
    (script := tmp_path / "script.py").write_text(
        "import functools, signal\n"
        "from tfrepair.commands.common.workers import Workers\n"
        "assert __name__ == '__main__'\n"
        "with Workers(1) as workers:\n"
        "    list(workers.start([('op.so', functools.partial(signal.raise_signal, 9))]))\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.stderr.endswith("op.so: the process working on it crashed or was killed\n")
