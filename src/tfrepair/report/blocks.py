"""The pieces that a report for people is made of. Their text is plain: renderers escape it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from tfrepair.report.types import ProcessReport, TargetReport, WheelReport

Tone = Literal["good", "warning", "bad"]


class Verdict(NamedTuple):
    subject: str
    text: str
    tone: Tone


class Heading(NamedTuple):
    text: str
    level: int = 3


class Text(NamedTuple):
    label: str
    text: str


class Output(NamedTuple):
    """What a process printed."""

    text: str


class Table(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[str | Sequence[str]]]  # a cell is one line or several


class Folded(NamedTuple):
    """A line that stands for a table. Only the HTML page can open it."""

    summary: Text
    table: Table


class Symbols(NamedTuple):
    """Too long for anything but the HTML page."""

    title: str
    names: Sequence[str]


class Picture(NamedTuple):
    """Which library binds to which. Only the HTML page draws it."""

    wheel: WheelReport
    target: TargetReport


class LoadPicture(NamedTuple):
    """Who loaded what in one process, and which references crossed. Only the HTML page draws it."""

    process: ProcessReport


Block = Verdict | Heading | Text | Output | Table | Folded | Symbols | Picture | LoadPicture


def cell_lines(cell: str | Sequence[str]) -> Sequence[str]:
    return [cell] if isinstance(cell, str) else cell
