"""Worker processes. They give every core work, and keep a native crash out of the main process."""

from __future__ import annotations

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from typing import TypeVar

from tfrepair.support.errors import InputError

T = TypeVar("T")
_MOST = 61  # Windows waits on no more handles than this


def default_jobs() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process decides when to stop
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.disable()
    gc.freeze()
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


class Workers:
    def __init__(self, jobs: int | None) -> None:
        self.jobs = min(jobs or default_jobs(), _MOST)
        self._pools: list[ProcessPoolExecutor] = []
        self._stopped = False
        self._lock = threading.Lock()
        # Forking saves each worker the imports, and is safe only before there are threads.
        self._pool = self._new_pool(self.jobs, "fork" if sys.platform == "linux" else "spawn")
        self._pool.submit(int)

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
            self._stopped = True
            for pool in self._pools:
                for process in list((pool._processes or {}).values()):
                    process.kill()
                pool.shutdown(cancel_futures=True)

    def start(self, tasks: Sequence[tuple[str, Callable[[], T]]]) -> Iterator[T]:
        """Start (member name, work) pairs now, and yield their results in order."""
        futures = [self._submit(work) for _, work in tasks]
        return self._results(tasks, futures)

    def _submit(self, work: Callable[[], T]) -> Future[T]:
        with self._lock:
            with suppress(BrokenProcessPool, RuntimeError):
                return self._pool.submit(work)
            self._pool = self._new_pool(self.jobs, "spawn")
            return self._pool.submit(work)

    def _results(
        self, tasks: Sequence[tuple[str, Callable[[], T]]], futures: list[Future[T]]
    ) -> Iterator[T]:
        try:
            for (name, work), future in zip(tasks, futures, strict=True):
                try:
                    yield future.result()
                except BrokenProcessPool:
                    yield self._alone(name, work)
        finally:
            for future in futures:
                future.cancel()

    def _alone(self, name: str, work: Callable[[], T]) -> T:
        """A dying worker fails every task of its pool. Alone, only the culprit dies again."""
        with self._lock:
            pool = self._new_pool(1, "spawn")
        try:
            with pool:
                return pool.submit(work).result()
        except BrokenProcessPool:
            raise InputError(f"{name}: the process working on it crashed or was killed") from None
