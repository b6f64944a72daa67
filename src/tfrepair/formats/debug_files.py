"""The files given with --debug-file."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from tfrepair.symbols.lookup import Lookup


class TargetExports(Protocol):
    """What the targets export, which a map's names are compared with."""

    def sizes(self, names: Sequence[str]) -> dict[str, int]:
        """Return the sizes of those that are variables, where the targets agree on them."""

    def strong(self, names: Sequence[str]) -> set[str]:
        """Return those that a target exports, and not as weak."""

    def lookup(self) -> Lookup | None:
        """Return all their names, which is slow, or None if they cannot be read."""


class NoTargets:
    def sizes(self, names: Collection[str]) -> dict[str, int]:
        return {}

    def strong(self, names: Collection[str]) -> set[str]:
        return set()

    def lookup(self) -> Lookup | None:
        return None


class DebugFiles(tuple[Path, ...]):
    """Paths that bring the targets along. Any other sequence of paths has `NoTargets`."""

    targets: TargetExports

    def __new__(cls, paths: Iterable[Path], targets: TargetExports | None = None) -> DebugFiles:
        files = super().__new__(cls, dict.fromkeys(paths))
        files.targets = targets or NoTargets()
        return files


def targets_of(files: Sequence[Path]) -> TargetExports:
    return files.targets if isinstance(files, DebugFiles) else NoTargets()


def head_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1024)
