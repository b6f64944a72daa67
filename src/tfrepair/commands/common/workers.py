"""Worker processes. They give every core work, and keep a native crash out of the main process."""

from __future__ import annotations

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, suppress
from typing import Generic, TypeVar

from tfrepair.support.cleanup import running
from tfrepair.support.errors import InputError

T = TypeVar("T")
_TERMINAL_SIGNALS = [found for found in signal.Signals if found.name in ("SIGINT", "SIGHUP")]
_MOST = 61  # Windows waits on no more handles than this


def default_jobs() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _start_worker() -> None:
    for number in _TERMINAL_SIGNALS:  # the main process decides when to stop
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.disable()
    gc.freeze()
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _submit_sheltered(pool: ProcessPoolExecutor, work: Callable[[], T]) -> Future[T]:
    """A worker that this starts inherits the mask, so Ctrl-C cannot reach it as it starts up."""
    if sys.platform == "win32":
        return pool.submit(work)
    usual = signal.pthread_sigmask(signal.SIG_BLOCK, _TERMINAL_SIGNALS)
    try:
        return pool.submit(work)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, usual)


class _Task(Generic[T]):
    """Work that can be withdrawn until it is pickled for a worker.

    `Future.cancel` would do, but before Python 3.12 a pool that breaks with a cancelled future in
    its queue dies with a traceback and leaves the other futures waiting (CPython issue 107219).
    """

    def __init__(self, work: Callable[[], T]) -> None:
        self._work: Callable[[], T] | None = work

    def withdraw(self) -> None:
        self._work = None

    def __call__(self) -> T:
        if self._work is None:
            raise CancelledError
        return self._work()


class Workers:
    def __init__(self, jobs: int | None) -> None:
        self.jobs = min(jobs or default_jobs(), _MOST)
        self._pools: list[ProcessPoolExecutor] = []
        self._stopped = False
        self._lock = threading.Lock()
        # Forking saves each worker the imports, and is safe only before there are threads.
        self._pool = self._new_pool(self.jobs, "fork" if sys.platform == "linux" else "spawn")
        self._listed = ExitStack()
        self._listed.enter_context(running(self._kill))
        _submit_sheltered(self._pool, int)

    def _new_pool(self, jobs: int, method: str) -> ProcessPoolExecutor:
        if self._stopped:
            raise KeyboardInterrupt
        context = multiprocessing.get_context(method)
        self._pools.append(ProcessPoolExecutor(jobs, context, initializer=_start_worker))
        return self._pools[-1]

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """End the workers now, whatever they are doing."""
        with self._lock:
            self._kill()
            for pool in self._pools:
                pool.shutdown(cancel_futures=True)
        self._listed.close()

    def _kill(self) -> None:
        self._stopped = True
        for pool in self._pools:
            for process in list((pool._processes or {}).values()):
                process.kill()

    def start(self, tasks: Sequence[tuple[str, Callable[[], T]]]) -> Iterator[T]:
        """Start (member name, work) pairs now, and yield their results in order."""
        named = [(name, _Task(work)) for name, work in tasks]
        return self._results(named, deque(self._submit(task) for _, task in named))

    def _submit(self, work: Callable[[], T]) -> Future[T]:
        with self._lock:
            with suppress(BrokenProcessPool, RuntimeError):
                return _submit_sheltered(self._pool, work)
            self._pool = self._new_pool(self.jobs, "spawn")
            return _submit_sheltered(self._pool, work)

    def _results(
        self, tasks: Sequence[tuple[str, _Task[T]]], futures: deque[Future[T]]
    ) -> Iterator[T]:
        try:
            for name, work in tasks:
                try:
                    yield futures.popleft().result()  # a future that was kept would keep its result
                except BrokenProcessPool:
                    yield self._alone(name, work)
        finally:
            for _, task in tasks:
                task.withdraw()

    def _alone(self, name: str, work: Callable[[], T]) -> T:
        """A dying worker fails every task of its pool. Alone, only the culprit dies again."""
        with self._lock:
            pool = self._new_pool(1, "spawn")
        try:
            with pool:
                return _submit_sheltered(pool, work).result()
        except BrokenProcessPool:
            raise InputError(f"{name}: the process working on it crashed or was killed") from None
