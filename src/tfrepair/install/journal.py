"""Changing an installed package so that every state on the way can be undone, or uninstalled.

A file is only ever replaced by renaming another over it, which leaves its hard links and a
symbolic link's target as they were. Each step is on the disk before the next relies on it.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from tfrepair.install import record, transit
from tfrepair.install.entry import (
    CHANGES,
    DONE,
    FOLDER,
    MADE,
    RECORD,
    Changes,
    Entry,
    changing,
    entries,
)
from tfrepair.install.installers import other_installer
from tfrepair.install.permissions import foreign_owner, write_like
from tfrepair.install.review import overtaken
from tfrepair.packages.installed import Installed, described
from tfrepair.support.atomic import sync_folder

Files = Mapping[str, Path | None]  # by member: its new content, or None if it is to go


def all_entries(paths: Iterable[str]) -> Iterator[tuple[Installed, Entry]]:
    """Yield every cure on a search path, a package's latest first."""
    for site in dict.fromkeys(Path(path).resolve() for path in paths):
        for info in sorted(site.glob("*.dist-info")):
            if (found := entries(info)) and (package := described(info)):
                yield from ((package, entry) for entry in found)


def unfinished(paths: Iterable[str]) -> list[tuple[Installed, Entry]]:
    """Return the cures that a run began and did not end, in packages that are still the same."""
    return [(p, e) for p, e in all_entries(paths) if not e.is_complete and not overtaken(e)]


def sweep(paths: Iterable[str]) -> None:
    """Remove the hidden files that killed runs left, except those that an undo needs."""
    for site in dict.fromkeys(Path(path).resolve() for path in paths):
        if left := set(transit.all_hidden(site)):
            for path in left - {entry.parked for _, entry in all_entries([str(site)])}:
                with suppress(OSError):  # they do no harm
                    transit.remove(path)


def obstacle(info: Path | None, members: Iterable[str]) -> str | None:
    """Return why these members of a package cannot be replaced or added, if they cannot."""
    if info is None or not (info / "RECORD").is_file():
        return "it has no RECORD, so its files belong to another package manager"
    if manager := other_installer(info):
        return f"{manager} installed it, and could no longer remove or verify it after an edit"
    site = info.parent.resolve()
    paths = [site / member for member in members]
    folders = [site / info.name, *sorted({_nearest_folder(path) for path in paths})]
    for folder in (*folders, site):
        if folder.resolve() != Path(os.path.normpath(folder)):
            return f"{folder} is reached by a symbolic link, and may be shared"
        if not folder.is_dir():
            return f"{folder} is not a folder"
        if not os.access(folder, os.W_OK):
            return f"{folder} is not writable"
    parents = [_nearest_folder(path) for path in paths if not path.parent.exists()]
    models = [*filter(Path.exists, paths), *parents, info / "RECORD", info]
    return foreign_owner(models, [site, info])


def _nearest_folder(path: Path) -> Path:
    return next(folder for folder in path.parents if os.path.lexists(folder))


def apply(info: Path, files: Files) -> Entry:
    """Replace, add or remove a package's members, pending `complete`. Failure changes nothing."""
    latest = max((int(entry.folder.name) for entry in entries(info)), default=0)
    entry = Entry(info / FOLDER / str(latest + 1))
    with changing(info):
        transit.remove(entry.parked)  # of an earlier installation
        try:
            _apply(entry, files)
        except BaseException:
            with suppress(OSError):
                entry.undo()
            raise
    return entry


def _apply(entry: Entry, files: Files) -> None:
    site, rows = entry.site, record.read_rows(entry.info)
    changes = {
        member: (record.digest(site / member), record.digest(new) if new else None)
        for member, new in files.items()
    }
    _begin(entry, changes, rows)
    staged = _stage(entry, files)

    # New names come first and removals last, so that every dependency exists all along.
    for member in sorted(files, key=lambda m: (m not in staged, changes[m][0] is not None)):
        path = site / member
        if member not in staged:
            transit.remove(path)
        elif path.parent.exists():
            staged[member].replace(path)
        else:
            with transit.arriving(entry.info, path) as file:
                staged[member].replace(file)
        if path.parent.exists():
            sync_folder(path.parent)
    kept = [entry.member(file.name) for file in sorted(entry.folder.iterdir())]
    written = [record.true_row(site, member) for member in (*staged, *kept, entry.member(DONE))]
    entry.publish([*record.without(rows, files), *written])


def _begin(entry: Entry, changes: Changes, rows: list[record.Row]) -> None:
    """Make RECORD cover whatever may appear, and only then the entry's folder."""
    site, model = entry.site, entry.info / "RECORD"
    names = [f"{kind}{number}" for number in range(len(changes)) for kind in ("old", "new")]
    own = map(entry.member, (*names, CHANGES, MADE, RECORD, DONE))
    _keep(entry, model, entry.parked)
    sync_folder(site)
    entry.publish(record.covering(rows, dict.fromkeys([*own, *changes])))
    added = (site / member for member, (_, after) in changes.items() if after)
    made = {f.relative_to(site).as_posix() for path in added for f in transit.missing_folders(path)}
    with transit.arriving(entry.info, entry.folder / CHANGES) as file:
        write_like(file, json.dumps(changes, indent=2).encode(), model)
        if made:
            write_like(file.with_name(MADE), json.dumps(sorted(made)).encode(), model)
    entry.parked.replace(entry.folder / RECORD)


def _stage(entry: Entry, files: Files) -> dict[str, Path]:
    """Put the originals and the new files in the entry's folder. Returns the latter, by member.

    A file that replaces none is for the users of those that change with it.
    """
    paths = [entry.site / member for member in files]
    model = next(filter(Path.exists, paths), entry.info / "RECORD")
    staged = {}
    for number, (path, (member, source)) in enumerate(zip(paths, files.items(), strict=True)):
        if os.path.lexists(path):
            _keep(entry, path, entry.original(number))
        if source:
            staged[member] = entry.folder / f"new{number}"
            write_like(staged[member], source, path if path.exists() else model)
    sync_folder(entry.folder)
    return staged


def _keep(entry: Entry, original: Path, backup: Path) -> None:
    """A second name costs no space. A copy takes the name only once it is whole."""
    try:
        os.link(original, backup, follow_symlinks=False)
    except OSError:  # a file system without hard links
        with transit.arriving(entry.info, backup) as file:
            if original.is_symlink():
                file.symlink_to(original.readlink())
            else:
                write_like(file, original, original)
                status = original.stat()
                os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
