"""Editing the load commands that name dependencies and search paths."""

import struct
from collections.abc import Sequence

from tfrepair.formats.macho import constants as c
from tfrepair.formats.macho.draft import Draft
from tfrepair.formats.macho.encoding import padded
from tfrepair.formats.macho.file import Command
from tfrepair.model import Edit


def _with_path(cmd: int, fields: bytes, path: str) -> Command:
    start = 12 + len(fields)
    tail = padded(bytes(start) + path.encode(errors="surrogateescape") + b"\0")[start:]
    return Command(cmd, struct.pack("<3I", cmd, start + len(tail), start) + fields + tail)


def _dependency(cmd: int, path: str) -> Command:
    """Any library satisfies compatibility version 0. The timestamp is the one that ld writes."""
    return _with_path(cmd, struct.pack("<3I", 2, 0, 0), path)


def _insert(draft: Draft, commands: list[Command]) -> None:
    """After the other paths, so that a new dependency takes the next ordinal."""
    kinds = (c.LC_SEGMENT_64, c.LC_DYSYMTAB, c.LC_RPATH, *c.DEPENDENCIES)
    at = 1 + max(index for index, command in enumerate(draft.commands) if command.cmd in kinds)
    draft.commands[at:at] = commands


def set_dependencies(draft: Draft, edit: Edit) -> tuple[list[str], dict[int, int]]:
    """The new list, and the ordinals that changed: dyld rejects a library that is listed twice."""
    needed: list[str] = []
    ordinals: dict[int, int] = {}
    commands, old = [], 0
    for command in draft.commands:
        if command.cmd in c.DEPENDENCIES:
            old += 1
            path = edit.replace_needed.get(command.path, command.path)
            if path in needed and path in edit.replace_needed.values():
                ordinals[old] = needed.index(path) + 1
                continue
            needed.append(path)
            if len(needed) != old:
                ordinals[old] = len(needed)
            if path != command.path:
                command = _dependency(command.cmd, path)
        commands.append(command)
    draft.commands = commands
    added = [path for path in dict.fromkeys(edit.add_needed) if path not in needed]
    _insert(draft, [_dependency(c.LC_LOAD_DYLIB, path) for path in added])
    return needed + added, ordinals


def set_name(draft: Draft, name: str) -> None:
    """The versions stay, since dependents are checked against them."""
    draft.commands = [
        _with_path(c.LC_ID_DYLIB, command.data[12:24], name)
        if command.cmd == c.LC_ID_DYLIB
        else command
        for command in draft.commands
    ]


def set_rpaths(draft: Draft, rpaths: Sequence[str]) -> None:
    draft.commands = [command for command in draft.commands if command.cmd != c.LC_RPATH]
    _insert(draft, [_with_path(c.LC_RPATH, b"", path) for path in rpaths])
