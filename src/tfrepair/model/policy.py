"""The user's choices."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum
from fnmatch import fnmatchcase
from typing import NamedTuple

from tfrepair.model.binary import Binary, Component
from tfrepair.model.finding import Finding


class Strategy(str, Enum):
    AUTO = "auto"
    ISOLATE = "isolate"
    SHARE = "share"


class Policy(NamedTuple):
    """The user's choices. Patterns are globs."""

    strategy: Strategy = Strategy.AUTO
    libraries: Mapping[str, Strategy] = {}  # by member or file name
    components: Mapping[Component, Strategy] = {}
    keep: tuple[str, ...] = ()  # symbols that stay exported under their own names
    ignore: tuple[str, ...] = ()  # "code" or "code:library"
    shrink: bool = False  # remove what a shared copy leaves dead
    # Warnings that have no safe repair, by code and member, each with the refusal that says so.
    withheld: Mapping[tuple[str, str | None], Finding] = {}

    def strategy_for(self, binary: Binary, component: Component) -> Strategy:
        return self.strategy_in(binary.member, component)

    def strategy_in(self, member: str, component: Component) -> Strategy:
        for pattern, strategy in self.libraries.items():
            if _names_member(pattern, member):
                return strategy
        return self.components.get(component, self.strategy)

    def ignores(self, code: str, member: str | None) -> bool:
        """Whether a finding is neither reported nor repaired."""
        rules = (rule.partition(":") for rule in self.ignore)
        return any(
            ignored == code and (not pattern or _names_member(pattern, member or ""))
            for ignored, _, pattern in rules
        )


def _names_member(pattern: str, member: str) -> bool:
    return fnmatchcase(member, pattern) or fnmatchcase(member.rpartition("/")[2], pattern)
