"""Where glibc's loader looks for a library that no rpath leads to (ld.so(8))."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from tfrepair.support.programs import run_program

_CACHED = re.compile(r"^\s+(\S+) \(.*\) => (.+)$", re.MULTILINE)


class SystemSearch:
    """`inherited` are the folders that the Python executable adds for every library."""

    def __init__(self, arch: str, inherited: Sequence[str] = ()) -> None:
        given = re.split("[:;]", os.environ.get("LD_LIBRARY_PATH", ""))
        self._first = [*inherited, *filter(None, given)]
        triplet = f"{arch}-linux-gnu"
        self._last = [f"/usr/lib/{triplet}", f"/lib/{triplet}", "/usr/lib64", "/usr/lib", "/lib"]

    def candidates(self, name: str) -> Iterator[Path]:
        """Yield the files of this name in the loader's order. Some may be for another machine."""
        if name.startswith("/"):
            paths = [name]
        else:
            paths = [f"{folder}/{name}" for folder in self._first]
            paths += [*_loader_cache().get(name, ()), *(f"{f}/{name}" for f in self._last)]
        return map(Path, filter(os.path.isfile, paths))

    def matching(self, pattern: str) -> list[Path]:
        """Return the files that a glob matches in the first folder that has any."""
        found = (sorted(Path(folder).glob(pattern)) for folder in (*self._first, *self._last))
        return next(filter(None, found), [])


@cache
def _loader_cache() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    if ldconfig := shutil.which("ldconfig", path="/sbin:/usr/sbin:/usr/bin"):
        with suppress(OSError):
            for name, path in _CACHED.findall(run_program(ldconfig, "-p").stdout):
                found.setdefault(name, []).append(path)
    return found


def rpath_folders(path: str, rpaths: Sequence[str]) -> list[str]:
    """Return the folders that the rpaths of the library at `path` lead to."""
    origin = path.rpartition("/")[0]
    expanded = (r.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for r in rpaths)
    return [os.path.normpath(folder) for folder in expanded if folder.startswith("/")]
