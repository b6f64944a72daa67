"""How a lower layer hands work to the worker processes, which only commands own."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeVar

T = TypeVar("T")


class Start(Protocol):
    def __call__(self, tasks: Sequence[tuple[str, Callable[[], T]]], /) -> Iterator[T]:
        """Start (name, work) pairs that can be pickled, and yield their results in order."""


def in_turn(tasks: Sequence[tuple[str, Callable[[], T]]], /) -> Iterator[T]:
    """Do each in this process, when its result is wanted."""
    return (work() for _, work in tasks)
