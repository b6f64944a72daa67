"""Changing an installed package so that every state on the way can be undone.

Each cure has a numbered folder in the package's `.dist-info`, with the original files and a list
of the changes. RECORD names all of it, so an uninstall or upgrade takes it away. A file is only
ever replaced by renaming another over it, which leaves its hard links and a symbolic link's target
as they were. Undoing needs no free space.
"""

from __future__ import annotations

import csv
import hashlib
import io
import json
import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tfrepair.packages.installed import Package, described
from tfrepair.packages.wheel.members import encode_digest
from tfrepair.support.errors import OutputError

_FOLDER = "tfrepair-undo"
_LIST, _RECORD, _NEXT, _DONE = "changes.json", "record", "next", "done"
_MADE = "folders.json"


@dataclass(frozen=True)
class Entry:
    """One cure of one package."""

    folder: Path

    @property
    def info(self) -> Path:
        return self.folder.parents[1]

    @property
    def is_complete(self) -> bool:
        return (self.folder / _DONE).exists()

    def changes(self) -> dict[str, tuple[str | None, str | None]]:
        """Return each member's digest before and after. Without a list, nothing was changed."""
        try:
            listed = json.loads((self.folder / _LIST).read_bytes())
            return {member: (before, after) for member, (before, after) in listed.items()}
        except FileNotFoundError:
            return {}
        except (ValueError, TypeError, AttributeError):
            raise OutputError(f"{self.folder / _LIST} is damaged; reinstall the package") from None

    def overtaken(self) -> str | None:
        """Return a file that shows the package to have been replaced since, if one does."""
        name = self.info.name.partition("-")[0].lower()
        for other in self.info.parent.glob("*.dist-info"):  # `pip install --target` leaves the old
            if other.name.partition("-")[0].lower() == name and other != self.info:
                if (other / "RECORD").is_file() and _written(other) > _written(self.folder):
                    return other.name
        for member, (before, after) in self.changes().items():
            # An unfinished cure may have either. After a finished one, the old one was reinstalled.
            expected = (after,) if self.is_complete else (before, after)
            if _digest(self.info.parent / member) not in expected:
                return member
        return None

    def complete(self) -> None:
        """Keep the cure. Until then, the next run undoes it."""
        (self.folder / _DONE).touch()

    def undo(self) -> list[str]:
        """Put the originals back, and return their members. If cut off, it can run again."""
        folder, changes = self.folder, self.changes()
        (folder / _DONE).unlink(missing_ok=True)
        for number, member in enumerate(changes):
            if os.path.lexists(folder / f"old{number}"):
                (folder / f"old{number}").replace(self.info.parent / member)
        for member in (member for member, (before, _) in changes.items() if before is None):
            (self.info.parent / member).unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            for name in reversed(json.loads((folder / _MADE).read_bytes())):
                with suppress(OSError):  # it is gone, or holds another's file
                    (self.info.parent / name).rmdir()
        (folder / _LIST).unlink(missing_ok=True)
        for file in [file for file in folder.iterdir() if file.name != _RECORD]:
            file.unlink()
        if os.path.lexists(folder / _RECORD):  # last, since until then it lists the others
            (folder / _RECORD).replace(self.info / "RECORD")
        shutil.rmtree(folder)
        with suppress(OSError):  # an earlier cure is still in it
            folder.parent.rmdir()
        return list(changes)


def _written(folder: Path) -> float:
    return folder.stat().st_mtime


def entries(info: Path) -> list[Entry]:
    """Return a package's cures, the latest first."""
    folders = (folder for folder in (info / _FOLDER).glob("*") if folder.name.isdigit())
    return [Entry(folder) for folder in sorted(folders, key=lambda folder: -int(folder.name))]


def all_entries(paths: Iterable[str]) -> Iterator[tuple[Package, Entry]]:
    """Yield every cure on a search path, a package's latest first."""
    for site in dict.fromkeys(Path(path).resolve() for path in paths):
        for folder in sorted(site.glob(f"*.dist-info/{_FOLDER}")):
            if package := described(folder.parent):
                yield from ((package, entry) for entry in entries(folder.parent))


def unfinished(paths: Iterable[str]) -> list[tuple[Package, Entry]]:
    """Return the cures that a run began and did not end, in packages that are still the same."""
    return [(p, e) for p, e in all_entries(paths) if not e.is_complete and not e.overtaken()]


def obstacle(info: Path | None, members: Iterable[str]) -> str | None:
    """Return why these members of a package cannot be replaced, if they cannot."""
    if info is None or not (info / "RECORD").is_file():
        return "it has no RECORD, so its files belong to another package manager"
    site = info.parent.resolve()
    for folder in (info.name, *sorted({_nearest(site, member) for member in members})):
        if (site / folder).resolve() != Path(os.path.normpath(site / folder)):
            return f"{info.parent / folder} is reached by a symbolic link, and may be shared"
        if not (site / folder).is_dir():
            return f"{info.parent / folder} is not a folder"
        if not os.access(site / folder, os.W_OK):
            return f"{info.parent / folder} is not writable"
    return None


