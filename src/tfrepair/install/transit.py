"""Moving files into and out of a package, so that it never holds what an uninstall would leave.

An installer removes the files that RECORD lists, and the folders which that empties. A file that
is not listed, or a folder that was empty already, stays and keeps the package's folder alive. So
those exist only under a hidden name beside the package, where they are in no installer's way.
"""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tfrepair.install.permissions import make_folder_like
from tfrepair.support.atomic import sync_folder


def hidden(info: Path, kind: str) -> Path:
    return info.with_name(f".tfrepair-{info.name}.{kind}")


def all_hidden(site: Path) -> list[Path]:
    return sorted(site.glob(".tfrepair-*.dist-info.*"))


def missing_folders(path: Path) -> list[Path]:
    """Return those above it that do not exist, the outermost first."""
    return [folder for folder in reversed(path.parents) if not os.path.lexists(folder)]


@contextmanager
def arriving(info: Path, path: Path) -> Iterator[Path]:
    """Yield where to put a file. It then becomes `path`, in one step with any folder it needs."""
    part, missing = hidden(info, "part"), missing_folders(path)
    top = missing[0] if missing else path
    folders = [part / folder.relative_to(top) for folder in missing]
    remove(part)
    try:
        for folder in folders:
            make_folder_like(folder, top.parent)
        yield part / path.relative_to(top)
        for folder in folders:
            sync_folder(folder)
        part.replace(top)
    except BaseException:
        with suppress(OSError):
            remove(part)
        raise
    sync_folder(top.parent)


def take_away(info: Path, path: Path, folders: Collection[Path]) -> None:
    """Remove it, in one step with those of these folders that hold nothing else."""
    part = hidden(info, "part")
    while path.parent in folders and _holds_only(path.parent, path):
        path = path.parent
    if path.is_dir():
        remove(part)
        with suppress(OSError):  # overlayfs does not move a folder of a lower layer
            path.replace(part)
        remove(part)
    remove(path)
    sync_folder(path.parent)


def _holds_only(folder: Path, path: Path) -> bool:
    return not folder.exists() or all(each == path for each in folder.iterdir())


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()
