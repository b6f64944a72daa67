"""What the commands print: the report on standard output, and all else on standard error."""

from __future__ import annotations

import os
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tfrepair.report.phrases import printable
from tfrepair.support.errors import describe
from tfrepair.support.progress import Progress, Step

if TYPE_CHECKING:
    from tfrepair.report.types import Document

_PATIENCE, _INTERVAL = 2, 30  # seconds before the first word, and between later ones
_ALWAYS = ("downloading", "installing", "waiting")
_BAR = 20  # characters


def present(
    work: Callable[[Progress], Document], as_json: bool, reports: Sequence[Path], verbose: int
) -> int:
    from tfrepair.report import files, github, terminal

    for path in reports:
        files.check_report_path(path)
    progress = _Progress(bool(verbose))
    try:
        document = work(progress)
    finally:
        progress.clear()
    if document["command"] == "doctor":
        failures = [(package["name"], package["error"]) for package in document["packages"]]
    elif document["command"] == "diff" or document["command"] == "doctor-symbol":
        failures = []
    else:
        failures = [(wheel["input"], wheel["error"]) for wheel in document["wheels"]]
    for subject, error in failures:
        if error:
            complain(f"{subject}: {error}")
    if as_json:
        text = files.to_json(document)
        click.echo(github.as_json(text) if _is_on_github() else text, nl=False)
    elif text := terminal.render(document, verbose=bool(verbose)):
        _echo(text, err=False)
    for path in reports:
        files.save(document, path)
    if _is_on_github():
        _tell_github(document)
    return document["exit_code"]


def _is_on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def _tell_github(document: Document) -> None:
    """The runner reads commands from standard error too, which leaves --json as it is."""
    from tfrepair.report import github, markdown

    for command in github.annotations(document):
        _write(command, err=True)
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(path).open("a", encoding="utf-8") as file:
                file.write(markdown.render(document) + "\n")
        except OSError as error:  # as in cibuildwheel's container, where the file is not
            warn(f"the job's summary was not written: {describe(error)}")


def complain(message: str) -> None:
    _echo(f"error: {printable(message)}", err=True)


def warn(message: str) -> None:
    _echo(f"warning: {printable(message)}", err=True)


def name_settings(file: Path | None) -> None:
    """Said before the work, so that a run which fails says it too."""
    if file:
        _echo(f"settings: {printable(str(file))}", err=False)


def _echo(text: str, *, err: bool) -> None:
    if _is_on_github():
        from tfrepair.report.github import as_text

        text = as_text(text)
    _write(text, err=err)


def _write(text: str, *, err: bool) -> None:
    try:
        click.echo(text, err=err)
    except UnicodeEncodeError:  # a Windows pipe has a narrow code page
        click.echo(text.encode("ascii", "backslashreplace").decode(), err=err)


class _Progress:
    """Unless it is verbose, it speaks only once the work has gone on long enough to wonder."""

    def __init__(self, verbose: bool) -> None:
        self.verbose, self._due = verbose, time.monotonic() + _PATIENCE
        self._drawn = 0  # the length of the bar that is on the terminal

    def __call__(self, message: str) -> None:
        if isinstance(message, Step) and not self.verbose and sys.stderr.isatty():
            self._draw(message)
        elif self.verbose or message.startswith(_ALWAYS) or time.monotonic() > self._due:
            self.clear()
            self._due = time.monotonic() + _INTERVAL
            _echo(printable(message), err=True)

    def _draw(self, step: Step) -> None:
        filled = "#" * (_BAR * step.done // step.total)
        amount = "" if f"{step.done} of {step.total}" in step else f" {step.done}/{step.total}"
        line = f"[{filled:-<{_BAR}}]{amount} {printable(step)}"
        line = line[: shutil.get_terminal_size().columns - 1].ljust(self._drawn)
        click.echo(f"\r{line}", err=True, nl=False)
        self._drawn, self._due = len(line), time.monotonic() + _PATIENCE

    def clear(self) -> None:
        if self._drawn:
            click.echo(f"\r{' ' * self._drawn}\r", err=True, nl=False)
            self._drawn = 0