def _nearest(site: Path, member: str) -> Path:
    """Return the innermost of the member's folders that exists."""
    return next(folder for folder in Path(member).parents if os.path.lexists(site / folder))


def apply(info: Path, files: Mapping[str, Path | None]) -> Entry:
    """Replace, add or remove a package's members, pending `complete`. Failure changes nothing."""
    latest = max((int(entry.folder.name) for entry in entries(info)), default=0)
    entry = Entry(info / _FOLDER / str(latest + 1))
    try:
        entry.folder.mkdir(parents=True)
        _apply(entry, files)
    except BaseException as error:
        with suppress(OSError):
            entry.undo()
        with suppress(OSError):
            entry.folder.parent.rmdir()
        if isinstance(error, OSError):
            raise OutputError(f"cannot change {info.name}: {error.strerror or error}") from None
        raise
    return entry


def _apply(entry: Entry, files: Mapping[str, Path | None]) -> None:
    folder, site, record = entry.folder, entry.info.parent, entry.info / "RECORD"
    text = record.read_bytes().decode("utf-8-sig", "surrogateescape")
    rows = [row for row in csv.reader(io.StringIO(text, newline="")) if row]
    own = f"{folder.relative_to(site).as_posix()}/"
    names = [f"{kind}{number}" for number in range(len(files)) for kind in ("old", "new")]
    coming = [*(own + name for name in (*names, _LIST, _MADE, _RECORD, _NEXT, _DONE)), *files]

    # First RECORD covers whatever may appear, so that an uninstall at any moment is complete.
    _keep(record, folder / _RECORD)
    _publish(entry, record, _table([*_without(rows, files), *([path, "", ""] for path in coming)]))
    changes = {}
    for number, (member, source) in enumerate(files.items()):
        path = site / member
        if os.path.lexists(path):
            _keep(path, folder / f"old{number}")
        if source:
            _copy(source, folder / f"new{number}", path)
        changes[member] = _digest(path), _digest(folder / f"new{number}")
    _publish(entry, folder / _LIST, json.dumps(changes, indent=2).encode())

    above = {each for member in filter(files.get, files) for each in Path(member).parents}
    if missing := sorted(each for each in above if not (site / each).exists()):
        _publish(entry, folder / _MADE, json.dumps([each.as_posix() for each in missing]).encode())
    for each in missing:
        (site / each).mkdir()

    # New names come first and removals last, so that every dependency exists all along.
    order = sorted(
        enumerate(files), key=lambda n: (files[n[1]] is None, changes[n[1]][0] is not None)
    )
    for number, member in order:
        if files[member]:
            (folder / f"new{number}").replace(site / member)
        else:
            (site / member).unlink(missing_ok=True)
    kept = [own + file.name for file in sorted(folder.iterdir())]
    written = [_row(site, path) for path in (*filter(files.get, files), *kept)]
    _publish(entry, record, _table([*_without(rows, files), *written, [own + _DONE, "", ""]]))


def _without(rows: list[list[str]], members: Mapping[str, object]) -> list[list[str]]:
    return [row for row in rows if os.path.normpath(row[0]) not in members]


def _row(site: Path, member: str) -> list[str]:
    path = site / member
    return (
        [member, _digest(path) or "", str(path.stat().st_size)]
        if path.exists()
        else [member, "", ""]
    )


def _table(rows: Iterable[list[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode("utf-8", "surrogateescape")


def _digest(path: Path) -> str | None:
    """As RECORD writes it; None if there is no such file."""
    digest = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while piece := file.read(1 << 20):
                digest.update(piece)
    except FileNotFoundError:
        return None
    return f"sha256={encode_digest(digest.digest())}"


def _keep(original: Path, backup: Path) -> None:
    """A second name costs no space. A copy takes the name only once it is whole."""
    try:
        os.link(original, backup, follow_symlinks=False)
    except OSError:  # a file system without hard links
        partial = backup.with_name(_NEXT)
        shutil.copy2(original, partial, follow_symlinks=False)
        partial.replace(backup)


def _copy(source: Path, copy: Path, like: Path) -> None:
    with source.open("rb") as content, copy.open("xb") as file:
        shutil.copyfileobj(content, file)
        file.flush()
        os.fsync(file.fileno())
    copy.chmod(stat.S_IMODE(like.stat().st_mode) if like.exists() else 0o755)


def _publish(entry: Entry, path: Path, content: bytes) -> None:
    with (entry.folder / _NEXT).open("xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    (entry.folder / _NEXT).chmod(0o644)
    (entry.folder / _NEXT).replace(path)
