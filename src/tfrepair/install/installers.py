"""Package managers that list a package's files somewhere other than in its RECORD.

They remove and verify a package by their own list. A cure would make that false, and what it
adds would outlive the package.
"""

import os
from contextlib import suppress
from pathlib import Path

# Each one's lists, under the root that it installs into, and how they name a folder there.
_DATABASES = (
    ("conda", "conda-meta/*.json", b'"%s/'),
    ("dpkg", "var/lib/dpkg/info/*.list", b"\n/%s/"),
    ("pacman", "var/lib/pacman/local/*/files", b"\n%s/"),
    ("apk", "lib/apk/db/installed", b"\nF:%s\n"),
)


def other_installer(info: Path) -> str | None:
    """Return the name of the manager that lists this metadata folder as its own, if one does.

    INSTALLER does not tell: it often names the tool that the manager's build recipe ran.
    """
    folder = info.resolve()
    for root in folder.parents:
        name = os.fsencode(folder.relative_to(root))
        for manager, lists, spelling in _DATABASES:
            if any(spelling % name in _content(file) for file in root.glob(lists)):
                return manager
    # rpm's database is no text, and its build macros do write INSTALLER.
    return "rpm" if _content(info / "INSTALLER").strip() == b"rpm" else None


def _content(file: Path) -> bytes:
    with suppress(OSError):
        return file.read_bytes()
    return b""
