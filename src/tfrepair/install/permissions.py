"""Making a file or folder with the owner, group, mode and access lists of another."""

import io
import os
import shutil
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tfrepair.support.atomic import sync_file

_ACCESS_LISTS = ("system.posix_acl_access", "system.posix_acl_default")
_LABELS = ("security.selinux", "security.capability")


def write_like(path: Path, content: bytes | Path, model: Path) -> None:
    """Make a file of these bytes, or of that file's. It is on the disk on return."""
    source = io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")
    with source, open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        shutil.copyfileobj(source, file)
        file.flush()
        _liken(path, model)
        sync_file(file)


def make_folder_like(path: Path, model: Path) -> None:
    # A later chmod by a user outside the folder's group would clear its set-group-ID bit.
    mask = os.umask(0)
    try:
        path.mkdir(stat.S_IMODE(model.stat().st_mode))
    finally:
        os.umask(mask)
    _liken(path, model)


def _liken(path: Path, model: Path) -> None:
    """Only what differs is set: some file systems give all files one owner, and refuse to."""
    if sys.platform != "linux":  # nothing is cured there
        return
    wanted, found = model.stat(), path.stat()
    if (found.st_uid, found.st_gid) != (wanted.st_uid, wanted.st_gid):
        os.chown(path, wanted.st_uid, wanted.st_gid)
    if found.st_mode != wanted.st_mode:
        path.chmod(stat.S_IMODE(wanted.st_mode))
    theirs, ours = _attributes(model), _attributes(path)
    for name in _ACCESS_LISTS:
        if name not in theirs and name in ours:  # inherited from the folder that it was made in
            os.removexattr(path, name)
        elif theirs.get(name) != ours.get(name):
            os.setxattr(path, name, theirs[name])
    for name in theirs.keys() & _LABELS:
        with suppress(OSError):  # the system's policy may keep these to itself
            os.setxattr(path, name, theirs[name])


def _attributes(path: Path) -> dict[str, bytes]:
    found = {}
    if sys.platform == "linux":
        for name in (*_ACCESS_LISTS, *_LABELS):
            with suppress(OSError):
                found[name] = os.getxattr(path, name)
    return found


def foreign_owner(models: Iterable[Path], workplaces: Iterable[Path]) -> str | None:
    """Return why this user cannot make the like of each model in these folders, if so."""
    if sys.platform == "win32" or os.geteuid() == 0:
        return None
    groups = {os.getegid(), *os.getgroups()}
    inherited = {s.st_gid if s.st_mode & stat.S_ISGID else None for s in map(Path.stat, workplaces)}
    for model in models:
        status = model.stat()
        if status.st_uid != os.geteuid():
            return f"{model} would lose its owner, user {status.st_uid}; run as that user or root"
        if status.st_gid not in groups and inherited != {status.st_gid}:
            return f"{model} would lose its group, {status.st_gid}; run as a member of it or root"
    return None
