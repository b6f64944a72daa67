"""What a wheel, an installed package and loose files have in common."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from packaging.requirements import Requirement
from packaging.tags import Tag
from packaging.utils import canonicalize_name

from tfrepair.facts.libc import Libc, promised_libc
from tfrepair.facts.tensorflow import PACKAGE, is_own_module
from tfrepair.formats import Data, mapped
from tfrepair.model import Platform

_FORMATS = {"linux": "elf", "macosx": "macho", "win": "pe"}
_ARCHITECTURES = {
    "x86_64": ("x86_64",),
    "amd64": ("x86_64",),
    "aarch64": ("aarch64",),
    "arm64": ("aarch64",),
    "universal2": ("aarch64", "x86_64"),
}


class File(Protocol):
    """One member of a package, wherever its bytes are. It can be sent to a worker."""

    @property
    def name(self) -> str: ...

    @property
    def size(self) -> int: ...

    def head(self, count: int) -> bytes:
        """Return its first bytes."""

    def opened(self) -> AbstractContextManager[Data]:
        """Return its content, unchecked."""

    def check(self, content: Data) -> str | None:
        """Return any digest, or raise InputError if the package says that it has another."""

    def verify(self) -> str | None:
        """Like `check`, without holding the content in memory."""

    def extract(self, destination: Path) -> None:
        """Write its content to a file."""


class PlainFile(NamedTuple):
    """A `File` on disk."""

    name: str
    path: Path

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    def head(self, count: int) -> bytes:
        with self.path.open("rb") as file:
            return file.read(count)

    def opened(self) -> AbstractContextManager[Data]:
        return mapped(self.path)

    def check(self, content: Data) -> None:
        """Nothing vouches for it."""

    def verify(self) -> None:
        """Nothing vouches for it."""

    def extract(self, destination: Path) -> None:
        shutil.copyfile(self.path, destination)


class Package:
    """Files that are installed together. Every command reads and plans for this type."""

    if TYPE_CHECKING:  # each kind has these as fields, or works them out when they are wanted

        @property
        def name(self) -> str: ...

        @property
        def version(self) -> str: ...

        @property
        def path(self) -> Path:
            """What stands for it in a report."""

        @property
        def tags(self) -> frozenset[Tag]: ...

        @property
        def members(self) -> Mapping[str, File]: ...

        @property
        def requirements(self) -> tuple[Requirement, ...]: ...

    def installed_path(self, member: str) -> str | None:
        """Return where a member lands, relative to site-packages; None if it lands elsewhere."""
        return member

    @cached_property
    def key(self) -> str:
        return canonicalize_name(self.name)

    @property
    def libc(self) -> Libc:
        """The least capable loader that it has to work with."""
        return promised_libc(tag.platform for tag in self.tags)

    @property
    def is_portable(self) -> bool:
        return all(tag.platform == "any" for tag in self.tags)

    @property
    def platforms(self) -> list[Platform]:
        """The supported platforms among its tags."""
        return sorted({found for tag in self.tags for found in tag_platforms(tag.platform)})

    @property
    def binary_format(self) -> str | None:
        """That of its system, whatever the architecture."""
        systems = (tag.platform.partition("_")[0] for tag in self.tags)
        return min((f for s in systems for name, f in _FORMATS.items() if name in s), default=None)

    @property
    def is_tensorflow(self) -> bool:
        """Whether it is a build of TensorFlow itself, under any name."""
        paths = filter(None, map(self.installed_path, self.members))
        return any(path.startswith(f"{PACKAGE}/") and is_own_module(path) for path in paths)


def tag_platforms(tag: str) -> list[Platform]:
    return [
        Platform(binary_format, arch)
        for system, binary_format in _FORMATS.items()
        if system in tag.partition("_")[0]
        for suffix, archs in _ARCHITECTURES.items()
        if tag.endswith("_" + suffix)
        for arch in archs
    ]
