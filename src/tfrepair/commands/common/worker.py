"""One worker process, and both ends of the pipe that carries its tasks and their results.

The pipe is its own, so its death is an end of file even in the middle of a result. The workers of
a `ProcessPoolExecutor` share one, and the pool then waits for ever for the rest.
"""

from __future__ import annotations

import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from typing import Any, Literal, TypeVar, cast

from tfrepair.support.heap import trim_heap

T = TypeVar("T")
Method = Literal["fork", "spawn"]
_IDLE = 0.02  # seconds without a task, after which a worker gives back its free memory
_TERMINAL_SIGNALS = [found for found in signal.Signals if found.name in ("SIGINT", "SIGHUP")]
# A process that another thread forked meanwhile would keep the worker's end of the pipe open.
_starting = threading.Lock()


class WorkerDied(Exception):
    """The process ended before it had sent a whole result."""


class _InWorker(Exception):
    """The traceback of an exception, which pickling drops."""


class Worker:
    def __init__(self, method: Method) -> None:
        context: Any = multiprocessing.get_context(method)
        with _starting, _sheltered(method):
            self._pipe, theirs = context.Pipe()
            with theirs:
                self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
                self._process.start()
        self._greeted = False

    def run(self, work: Callable[[], T]) -> T:
        """Return what `work` returns in the process, or raise what it raises there."""
        value, failure = pickle.loads(self._exchange(pickle.dumps(work)))
        if failure:
            raise value from _InWorker(failure)
        return cast(T, value)

    def _exchange(self, request: bytes) -> bytes:
        try:
            if not self._greeted:
                # On Windows, its end stays open in this process until the worker has taken it.
                if self._pipe not in wait([self._pipe, self._process.sentinel]):
                    raise EOFError
                self._pipe.recv_bytes()
                self._greeted = True
            self._pipe.send_bytes(request)
            return cast(bytes, self._pipe.recv_bytes())
        except BaseException as error:
            self.close()  # the pipe may hold part of a message
            if isinstance(error, (EOFError, OSError)):
                raise WorkerDied from None
            raise

    @property
    def closed(self) -> bool:
        return bool(self._pipe.closed)

    def kill(self) -> None:
        """Takes no lock, so a signal handler may call it."""
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.join()
        self._pipe.close()


@contextmanager
def _sheltered(method: Method) -> Iterator[None]:
    """A worker that is started here inherits the mask, so Ctrl-C cannot reach it as it starts."""
    if sys.platform == "win32":
        yield
        return
    if method == "spawn":
        from multiprocessing import resource_tracker

        resource_tracker.ensure_running()  # left to the first spawn, this would lift the mask
    usual = signal.pthread_sigmask(signal.SIG_BLOCK, _TERMINAL_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, usual)


def _serve(pipe: Connection) -> None:
    for number in _TERMINAL_SIGNALS:  # the main process decides when to stop
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.disable()
    gc.freeze()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(EOFError, OSError):  # the main process is gone
        pipe.send_bytes(b"")
        while True:
            pipe.send_bytes(_answer(pipe.recv_bytes()))
            if not pipe.poll(_IDLE):
                trim_heap()


def _answer(request: bytes) -> bytes:
    try:
        return pickle.dumps((pickle.loads(request)(), ""))
    except BaseException as error:
        return pickle.dumps((error, traceback.format_exc()))


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
