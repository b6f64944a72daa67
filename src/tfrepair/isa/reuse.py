"""Following an address once for all functions of one shape."""

from collections.abc import Sequence

from tfrepair.isa.flow import Handling, handlings
from tfrepair.isa.function import Function
from tfrepair.model.references import Scan, Use

Place = tuple[int, int]  # a part of a function, and an offset in it


class Reusing:
    """A function's `handlings`, taken over from an earlier one whose parts had the same shapes."""

    def __init__(self, function: Function, scans: Sequence[Scan]) -> None:
        self._function, self._parts = function, function.parts
        self._known: dict[tuple[Place | None, bool], list[tuple[Place | None, Handling]]] = {}
        shapes = tuple(scan.shape for scan in scans)
        if shapes[0] and None not in shapes and not function.labels:
            # What it calls, jumps between the parts, and running off the end of one, are not in
            # the shapes.
            targets = [r.target for scan in scans for r in scan.references if r.use is Use.BRANCH]
            ways = [*targets, *(part.stop for part in self._parts)]
            layout = tuple(map(self._place, ways)) if len(scans) > 1 else ()
            callees = tuple(map(function.callee_at, targets))
            key = (shapes[1:], layout, callees, function.convention)
            self._known = shapes[0].learnt.setdefault(key, {})

    def _place(self, address: int) -> Place | None:
        for number, part in enumerate(self._parts):
            if address in part:
                return number, address - part.start
        return None

    def handlings(self, site: int, *, first: bool) -> list[Handling]:
        key, parts = (self._place(site), first), self._parts
        if (known := self._known.get(key)) is not None:
            return [Handling(parts[at[0]].start + at[1], *h[1:]) for at, h in known if at]
        found = handlings(self._function, site, first=first)
        self._known[key] = [(self._place(handling.site), handling) for handling in found]
        return found
