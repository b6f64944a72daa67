"""The files given with --debug-file, and what each of them is."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Protocol

from tfrepair.formats.linkmaps import open_map
from tfrepair.model.binary import DebugMatch
from tfrepair.symbols.lookup import Lookup

_LIBRARIES = {
    b"\x7fELF": "a Linux library",
    **dict.fromkeys(
        (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"\xca\xfe\xba\xbf"), "a macOS library"
    ),
}
_SYSTEMS = {"elf": "Linux", "macho": "macOS", "pe": "Windows"}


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


def foreign(path: Path, format_name: str) -> DebugMatch:
    """Return the verdict on a file of a kind that no library of this format can use."""
    head = head_of(path)
    kind = _LIBRARIES.get(head[:4])
    if head.startswith((b"MZ", b"Microsoft C/C++ MSF")):
        reason = "it is a DLL or a PDB, and on Windows only a linker map serves"
        return DebugMatch(path, reason if format_name == "pe" else "it is for Windows")
    if b"Preferred load address is" in head:
        kind = "a linker map for Windows"
    elif not kind and (link_map := open_map(path)):
        kind = f"a linker map for {_SYSTEMS[link_map.format]}"
    if kind:
        return DebugMatch(path, f"it is {kind}, and the wheel is for {_SYSTEMS[format_name]}")
    return DebugMatch(path, "it is not a library, a debug file or a linker map")
