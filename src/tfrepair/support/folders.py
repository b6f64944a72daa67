"""Scratch folders, and walking a project's."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="tfrepair-", ignore_cleanup_errors=True)


def new_folder(scratch: Path) -> Path:
    return Path(tempfile.mkdtemp(dir=scratch))


def project_files(top: Path, but: Path | None = None) -> Iterator[Path]:
    """The files under `top`, in a fixed order.

    Hidden folders and Python environments hold other people's files, and are left out like `but`.
    """

    def wanted(folder: Path) -> bool:
        installed = any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))  # noqa: PTH110
        return not (folder.name.startswith(".") or installed or is_same(folder, but))

    for folder, folders, files in os.walk(top):
        folders[:] = [name for name in sorted(folders) if wanted(Path(folder, name))]
        yield from (Path(folder, name) for name in sorted(files))


def is_same(one: Path, other: Path | None) -> bool:
    """Whether both exist and are one file or folder."""
    try:
        return other is not None and one.samefile(other)
    except OSError:
        return False
