"""The distributions that need no choosing: those that the user names, and installed ones."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tfrepair.hosts.distribution import Distribution, open_distribution
from tfrepair.packages.installed import find_packages
from tfrepair.packages.interpreter import Interpreter, describe_interpreter
from tfrepair.support.errors import TargetError

Named = Path | Requirement | Interpreter  # a wheel, what pip is to fetch, or an environment
Given = tuple[Distribution | Requirement, str]  # with the words that say how it was


class AtHand:
    """Each place is listed once in a run, and only if some wheel may have a host there."""

    def __init__(self, beside: Sequence[Named]) -> None:
        self._beside = beside
        self._sites: dict[tuple[str, ...], dict[str, Distribution]] = {}

    @cached_property
    def named(self) -> dict[str, list[Given]]:
        """What `--beside` names, by distribution."""
        found: dict[str, list[Given]] = {}
        for given in self._beside:
            if isinstance(given, Requirement):
                name: str = canonicalize_name(given.name)
                found.setdefault(name, []).append((given, f"--beside {given}"))
            elif isinstance(given, Path):
                source = open_distribution(given)
                found.setdefault(source.name, []).append((source, f"--beside {given.name}"))
            else:
                for name, source in self._in(given.paths).items():
                    found.setdefault(name, []).append((source, f"--beside {given.location}"))
        return found

    def installed(self, name: str, rpaths: Iterable[str]) -> Iterator[tuple[Distribution, str]]:
        """Yield each installed one that a wheel with these rpaths may have been built with."""
        variables = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
        folders = [
            *rpaths,
            *(f for v in variables for f in os.environ.get(v, "").split(os.pathsep)),
        ]
        for paths, where in (
            (_sites_around(folders), "where the build looks for libraries"),
            (sys.path, "beside tfrepair"),
            (self._on_path, "for the python on PATH"),
        ):
            if source := self._in(paths).get(name):
                yield source, where

    @cached_property
    def _on_path(self) -> list[str]:
        with suppress(TargetError):
            if python := shutil.which("python"):
                return describe_interpreter(Path(python)).paths
        return []

    def _in(self, paths: Sequence[str]) -> dict[str, Distribution]:
        if (key := tuple(paths)) not in self._sites:
            self._sites[key] = {each.key: Distribution(each) for each in find_packages(paths)}
        return self._sites[key]


def _sites_around(folders: Iterable[str]) -> list[str]:
    """Return the folders of packages in which these lie."""
    paths = (Path(folder) for folder in folders if Path(folder).is_absolute())
    sites = (next((p for p in path.parents if any(_metadata_in(p))), None) for path in paths)
    return [*dict.fromkeys(str(site) for site in sites if site)]


def _metadata_in(folder: Path) -> Iterator[Path]:
    with suppress(OSError, ValueError):
        yield from folder.glob("*.dist-info")
