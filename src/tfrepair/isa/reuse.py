"""Following an address once for all functions of one shape."""

from collections.abc import Sequence

from tfrepair.isa.flow import Function, Handling
from tfrepair.model.references import Scan, Use

Place = tuple[int, int]  # a part of a function, and an offset in it


class Reusing:
    """A function's `handlings`, taken over from an earlier one whose parts had the same shapes."""

    def __init__(self, function: Function, scans: Sequence[Scan]) -> None:
        self._function, self._parts = function, function.parts
        self._known: dict[Place | None, list[tuple[Place | None, Handling]]] = {}
        shapes = tuple(scan.shape for scan in scans)
        if shapes[0] and None not in shapes:
            # Jumps between the parts, and running off the end of one, are not in the shapes.
            branches = (r for scan in scans for r in scan.references if r.use is Use.BRANCH)
            ways = [*(r.target for r in branches), *(part.stop for part in self._parts)]
            layout = tuple(map(self._place, ways)) if len(scans) > 1 else ()
            self._known = shapes[0].learnt.setdefault((shapes[1:], layout), {})

    def _place(self, address: int) -> Place | None:
        for number, part in enumerate(self._parts):
            if address in part:
                return number, address - part.start
        return None

    def handlings(self, site: int) -> list[Handling]:
        place, parts = self._place(site), self._parts
        if (known := self._known.get(place)) is not None:
            return [Handling(parts[at[0]].start + at[1], *h[1:]) for at, h in known if at]
        found = self._function.handlings(site)
        self._known[place] = [(self._place(handling.site), handling) for handling in found]
        return found
