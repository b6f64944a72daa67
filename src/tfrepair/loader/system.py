"""This machine's libraries, read so that they can be handed to the model as an input."""

from __future__ import annotations

import os
import platform
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from tfrepair.facts.interfaces import ALWAYS_LOADED
from tfrepair.formats.elf.linkage import read_library_file
from tfrepair.model import NO_NAMES, Names
from tfrepair.model.linkage import EXPORT, Table, hash_names
from tfrepair.support.errors import InputError
from tfrepair.support.patterns import regex
from tfrepair.support.programs import run_program

_CACHED = regex(r"^\s+(\S+) \(.*\) => (.+)$", re.MULTILINE)


class BaseSystem(NamedTuple):
    """What every Linux process with TensorFlow in it has; nothing, if that is not known."""

    exports: Table | None = None

    def lacks(self, names: Names) -> Names:
        """Return those that it is known to lack."""
        if not names or self.exports is None:
            return NO_NAMES
        ordered = list(names)
        return frozenset(compress(ordered, (~self.exports.has(hash_names(ordered))).tolist()))


@cache
def base_system() -> BaseSystem:
    """Return this machine's. Its names hold for other architectures too."""
    arch, found = platform.machine(), []
    for name in ALWAYS_LOADED if sys.platform == "linux" else ():
        with suppress(InputError, OSError):
            files = filter(None, map(read_library_file, _in_folders(name, arch)))
            found += [next((file.linkage for file in files if file.arch == arch), None)]
    linkages = list(filter(None, found))
    if len(linkages) < len(ALWAYS_LOADED):
        return BaseSystem()
    return BaseSystem(Table.of(each.hashes[each.rows(EXPORT)] for each in linkages))


def library_path() -> list[str]:
    """Return the absolute folders of LD_LIBRARY_PATH."""
    given = re.split("[:;]", os.environ.get("LD_LIBRARY_PATH", ""))
    return [os.path.abspath(folder) for folder in given if folder]  # noqa: PTH100


def default_folders(arch: str) -> list[str]:
    triplet = f"{arch}-linux-gnu"
    return [f"/usr/lib/{triplet}", f"/lib/{triplet}", "/usr/lib64", "/usr/lib", "/lib"]


def system_files(name: str, arch: str) -> Iterator[Path]:
    """Yield what the loader tries last: its cache, then its folders. Some may not be loadable."""
    yield from map(Path, filter(os.path.isfile, _loader_cache().get(name, ())))
    yield from _in_folders(name, arch)


def _in_folders(name: str, arch: str) -> Iterator[Path]:
    return filter(os.path.isfile, (Path(folder, name) for folder in default_folders(arch)))


@cache
def _loader_cache() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    if ldconfig := shutil.which("ldconfig", path="/sbin:/usr/sbin:/usr/bin"):
        with suppress(OSError):
            for name, path in _CACHED.findall(run_program(ldconfig, "-p").stdout):
                found.setdefault(name, []).append(path)
    return found
