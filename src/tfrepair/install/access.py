"""Whether an environment may be changed, and having it to oneself meanwhile."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tfrepair.packages.interpreter import Interpreter
from tfrepair.support.progress import Progress

_MARKER = "EXTERNALLY-MANAGED"


def managed_by(interpreter: Interpreter, site: Path | None = None) -> Path | None:
    """Return the file by which a distribution claims this Python, or this folder of it (PEP 668).

    A virtual environment is the user's, except for the system's packages that it is allowed to see.
    """
    location = interpreter.location.absolute()
    folders = list(map(Path, interpreter.paths))
    if not interpreter.version:  # Debian's python3/dist-packages lies beside the standard library
        parent = folders[0].parent
        folders = sorted(parent.parent.glob("python3.*")) if parent.name == "python3" else [parent]
    marker = next((folder / _MARKER for folder in folders if (folder / _MARKER).is_file()), None)
    own = next((top for top in location.parents[:2] if (top / "pyvenv.cfg").is_file()), None)
    if marker and own:
        sites = {Path(path).resolve() for path in interpreter.site}
        is_lent = (
            site and site.resolve() in sites and not site.resolve().is_relative_to(own.resolve())
        )
        return marker if is_lent else None
    return marker


@contextmanager
def locked(paths: Iterable[str], progress: Progress, *, exclusive: bool) -> Iterator[None]:
    """Wait until no other run is changing these folders. A killed run's lock ends with it."""
    with ExitStack() as stack:
        for folder in sorted({os.path.realpath(path) for path in paths}):
            if any(Path(folder).glob("*.dist-info")):
                with suppress(OSError):  # some network file systems have no locks
                    _lock(stack, folder, exclusive, progress)
        yield


def _lock(stack: ExitStack, folder: str, exclusive: bool, progress: Progress) -> None:
    if sys.platform == "win32":  # nothing is changed there
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    stack.callback(os.close, descriptor)
    kind = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        progress(f"waiting for another tfrepair doctor in {folder}")
        fcntl.flock(descriptor, kind)
