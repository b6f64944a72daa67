"""How long work tells its caller what it is doing."""

from __future__ import annotations

from collections.abc import Callable

Progress = Callable[[str], None]


class Step(str):
    """A message that also tells how much of the work is done, for a progress bar."""

    done: int
    total: int

    def __new__(cls, text: str, done: int, total: int) -> Step:
        step = super().__new__(cls, text)
        step.done, step.total = done, total
        return step


def quiet(message: str) -> None:
    """Say nothing."""
