"""Ending cleanly on Ctrl-C, SIGTERM and SIGHUP, wherever the work happens to be.

The first signal ends the child processes and raises KeyboardInterrupt, so that `finally` blocks
run. Python can lose that exception in a destructor, or leave a lock held by it. So a second signal,
a lost exception or a few seconds' wait each lead straight to `leave`.
"""

import _thread
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tfrepair.support import cleanup

_EXIT_CODE = 130
_SECONDS_TO_UNWIND = 5
_SIGNALS = [found for found in signal.Signals if found.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_PROCESS = os.getpid()

received = False
_deferring = False
_leaving = _thread.RLock()


def listen() -> None:
    usual = sys.unraisablehook
    sys.unraisablehook = lambda lost: leave() if received else usual(lost)
    for number in _SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _on_signal)


def ignore() -> None:
    """For when the work is done. If a signal came and something swallowed it, it still counts."""
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    if received:
        leave()


@contextmanager
def deferred() -> Iterator[None]:
    """A signal takes effect only after these few steps."""
    global _deferring
    _deferring = True
    try:
        yield
    finally:
        _deferring = False
        if received:
            leave()


def _on_signal(*_: object) -> None:
    global received
    if os.getpid() != _PROCESS:  # a worker that was forked a moment ago
        os._exit(_EXIT_CODE)
    again, received = received, True
    if _deferring:
        return
    if again:
        leave()
    cleanup.end_processes()
    _thread.start_new_thread(_leave_soon, ())  # `threading` takes locks, which a handler may not
    raise KeyboardInterrupt


def _leave_soon() -> None:
    time.sleep(_SECONDS_TO_UNWIND)
    leave()


def leave() -> None:
    """Clean up and exit, without waiting for any thread."""
    with _leaving:
        cleanup.end_processes()
        cleanup.remove_paths()
        with suppress(OSError):  # after SIGHUP there may be no terminal
            os.write(2, b"error: interrupted\n")
        os._exit(_EXIT_CODE)
