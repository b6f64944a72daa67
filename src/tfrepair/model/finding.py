"""What a diagnosis says about a library."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from tfrepair.model.binary import NO_NAMES, Component, Names, Release


class Severity(str, Enum):
    ERROR = "error"
    WARNING = "warning"
    INFO = "info"


class Finding(NamedTuple):
    code: str
    severity: Severity
    member: str | None  # None for the wheel as a whole
    message: str  # a whole sentence: what users see, and then the cause
    repair: str | None = None  # None if tfrepair has none
    at_source: str = ""
    component: Component | None = None
    symbols: Names = NO_NAMES
    evidence: tuple[str, ...] = ()
    embedded: tuple[Release, ...] = ()  # the libraries that it is about


class Copy(NamedTuple):
    """What one library defines of one component that TensorFlow defines too."""

    component: Component
    exported: Names
    hidden: Names
    strong: Names  # the part that no header provides: the proof that it is a copy
    has_state: bool
    version: str | None = None
    by_strings: bool = False  # a stripped library's hidden copy, known by its text alone
    libraries: tuple[Release, ...] = ()  # what it is a copy of; empty if no name is known

    @property
    def is_exported(self) -> bool:
        return not self.strong.isdisjoint(self.exported)

    @property
    def is_hidden(self) -> bool:
        return self.by_strings or not self.strong.isdisjoint(self.hidden)


def refusal(member: str | None, reason: str, at_source: str = "") -> Finding:
    """The finding for a repair that cannot be shown to be safe. `reason` is a clause."""
    terms = tuple(meaning for term, meaning in _TERMS.items() if term in reason)
    message = f"No repair is safe: {reason}."
    return Finding(
        "repair-refused", Severity.ERROR, member, message, at_source=at_source, evidence=terms
    )


_TERMS = {"initialiser": "an initialiser is a function that runs when the library is loaded"}
