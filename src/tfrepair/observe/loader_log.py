"""What glibc's loader logs under LD_DEBUG, as an `Image` for each program that ran.

The wording is that of elf/dl-load.c, dl-open.c, dl-lookup.c and dl-catch.c.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from sys import intern

from tfrepair.model.run import FailedLoad, Image, Opening
from tfrepair.support.patterns import regex

LOADS = "files,libs,reloc,scopes"
BINDINGS = f"{LOADS},bindings"
_FILE = regex(
    r"file=(.+) \[\d+\];  (needed by|dynamically loaded by|generating|destroying) "
    r"(?:link map|(.*) \[\d+\])$"
)
_ERROR = regex(r"(.+?): error: [\w ]+: (.+) \(fatal\)$")
_BOUND = regex(r"binding file (.+) \[\d+\] to (.+) \[\d+\]: \w+ symbol $")


def read_logs(files: Iterable[Path]) -> list[Image]:
    """A file is of one process. Its forks write there too, until they start another program."""
    images: list[Image] = []
    real = cache(os.path.realpath)
    for file in files:
        readers: dict[str, _Reader] = {}
        with file.open(encoding="utf-8", errors="surrogateescape", newline="\n") as log:
            for line in log:
                number, _, text = line.partition(":\t")
                if not (reader := readers.get(number)):
                    if not number.strip().isdecimal():  # two threads wrote at once
                        continue
                    first = next(iter(readers.values()), None)
                    reader = readers[number] = _Reader(int(number), first, images, real)
                reader.take(text)
        for reader in readers.values():
            reader.finish()
    return images


@dataclass
class _Attempt:
    """A call of dlopen that has not come to its constructors yet."""

    name: str
    opener: str
    mapped: dict[str, str] = field(default_factory=dict)
    relocating: str | None = None
    is_lazy: bool = False
    error: tuple[str, str] | None = None  # the library, and the message


class _Reader:
    def __init__(
        self, pid: int, parent: _Reader | None, images: list[Image], real: Callable[[str], str]
    ) -> None:
        self.pid, self._images, self._real = pid, images, real
        self._begin(parent.image.forked(pid) if parent else Image(pid, ""))

    def _begin(self, image: Image) -> None:
        self.image = image
        self._images.append(image)
        self._attempt: _Attempt | None = None
        self._asked: tuple[str, str] | None = None  # a name that is not found yet, and its user
        self._tried, self._is_running, self._is_adding = "", bool(image.parent), False
        self._lists: dict[str, list[str] | None] = {}  # by how a line about a binding starts

    def take(self, text: str) -> None:
        if text.startswith("binding file "):
            start, _, rest = text.partition("`")
            if start not in self._lists:
                self._lists[start] = self._list_for(start)
            if (names := self._lists[start]) is not None:
                names.append(intern(rest.partition("'")[0]))
        elif text := text.strip():
            is_adding = text.startswith("add ") and text.endswith("] to global scope")
            if is_adding and not self._is_adding:  # its dependencies follow
                self._made_global(self._real(text[4:].rpartition(" [")[0]))
            self._is_adding = is_adding
            self._event(text)

    def _list_for(self, start: str) -> list[str] | None:
        if not (match := _BOUND.match(start)) or match[1] == match[2]:
            return None
        return self.image.bindings.setdefault((self._real(match[1]), self._real(match[2])), [])

    def _event(self, text: str) -> None:
        if text.startswith("trying file="):
            self._tried = text.partition("=")[2]
        elif match := _FILE.match(text):
            self._file(*match.groups())
        elif text.startswith("relocation processing: ") and self._attempt:
            path = text.partition(": ")[2]
            self._attempt.relocating = self._real(path.removesuffix(" (lazy)"))
            self._attempt.is_lazy = path.endswith(" (lazy)")
        elif text.startswith("calling init: "):
            self._succeed()
            self.image.initialising = self._real(text.partition(": ")[2])
        elif text.startswith("opening file="):
            self._succeed()
            self.image.initialising = None
        elif text.startswith(("initialize program: ", "transferring control: ")):
            self._is_running, self._asked, self.image.initialising = True, None, None
        elif self._attempt and (match := _ERROR.match(text)):
            self._attempt.error = self._real(match[1]), f"{match[1]}: {match[2]}"

    def _file(self, name: str, event: str, user: str | None) -> None:
        if event == "generating":
            path = self._real(name if "/" in name else self._tried)
            loaded = self._attempt.mapped if self._attempt else self.image.loaded
            loaded[path], self._asked = self._asked[1] if self._asked else "", None
        elif event == "destroying":
            self._fail()
        elif event == "needed by":
            if self._is_running and not (self._attempt and self._attempt.mapped):
                self.finish()  # only a new program has dependencies that no dlopen asked for
                self._begin(Image(self.pid, ""))
            self.image.program = self.image.program or user or ""
            self._asked = name, self._real(user or "")
        else:
            self._fail()
            self._asked = name, self._real(user or "")
            self._attempt = _Attempt(*self._asked)

    def _succeed(self) -> None:
        attempt, self._attempt = self._attempt, None
        if attempt and attempt.mapped:
            root = next(iter(attempt.mapped))
            self.image.loaded |= attempt.mapped
            self.image.openings.append(Opening(root, attempt.opener, is_lazy=attempt.is_lazy))

    def _fail(self) -> None:
        attempt, self._attempt = self._attempt, None
        if not attempt:
            return
        user, message = attempt.error or (attempt.relocating or attempt.opener, "")
        if self._asked and not (attempt.error or attempt.relocating):
            user, message = self._asked[1], f"{self._asked[0]}: cannot open shared object file"
        root, after = next(iter(attempt.mapped), None), len(self.image.openings)
        self.image.failures.append(
            FailedLoad(attempt.name, root, attempt.opener, user, message, after)
        )

    def _made_global(self, path: str) -> None:
        """It is logged after the constructors, so whatever those opened lies in between."""
        openings = self.image.openings
        if openings and openings[-1].path == path:
            openings[-1] = openings[-1]._replace(is_global=True)
        else:
            openings.append(Opening(path, self.image.loaded.get(path, ""), is_global=True))

    def finish(self) -> None:
        """A load that the log ends in has failed, unless the process died as it was relocated."""
        if self._attempt and self._attempt.relocating and not self._attempt.error:
            self._succeed()
        self._fail()
