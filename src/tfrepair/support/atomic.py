"""Files that appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tfrepair.support.cleanup import temporary
from tfrepair.support.errors import OutputError


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    with _replacing(path) as partial, partial.open("xb") as file:
        yield file


def atomic_link(path: Path, target: str) -> None:
    with _replacing(path) as partial:
        partial.symlink_to(target)


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A name beside `path` that no `*.whl` matches. What is made there is then moved into place."""
    partial = path.with_name(f".tfrepair-{os.urandom(8).hex()}.tmp")
    try:
        with temporary(partial):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            partial.replace(path)
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from None
