"""Running the command in a scratch folder of its own, and turning its failure into one line."""

import os
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import click

from tfrepair.cli import interrupts
from tfrepair.cli.commands import cli
from tfrepair.cli.output import complain
from tfrepair.support.cleanup import temporary
from tfrepair.support.errors import TfrepairError, describe


def exit_code() -> int:
    try:
        with ExitStack() as stack:
            _confine_scratch(stack)
            # Only wheels are globs of files: `--exclude "*.dll"` must arrive as it was written.
            code = cli.main(prog_name="tfrepair", standalone_mode=False, windows_expand_args=False)
            return int(code or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.ClickException as error:
        complain(error.format_message())
    except TfrepairError as error:
        complain(str(error))
    except OSError as error:
        complain(describe(error))
    return 2


def _confine_scratch(stack: ExitStack) -> None:
    """Give one folder to this process and all that it starts, so that one removal clears it all."""
    with suppress(OSError), interrupts.deferred():  # a command that needs no scratch still works
        folder = Path(tempfile.gettempdir(), f"tfrepair-{os.urandom(4).hex()}")
        folder.mkdir(0o700)
        stack.enter_context(temporary(folder))
        tempfile.tempdir = os.environ["TMPDIR"] = str(folder)
