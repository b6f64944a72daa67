"""Whether cures can be undone, decided for all of them before any is."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tfrepair.install.entry import CHANGES, RECORD, Entry
from tfrepair.install.record import digest, read_rows
from tfrepair.packages.installed import Installed
from tfrepair.support.errors import OutputError, describe

Digests = Mapping[Path, str | None]  # of the files that undoing later cures would change


@dataclass(frozen=True)
class Verdict:
    package: Installed
    entry: Entry
    members: list[str]  # those that undoing it changes
    overtaken_by: str | None = None  # if set, the package is to be left alone


def review(cures: Iterable[tuple[Installed, Entry]]) -> list[Verdict]:
    """Judge cures in the order of their undoing. Raises OutputError if one could not be undone.

    A package's earlier cures are passed over if a later one is overtaken.
    """
    verdicts: list[Verdict] = []
    undone: dict[Path, str | None] = {}
    for package, entry in cures:
        if any(each.overtaken_by and each.entry.info == entry.info for each in verdicts):
            continue
        try:
            if file := overtaken(entry, undone):
                verdicts.append(Verdict(package, entry, [], file))
                continue
            _require_journal(entry)
            members = _restorable(entry, undone)
            _require_writable(entry, members)
        except OSError as error:
            raise OutputError(f"cannot restore {package}: {describe(error)}") from None
        except OutputError as error:
            raise OutputError(
                f"cannot restore {package}, so nothing was changed: {error}; reinstall the package"
            ) from None
        verdicts.append(Verdict(package, entry, members))
        undone |= {entry.site / member: before for member, (before, _) in entry.changes().items()}
    return verdicts


def overtaken(entry: Entry, undone: Digests | None = None) -> str | None:
    """Return a file that shows the package to have been replaced since the cure, if one does."""
    name = entry.info.name.partition("-")[0].lower()
    cured = (entry.folder if entry.folder.exists() else entry.info).stat().st_mtime
    for other in entry.site.glob("*.dist-info"):  # `pip install --target` leaves the old one
        if other.name.partition("-")[0].lower() == name and other != entry.info:
            if (other / "RECORD").is_file() and other.stat().st_mtime > cured:
                return other.name
    with suppress(OutputError):  # a damaged list shows nothing
        for member, (before, after) in entry.changes().items():
            # An unfinished cure may have either. After a finished one, the old one was reinstalled.
            expected = (after,) if entry.is_complete else (before, after)
            if _digest(entry.site / member, undone or {}) not in expected:
                return member
    return None


def _digest(path: Path, undone: Digests) -> str | None:
    return undone[path] if path in undone else digest(path)


def _require_journal(entry: Entry) -> None:
    """The list of changes and the earlier RECORD must be what the cure wrote."""
    entry.made()
    recorded = {row[0]: row[1] for row in read_rows(entry.info) if len(row) > 1}
    for name in (CHANGES, RECORD):
        wanted, file = recorded.get(entry.member(name)), entry.folder / name
        if not os.path.lexists(file):
            # A run that was cut off may not have written it yet, or have had no more use for it.
            if entry.is_complete or (wanted and any(entry.folder.glob("old*"))):
                raise OutputError(f"{file} is missing")
        elif wanted and digest(file) != wanted:
            raise OutputError(f"{file} is damaged")


def _restorable(entry: Entry, undone: Digests) -> list[str]:
    """Return the members that are not as before the cure. Each one's original must be whole."""
    members = []
    for number, (member, (before, _)) in enumerate(entry.changes().items()):
        original, differs = entry.original(number), _digest(entry.site / member, undone) != before
        members += [member] * differs
        if before is None or (original.is_symlink() and not original.readlink().is_absolute()):
            continue  # such a link leads nowhere from the journal
        if (differs or os.path.lexists(original)) and (found := digest(original)) != before:
            raise OutputError(f"the original of {member} is {'damaged' if found else 'missing'}")
    return members


def _require_writable(entry: Entry, members: Iterable[str]) -> None:
    changed = {(entry.site / member).parent for member in members}
    holding = {folder.parent for folder in entry.made()}
    own = {entry.site, entry.info, entry.folder.parent, entry.folder}
    for folder in sorted(changed | set(filter(Path.exists, holding | own))):
        if not folder.is_dir():
            raise OutputError(f"{folder} is missing")
        if not os.access(folder, os.W_OK):
            raise PermissionError(f"{folder} is not writable")
