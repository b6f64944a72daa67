"""Options in, exit code out. Everything heavy is imported only once a command runs."""

import atexit
import gc
import os
import sys
from contextlib import suppress

from tfrepair.cli import interrupts


def main() -> None:
    """It does not return."""
    codes: list[int] = []
    try:
        interrupts.listen()
        atexit.register(_leave_quickly, codes)
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy would start a thread a core
        gc.disable()  # millions of names, and no cycles worth the search
        from tfrepair.cli.outcome import exit_code

        code = exit_code()
        interrupts.ignore()
    except BaseException as error:
        # An interrupt can come out as anything: numpy makes an ImportError of it.
        if interrupts.received or isinstance(error, KeyboardInterrupt):
            interrupts.leave()
        raise
    codes.append(code)
    sys.exit(code)


def _leave_quickly(codes: list[int]) -> None:
    """After every other exit handler. The interpreter would free each of those names in turn."""
    with suppress(OSError, ValueError, AttributeError):  # it reports these itself
        for code in codes:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(code)
