"""The values that an index can have, by the instructions that work it out."""

from math import inf
from typing import NamedTuple

from tfrepair.isa.function import Function
from tfrepair.isa.steps import Step

# The search gives up after this many instructions, and any value is then possible.
_PATIENCE = 200


class Bounds(NamedTuple):
    lowest: float = -inf
    highest: float = inf

    def scaled(self, factor: int, addend: int = 0) -> "Bounds":
        return Bounds(self.lowest * factor + addend, self.highest * factor + addend)


def bounds(function: Function, site: int, holder: str, *, first: bool) -> Bounds:
    """Return the bounds of the number in `holder`, when the instruction at `site` runs.

    If `first`, that is only for its first run: paths that have passed it before are left out.
    """
    found: list[Bounds] = []
    # The number that is wanted is the holder's, times a factor, plus an addend.
    pending = [(site, holder, 1, 0)]
    seen = set(pending)
    for at, holder, factor, addend in pending:
        earlier = function.predecessors.get(at)
        if not earlier or len(seen) > _PATIENCE:
            return Bounds()
        for before in earlier:
            if (first and before == site) or not (instruction := function.step(before)):
                continue
            step, number = instruction[1], instruction[1].number
            source = (before, holder, factor, addend)
            if number and number.into == holder:
                scaling = (factor * number.factor, addend + factor * number.addend)
                if number.mask is not None:
                    found.append(Bounds(0, number.mask).scaled(*scaling))
                    continue
                if not number.source or not number.factor:
                    return Bounds()
                source = (before, number.source, *scaling)
            elif step.calls or holder in step.overwrites or _may_change(step, holder):
                if not step.calls or holder in function.convention.scratch or "[" in holder:
                    return Bounds()
            if source not in seen:
                seen.add(source)
                pending.append(source)
    if not found:
        return Bounds()
    return Bounds(min(b.lowest for b in found), max(b.highest for b in found))


def _may_change(step: Step, holder: str) -> bool:
    """A stack slot may be written through a pointer, or as a part of something wider."""
    is_other_slot = step.number is not None and "[" in step.number.into
    return "[" in holder and any(access.stores for access in step.accesses) and not is_other_slot
