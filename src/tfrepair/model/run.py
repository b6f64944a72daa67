"""One run of a program: what the loader did in each process, and how it ended. Paths are real."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

Outcome = Literal["passed", "error", "crash", "hang"]


class Opening(NamedTuple):
    """One call of dlopen that loaded a library, or made it global."""

    path: str
    opener: str
    is_global: bool = False
    is_lazy: bool = False


class FailedLoad(NamedTuple):
    """One call of dlopen that failed, whatever its caller made of that."""

    name: str  # as it was asked for
    path: str | None  # None if no such file was found
    opener: str
    user: str  # the library that lacked something
    message: str  # in the loader's words; empty if it logged none
    after: int  # how many openings came before it


@dataclass
class Image:
    """One program in one process. A fork starts with all that its parent had loaded."""

    pid: int
    program: str
    openings: list[Opening] = field(default_factory=list)
    loaded: dict[str, str] = field(default_factory=dict)  # each file, with the one that asked
    failures: list[FailedLoad] = field(default_factory=list)
    # The symbols that one file took from another, by (user, provider).
    bindings: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    parent: Image | None = None  # that it was forked from
    stack: list[str] = field(default_factory=list)  # the files of its frames, if it was stopped
    initialising: str | None = None  # the library whose constructors had not returned at the end

    def forked(self, pid: int) -> Image:
        return Image(pid, self.program, list(self.openings), dict(self.loaded), parent=self)

    def with_paths(self, to: Callable[[str], str]) -> Image:
        return replace(
            self,
            openings=[o._replace(path=to(o.path), opener=to(o.opener)) for o in self.openings],
            loaded={to(path): to(user) for path, user in self.loaded.items()},
            failures=[
                f._replace(path=f.path and to(f.path), opener=to(f.opener), user=to(f.user))
                for f in self.failures
            ],
            bindings={(to(a), to(b)): names for (a, b), names in self.bindings.items()},
            parent=self.parent and self.parent.with_paths(to),
            stack=list(map(to, self.stack)),
            initialising=self.initialising and to(self.initialising),
        )


class Frame(NamedTuple):
    path: str  # empty for code that is in no file
    symbol: str


class PythonLine(NamedTuple):
    file: str
    line: int
    function: str


class Stop(NamedTuple):
    """Where a process was when a signal ended it, or its time was up. Innermost first."""

    pid: int
    signal: str | None  # None if its time was up
    frames: tuple[Frame, ...]
    lines: tuple[PythonLine, ...]


@dataclass(frozen=True)
class Run:
    outcome: Outcome
    ending: str  # a clause, such as "ended with SIGSEGV"
    output: str  # the end of it
    status: int | None = None  # its exit code, or minus a signal's number
    seconds: float = 0
    images: tuple[Image, ...] = ()  # none where the loader keeps no log
    stops: tuple[Stop, ...] = ()
    failed: tuple[int, ...] = ()  # the processes that did not exit with 0, in the order of ending

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"

    def with_paths(self, to: Callable[[str], str]) -> Run:
        """Return it with each library at another path."""
        stops = (
            stop._replace(frames=tuple(Frame(to(path), name) for path, name in stop.frames))
            for stop in self.stops
        )
        images = tuple(image.with_paths(to) for image in self.images)
        return replace(self, images=images, stops=tuple(stops))


@dataclass(frozen=True)
class Workaround:
    """A way to start a program differently, which changes no file."""

    action: Literal["import-order", "preload", "variable"]
    text: str
    variables: Mapping[str, str | None] = field(default_factory=dict)  # None unsets one
    prelude: str = ""  # Python to run first
