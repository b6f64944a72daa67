"""Who refers to an object: the graph's edges, followed backwards without decoding everything."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from tfrepair.formats.image import THREAD_KINDS
from tfrepair.formats.spans import Column
from tfrepair.prove.graph import Edge, Graph, Node

_PAGE = 4096


class _Table:
    """Places by the address that each may lead to."""

    def __init__(self, places: Column, targets: Column) -> None:
        order = np.argsort(targets)
        self._places, self._targets = places[order], targets[order]

    def leading_to(self, start: int, end: int) -> list[int]:
        first, last = self._targets.searchsorted((min(start, 1 << 62), min(end, 1 << 62)))
        places: list[int] = self._places[first:last].tolist()
        return places


class Users:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    @cached_property
    def _sites(self) -> _Table:
        graph, image = self._graph, self._graph.image
        top = max(
            (section.stop for section in image.sections if section.start < 1 << 56), default=0
        )
        found = [(np.zeros(0, np.int64),) * 2]
        for sites, targets in graph.machine.sweep(image, image.code.ranges()):
            inside = (targets >= 0) & (targets < top)
            found.append((sites[inside], targets[inside]))
        return _Table(*(np.concatenate(part) for part in zip(*found, strict=True)))

    @cached_property
    def _pointers(self) -> _Table:
        return _Table(*self._graph.image.pointer_table())

    def _suspects(self, span: range, code: bool) -> Iterator[Node]:
        """Every node that refers to this span, among some that do not."""
        graph, slack = self._graph, self._graph.machine.slack
        if code:
            starts = {span.start, span.start // _PAGE * _PAGE if slack >= _PAGE else span.start}
            sites = [site for start in starts for site in self._sites.leading_to(start, start + 1)]
        else:
            sites = self._sites.leading_to(span.start - slack, span.stop)
        for place in self._pointers.leading_to(span.start, span.stop):
            by_slot = graph.image.is_slot(place)
            sites += (
                self._sites.leading_to(place - min(slack, _PAGE), place + 1) if by_slot else [place]
            )
        return iter(dict.fromkeys(map(graph.enclosing, sorted(sites))))

    def of_thread_block(self) -> Iterator[Node]:
        """The functions that may reach a thread-local variable without its name, and some more."""
        image, slack = self._graph.image, min(self._graph.machine.slack, _PAGE)
        slots = (p for span in image.slots.ranges() for p in image.pointers(span.start, span.stop))
        places = (p.place for p in slots if p.holds in THREAD_KINDS and not p.name)
        sites = (site for at in places for site in self._sites.leading_to(at - slack, at + 1))
        return iter(dict.fromkeys(map(self._graph.enclosing, sorted(sites))))

    def find(
        self,
        span: range,
        wanted: Callable[[Node], bool],
        through: Callable[[Node], bool],
        refers: Callable[[Node, Edge, range], bool],
    ) -> Node | None:
        """Return a `wanted` user of the data in `span`: directly, or `through` others."""
        pending, seen = [(span, False)], set()
        for span, code in pending:
            for user in self._suspects(span, code):
                if user in seen or not ((found := wanted(user)) or through(user)):
                    continue
                edges = self._graph.edges(user)
                if (code and any(edge.node and edge.address == span.start for edge in edges)) or (
                    not code and any(refers(user, edge, span) for edge in edges if edge.node)
                ):
                    if found:
                        return user
                    seen.add(user)
                    pending.append((range(user.start, user.end), user.code))
        return None
