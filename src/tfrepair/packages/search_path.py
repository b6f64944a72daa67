"""The folders that a Python searches, worked out as its `site` module does but from data alone."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path


def search_path(standard: Iterable[str], sites: Iterable[str]) -> list[str]:
    """Return `sys.path`: PYTHONPATH, the standard library, and each site with what it adds."""
    given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    added = (path for site in filter(os.path.isdir, sites) for path in (site, *_listed(Path(site))))
    found: dict[str, str] = {}
    for path in map(os.path.abspath, (*given, *standard, *added)):
        found.setdefault(os.path.normcase(path), path)
    return list(found.values())


def _listed(site: Path) -> Iterator[str]:
    """Yield the paths in its `.pth` files. A line that is code names none."""
    for name in sorted(file.name for file in site.glob("[!.]*.pth")):
        with suppress(OSError):
            for line in (site / name).read_text("utf-8-sig", "surrogateescape").splitlines():
                if line.strip() and not line.startswith(("#", "import ", "import\t")):
                    if os.path.exists(site / line.rstrip()):  # noqa: PTH110
                        yield str(site / line.rstrip())
