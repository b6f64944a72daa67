"""What must not outlive an interrupted run: the processes that it started, and its partial files.

`finally` alone does not cover them. An interrupt can land inside the cleaning itself, and does not
reach other threads at all. So each is also listed here for as long as it exists.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_ends: dict[object, Callable[[], object]] = {}
_paths: dict[object, str] = {}
_abandoned = False


@contextmanager
def running(end: Callable[[], object]) -> Iterator[None]:
    """`end` ends some processes. It is called from a signal handler, so it may take no lock."""
    _ends[key := object()] = end
    try:
        _refuse_if_abandoned()
        yield
    finally:
        del _ends[key]


@contextmanager
def temporary(path: os.PathLike[str] | str) -> Iterator[None]:
    """A file or folder that is removed afterwards. It need not exist yet."""
    _paths[key := object()] = os.fspath(path)
    try:
        _refuse_if_abandoned()
        yield
    finally:
        _remove(_paths[key])
        del _paths[key]


def end_processes() -> None:
    """After this, a thread that would start another process or file is interrupted instead."""
    global _abandoned
    _abandoned = True
    for end in list(_ends.values()):
        end()


def remove_paths() -> None:
    # A thread, or a program that a worker started, may add one last file to a folder.
    for path in list(_paths.values()) * 3:
        _remove(path)


def _refuse_if_abandoned() -> None:
    if _abandoned:
        raise KeyboardInterrupt


def _remove(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)  # noqa: PTH108
    shutil.rmtree(path, ignore_errors=True)
