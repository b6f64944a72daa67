"""Worker processes. They give every core work, and keep a native crash out of the main process."""

from __future__ import annotations

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import TypeVar

from tfrepair.commands.common.worker import Method, Worker, WorkerDied
from tfrepair.support.cleanup import running
from tfrepair.support.errors import InputError

T = TypeVar("T")
_MOST = 61  # each takes three descriptors here, of the 256 that macOS allows by default


def default_jobs() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Workers:
    """Each task gets a thread here, which hands it to an idle worker and waits for the result."""

    def __init__(self, jobs: int | None) -> None:
        self.jobs = min(jobs or default_jobs(), _MOST)
        self._stopped = False
        self._lock = threading.Lock()
        self._all: list[Worker] = []
        self._threads = ThreadPoolExecutor(self.jobs)
        self._listed = ExitStack()
        self._listed.enter_context(running(self._kill))
        # Forking saves each worker the imports, and is safe only before there are threads.
        forked = [self._new_worker("fork") for _ in range(self.jobs) if sys.platform == "linux"]
        self._idle = deque(forked or [self._new_worker()])

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """End the workers now, whatever they are doing."""
        with self._lock:
            self._kill()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._all:
            worker.close()
        self._listed.close()

    def _kill(self) -> None:
        self._stopped = True
        for worker in self._all:
            worker.kill()

    def start(self, tasks: Sequence[tuple[str, Callable[[], T]]]) -> Iterator[T]:
        """Start (member name, work) pairs now, and yield their results in order."""
        with self._lock:
            self._refuse_if_stopped()
            futures = deque(self._threads.submit(self._run, name, work) for name, work in tasks)
        return _results(futures)

    def _run(self, name: str, work: Callable[[], T]) -> T:
        """A worker can die for want of memory that others took, so a task gets a second one."""
        for take in (self._idle_worker, self._new_worker):
            worker = take()
            try:
                with suppress(WorkerDied):
                    return worker.run(work)
            finally:
                if not worker.closed:
                    self._idle.append(worker)
        self._refuse_if_stopped()
        raise InputError(f"{name}: the process working on it crashed or was killed")

    def _idle_worker(self) -> Worker:
        try:
            return self._idle.pop()
        except IndexError:
            return self._new_worker()

    def _new_worker(self, method: Method = "spawn") -> Worker:
        with self._lock:
            self._refuse_if_stopped()
            self._all = [*(other for other in self._all if not other.closed), Worker(method)]
            return self._all[-1]

    def _refuse_if_stopped(self) -> None:
        if self._stopped:
            raise KeyboardInterrupt


def _results(futures: deque[Future[T]]) -> Iterator[T]:
    try:
        while futures:
            yield futures.popleft().result()  # a future that was kept would keep its result
    finally:
        for future in futures:
            future.cancel()
