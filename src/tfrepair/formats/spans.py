"""Sets of addresses."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Column = NDArray[np.int64]
_HIGHEST = 1 << 62


class Spans:
    """Ranges of addresses, each from its start to just before its end."""

    def __init__(self, spans: Iterable[tuple[int, int]] = ()) -> None:
        self._edges: list[int] = []
        for start, end in sorted(spans):
            if self._edges and start <= self._edges[-1]:
                self._edges[-1] = max(self._edges[-1], end)
            elif start < end:
                self._edges += (start, end)

    @staticmethod
    def of(starts: Column, ends: Column) -> Spans:
        """The same from two columns, in bulk."""
        rows = np.flatnonzero(starts < ends)
        rows = rows[np.argsort(starts[rows], kind="stable")]
        starts, ends = starts[rows], np.maximum.accumulate(ends[rows])
        apart = np.flatnonzero(starts[1:] > ends[:-1])
        edges = np.concatenate([starts[:1], starts[apart + 1], ends[apart], ends[-1:]])
        spans = Spans()
        spans._edges = np.sort(edges).tolist()
        return spans

    @cached_property
    def _column(self) -> Column:
        return column(self._edges)

    def __contains__(self, address: int) -> bool:
        return bisect_right(self._edges, address) & 1 == 1

    def __bool__(self) -> bool:
        return bool(self._edges)

    def __or__(self, other: Spans) -> Spans:
        edges = np.concatenate([self._column, other._column])
        return Spans.of(edges[::2], edges[1::2])

    def __and__(self, other: Spans) -> Spans:
        return self - (self - other)

    def __sub__(self, other: Spans) -> Spans:
        edges = np.sort(np.concatenate([self._column, other._column]))
        kept = self.hold(edges[:-1]) & ~other.hold(edges[:-1])
        return Spans.of(edges[:-1][kept], edges[1:][kept])

    def ranges(self) -> list[range]:
        return list(map(range, self._edges[::2], self._edges[1::2]))

    def hold(self, addresses: Column, slack: int = 0) -> NDArray[np.bool_]:
        """For each address, whether it or one of the `slack` after it is in a range."""
        edges = self._column
        held = np.zeros(len(addresses), bool)
        if len(edges):
            rows = np.flatnonzero((addresses >= edges[0] - slack) & (addresses < edges[-1]))
            near = addresses[rows]
            index = edges.searchsorted(near, "right")
            held[rows] = (index & 1 == 1) | (edges[index] <= near + slack)
        return held

    def cover(self, starts: Column, ends: Column) -> NDArray[np.bool_]:
        """For each pair, whether one range holds all from its start to just before its end."""
        edges = self._column
        index = np.searchsorted(edges, starts, "right")
        covered: NDArray[np.bool_] = (index & 1 == 1) & (np.searchsorted(edges, ends) <= index)
        return covered


def column(addresses: Iterable[int]) -> Column:
    """A damaged file can name any address, so those beyond a signed word are cut down to one."""
    if isinstance(addresses, memoryview) and addresses.format in "LQ":
        return np.minimum(addresses, _HIGHEST).astype(np.int64)
    listed = list(addresses)
    if listed and (max(listed) > _HIGHEST or min(listed) < -1):
        listed = [max(min(address, _HIGHEST), -1) for address in listed]
    return np.array(listed, np.int64)
