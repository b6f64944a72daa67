"""Saying what a --debug-file is, when it is of no use to a format."""

from pathlib import Path

from tfrepair.formats.debug_files import head_of
from tfrepair.formats.linkmaps import open_map
from tfrepair.model.binary import DebugMatch

_LIBRARIES = {
    b"\x7fELF": "a Linux library",
    **dict.fromkeys(
        (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"\xca\xfe\xba\xbf"), "a macOS library"
    ),
}
_SYSTEMS = {"elf": "Linux", "macho": "macOS", "pe": "Windows"}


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
