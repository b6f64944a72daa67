"""Counts and lists, as a sentence has them."""

from collections.abc import Iterable

THE_PROGRAM = "the program"  # its name where a report lists it among the packages


def count(number: int, noun: str, plural: str = "") -> str:
    """Return "1 library" or "2 libraries"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(items: Iterable[str], most: int = 4) -> str:
    """Return "a, b and c", or with more than `most` items "a, b, c and 5 more"."""
    words = list(items)
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1:,} more"]
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))
