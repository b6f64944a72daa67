"""Files that appear whole or not at all, even if the power fails."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tfrepair.support.cleanup import temporary
from tfrepair.support.errors import OutputError


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    with _replacing(path) as partial, partial.open("xb") as file:
        yield file
        sync_file(file)


def atomic_link(path: Path, target: str) -> None:
    with _replacing(path) as partial:
        partial.symlink_to(target)


def sync_file(file: BinaryIO) -> None:
    """Return once its content is on the disk."""
    file.flush()
    _sync(file.fileno())


def sync_folder(folder: Path) -> None:
    """Return once the names in it are on the disk."""
    with suppress(PermissionError):  # Windows opens no folder, and a drop box cannot be read
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)


def _sync(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # a file system that has no syncing
            raise


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A name beside `path` that no `*.whl` matches. What is made there is then moved into place."""
    partial = path.with_name(f".tfrepair-{os.urandom(8).hex()}.tmp")
    try:
        with temporary(partial):
            made = [folder for folder in path.parents if not folder.exists()]
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            partial.replace(path)
            for named in (path, *made):
                sync_folder(named.parent)
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from None
