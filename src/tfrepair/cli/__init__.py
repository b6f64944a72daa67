"""Options in, exit code out. Everything heavy is imported only once a command runs."""

import gc
import os
import sys

from tfrepair.cli import interrupts


def main() -> None:
    """It does not return."""
    try:
        interrupts.listen()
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
    gc.freeze()  # or the interpreter would search them on its way out
    sys.exit(code)
