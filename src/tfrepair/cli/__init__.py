"""Options in, exit code out. Everything heavy is imported only once a command runs."""

import gc
import os
import signal
import sys
from typing import NoReturn

import click

from tfrepair.cli.commands import cli
from tfrepair.cli.output import complain
from tfrepair.support.errors import TfrepairError, describe

_INTERRUPTED = 130


def main() -> NoReturn:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy would start a thread for each core
    gc.disable()  # millions of names, and no cycles worth the search
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        # Only wheels are globs of files: `--exclude "*.dll"` must arrive as it was written.
        code = cli.main(prog_name="tfrepair", standalone_mode=False, windows_expand_args=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        code = 2
    except click.ClickException as error:
        complain(error.format_message())
        code = 2
    except (click.Abort, KeyboardInterrupt):
        complain("interrupted")
        code = _INTERRUPTED
    except TfrepairError as error:
        complain(str(error))
        code = 2
    except OSError as error:
        complain(describe(error))
        code = 2
    gc.freeze()  # or the interpreter would search them on its way out
    sys.exit(code)
