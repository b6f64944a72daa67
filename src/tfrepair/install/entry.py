"""The journal of one cure: what it holds, and putting that back.

It is a numbered folder in the package's `.dist-info`. RECORD names all of it, so an uninstall or
upgrade takes it away.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfrepair.install import record, transit
from tfrepair.install.permissions import write_like
from tfrepair.support.atomic import sync_folder
from tfrepair.support.errors import OutputError

FOLDER = "tfrepair-undo"
CHANGES = "changes.json"  # each member's digest before and after; None where it does not exist
MADE = "folders.json"  # the folders that the cure makes, if it makes any
RECORD = "record"  # as it was before
DONE = "done"

Changes = dict[str, tuple[str | None, str | None]]


@dataclass(frozen=True)
class Entry:
    """One cure of one package."""

    folder: Path

    @property
    def info(self) -> Path:
        return self.folder.parents[1]

    @property
    def site(self) -> Path:
        return self.info.parent

    @property
    def is_complete(self) -> bool:
        return (self.folder / DONE).exists()

    @property
    def parked(self) -> Path:
        """Where the earlier RECORD waits while the folder comes and goes."""
        return transit.hidden(self.info, self.folder.name)

    def member(self, name: str) -> str:
        """Return how RECORD names a file of the folder."""
        return (self.folder / name).relative_to(self.site).as_posix()

    def original(self, number: int) -> Path:
        """Return where the member at this place in `changes` is kept."""
        return self.folder / f"old{number}"

    def changes(self) -> Changes:
        """Raises OutputError if the list is damaged. A cure that has none changed nothing."""
        listed = self._read(CHANGES, {})
        with suppress(ValueError, TypeError):
            return {member: (before, after) for member, (before, after) in listed.items()}
        raise self._damaged(CHANGES)

    def made(self) -> list[Path]:
        return [self.site / str(name) for name in self._read(MADE, [])]

    def _read(self, name: str, default: Any) -> Any:
        try:
            found = json.loads((self.folder / name).read_bytes())
        except FileNotFoundError:
            return default
        except ValueError:
            found = None
        if not isinstance(found, type(default)):
            raise self._damaged(name)
        return found

    def _damaged(self, name: str) -> OutputError:
        return OutputError(f"{self.folder / name} is damaged")

    def publish(self, rows: Iterable[record.Row]) -> None:
        """Replace the package's RECORD."""
        with transit.arriving(self.info, self.info / "RECORD") as file:
            write_like(file, record.table(rows), self.info / "RECORD")

    def complete(self) -> None:
        """Keep the cure. Until then, the next run undoes it."""
        with changing(self.info), transit.arriving(self.info, self.folder / DONE) as file:
            write_like(file, b"", self.info / "RECORD")

    def undo(self) -> None:
        """Put the originals back, unchecked. It needs no free space, and if cut off can go on."""
        changes, made = self.changes(), self.made()
        if self.is_complete:
            (self.folder / DONE).unlink()
            sync_folder(self.folder)
        if changes:
            with suppress(OSError, OutputError):  # it only serves an uninstall after a kill
                self.publish(record.covering(record.read_rows(self.info), changes))
        for number, member in enumerate(changes):
            if os.path.lexists(self.original(number)):
                self.original(number).replace(self.site / member)
                sync_folder((self.site / member).parent)
        for path in (self.site / m for m, (before, _) in changes.items() if before is None):
            if path.parent.is_dir() and not (path.is_dir() or path.is_symlink()):  # it adds files
                transit.take_away(self.info, path, made)
        self._dissolve()

    def _dissolve(self) -> None:
        """RECORD comes back last, since until then it lists the folder's files."""
        for file in sorted(self.folder.glob("*")):
            if file.name == RECORD:
                file.replace(self.parked)
            elif file.name != CHANGES:
                file.unlink()
        sync_folder(self.site)
        if self.folder.exists():
            transit.take_away(self.info, self.folder, [self.folder.parent])
        if os.path.lexists(self.parked):
            self.parked.replace(self.info / "RECORD")
            transit.remove(self.parked)  # renaming one name of a file over another leaves both
        sync_folder(self.info)


@contextmanager
def changing(info: Path) -> Iterator[None]:
    """Turn the system's refusal into an error that names the package."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"cannot change {info.name}: {error.strerror or error}") from None


def entries(info: Path) -> list[Entry]:
    """Return a package's cures, the latest first."""
    names = (folder.name for folder in (info / FOLDER).glob("*"))
    numbers = sorted(int(name) for name in names if name.isascii() and name.isdigit())
    found = [Entry(info / FOLDER / str(number)) for number in numbers]
    # One more may be known only to RECORD, which a reinstall would have replaced.
    following = Entry(info / FOLDER / str(max(numbers, default=0) + 1))
    with suppress(OSError):
        if os.path.lexists(following.parked):
            if os.fsencode(following.member(RECORD)) in (info / "RECORD").read_bytes():
                found.append(following)
    return found[::-1]
