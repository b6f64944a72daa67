"""The errors that end a run or a repair. Each message is one line that names the cause."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager


class TfrepairError(Exception):
    """tfrepair could not run: exit code 2."""


class InputError(TfrepairError):
    """A wheel, or a file in it, is damaged or past a limit."""


class TargetError(TfrepairError):
    """No usable TensorFlow was found."""


class ToolError(TfrepairError):
    """A program that tfrepair runs is missing or failed."""


class OutputError(TfrepairError):
    """A result cannot be written."""


class UnsafeRepair(Exception):
    """An edit cannot be shown to be safe. It becomes a `repair-refused` finding: exit code 1."""

    def __init__(self, reason: str, *changes: str) -> None:
        """All of the `changes` to the build together are the way out."""
        super().__init__(reason, *changes)
        self.reason = reason
        self.changes = tuple(filter(None, changes))
        self.at_source = ", and ".join(self.changes)


def describe(error: OSError) -> str:
    """An operating-system error as a phrase."""
    cause = error.strerror or str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):  # an output's own failure is an OutputError
        return f"{cause} for scratch files: free some, or set TMPDIR to another folder"
    return f"{error.filename}: {cause}" if error.filename else cause


@contextmanager
def naming(subject: str) -> Iterator[None]:
    """Put the name of a file before any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None
