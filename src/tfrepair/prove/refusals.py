"""Gathering all of a library's reasons, so that one rebuild is enough."""

from collections.abc import Iterator
from contextlib import contextmanager

from tfrepair.support.errors import UnsafeRepair


class Refusals:
    def __init__(self) -> None:
        self._by_way_out: dict[tuple[str, ...], list[str]] = {}

    def add(self, reason: str, *changes: str) -> None:
        reasons = self._by_way_out.setdefault(tuple(filter(None, changes)), [])
        reasons += [reason] * (reason not in reasons)

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """Note a refusal that ends the block, and go on after it."""
        try:
            yield
        except UnsafeRepair as refusal:
            self.add(refusal.reason, *refusal.changes)

    def check(self) -> None:
        """Raise one UnsafeRepair for all, if there are any. It has one reason for each way out.

        If no option of the build ends one of them, none is advised: it would not be enough.
        """
        if found := self._by_way_out:
            reasons = (
                first + f" (and {len(more):,} like it)" * bool(more)
                for first, *more in found.values()
            )
            changes = dict.fromkeys(change for way_out in found for change in way_out)
            raise UnsafeRepair("; ".join(reasons), *(() if () in found else changes))
