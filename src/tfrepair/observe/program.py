"""The user's program: how it is started, and what a report may tell of it."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from tfrepair.packages.interpreter import interpreter_in
from tfrepair.support.errors import TfrepairError
from tfrepair.support.patterns import regex

_PYTHON = regex(r"python[\d.]*t?(?:\.exe)?")
_SHORTEST_SECRET = 6
_SECRET_NAME = regex(r"TOKEN|SECRET|PASS|KEY|CREDENTIAL|AUTH|COOKIE", re.IGNORECASE)
_LOGIN = regex(r"(?<=://)[^/\s@]+(?=@)")
_OMITTED = "<omitted>"


@dataclass(frozen=True)
class Program:
    command: tuple[str, ...]
    variables: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))

    @staticmethod
    def of(command: Sequence[str], python: Path | None) -> Program:
        """With `python`, the command is found as if that environment were active."""
        program = Program(tuple(command))
        if python:
            program = program.having({"PATH": program.before("PATH", str(python.parent))})
            if command[0] in ("python", "python3"):
                program = replace(program, command=(str(python), *command[1:]))
        if not program.file:
            raise TfrepairError(f"cannot run {command[0]}: no such program")
        return program

    @property
    def file(self) -> Path | None:
        found = shutil.which(self.command[0], path=self.variables.get("PATH"))
        return Path(found).absolute() if found else None

    def before(self, variable: str, entry: str) -> str:
        """Return a list of paths with one more at its front."""
        return os.pathsep.join(filter(None, (entry, self.variables.get(variable))))

    def having(self, changes: Mapping[str, str | None]) -> Program:
        merged = {**self.variables, **changes}
        return replace(self, variables={k: v for k, v in merged.items() if v is not None})

    @property
    def interpreter(self) -> Path | None:
        """The Python that it is, or that it is a script of, if that shows without running it."""
        if not (file := self.file) or _PYTHON.fullmatch(file.name):
            return file
        with suppress(OSError), file.open("rb") as opened:
            head = os.fsdecode(opened.read(512)).splitlines()[:2]
            if head and head[0].startswith("#!"):
                words = head[0][2:].split()
                if named := next((w for w in words if _PYTHON.fullmatch(Path(w).name)), None):
                    return replace(self, command=(named,)).file
                if head[-1].startswith("'''exec'"):  # as pip writes one whose path is long
                    return interpreter_in(file.parent.parent)
        return None

    @cached_property
    def _public(self) -> list[str]:
        """The first words, which only say what is run."""
        first, *rest = self.command
        if _PYTHON.fullmatch(Path(first).name) and rest:
            if rest[0] == "-m":
                return [first, *rest[:2]]
            if os.path.isfile(rest[0]):  # noqa: PTH113
                return [first, rest[0]]
        return [first]

    def __str__(self) -> str:
        words = shlex.join(Path(word).name for word in self._public)
        return words + " ..." * (len(self._public) < len(self.command))

    @cached_property
    def _private(self) -> list[str]:
        arguments = self.command[len(self._public) :]
        values = [a.partition("=")[2] if a.startswith("--") else a for a in arguments]
        values += [a.partition("=")[2] for a in arguments] + [a[2:] for a in values if a[:1] == "-"]
        return private_values(values, self.variables)

    def discreetly(self, text: str) -> str:
        """Return what it printed, without the values of its arguments and variables."""
        return without(text, self._private)


def private_values(arguments: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    """Return those that may be secrets, the longest first. A path on this machine is none."""

    def is_path(value: str) -> bool:
        return os.path.exists(value.split(os.pathsep)[0])  # noqa: PTH110

    given = [value for value in arguments if not is_path(value)]
    for name, value in variables.items():
        is_word = value.isalpha() and value.islower() and not _SECRET_NAME.search(name)
        given += [] if is_word or is_path(value) else [value]
    parts = {part for value in given for part in (value, *map(str.strip, value.splitlines()))}
    return sorted((part for part in parts if len(part) >= _SHORTEST_SECRET), key=len, reverse=True)


def without(text: str, values: Sequence[str]) -> str:
    for value in values:
        text = text.replace(value, _OMITTED)
    return _LOGIN.sub(_OMITTED, text)
