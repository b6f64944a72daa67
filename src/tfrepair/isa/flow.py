"""What a function does with an address that one of its instructions has computed.

A symbol table says which object holds an address, but not which object the compiler meant by it:
`table - 8` and `table + n` lie in a neighbour. What the code then does with the value tells.
"""

from collections import deque
from collections.abc import Container, Iterator
from enum import Enum, auto
from typing import NamedTuple

from tfrepair.isa.function import Function
from tfrepair.isa.indexes import Bounds, bounds
from tfrepair.isa.steps import Step

# Past this many sets of holders at one instruction, each is followed alone. That finds more uses.
_SETS = 8


class Act(Enum):
    LOAD = auto()
    STORE = auto()
    PASS = auto()  # it is in an argument register at a call, perhaps only as a leftover
    KEEP = auto()
    COMPARE = auto()
    MIX = auto()  # it is multiplied, or its bits are, as no pointer's ever are


class Value(NamedTuple):
    offset: int = 0  # the constants added so far
    first: int | None = None  # the first of them
    indexed: bool = False
    guessed: bool = False  # the path leads to code that nothing visibly jumps to
    fresh: bool = True  # since its holder was written, nothing has read it, and no path has parted
    used: bool = False  # memory was accessed through it
    span: Bounds = Bounds(0, 0)  # of what the indexes add


class Handling(NamedTuple):
    """One thing that is done with the value."""

    site: int
    act: Act
    value: Value
    displacement: int = 0
    stride: int = 0
    argument: int = 0
    other: str | None = None  # what it is compared with, if that is in a register or a stack slot
    sure: bool = False  # the source uses it here: it is no spill or leftover

    @property
    def is_access(self) -> bool:
        return self.act in (Act.LOAD, Act.STORE)

    @property
    def is_indexed(self) -> bool:
        return self.value.indexed or self.stride > 0

    @property
    def reach(self) -> int:
        """All the constants that are added to the address."""
        return self.value.offset + self.displacement


Held = dict[str, Value]  # by register or stack slot


def handlings(function: Function, site: int, *, first: bool) -> list[Handling]:
    """What is done with the result of the instruction at `site`.

    If `first`, each path ends at its first sure use. Whichever path runs, that use is of the object
    that the address means.
    """
    found = function.step(site)
    if not found:
        return []
    size, step = found
    # It may take the address from a slot, and compare it or add an index in the same step.
    at_once = [Handling(site, Act.COMPARE, Value(), sure=True)] if step.compares else []
    if not step.overwrites:
        return at_once
    is_indexed = any(move.indexed for move in step.moves)
    value = Value(indexed=True, span=Bounds()) if is_indexed else Value()
    start = (function, site + size, {step.overwrites[0]: value})
    return at_once + (_follow(*start, first, pads=False) or _follow(*start, first, pads=True))


def handlings_after_call(function: Function, site: int) -> list[Handling]:
    """All that is done with the result of the next call, in landing pads too."""
    after = next((after for _, after, step in function.run(site) if step.calls), None)
    if after is None:
        return []
    return _follow(function, after, {function.convention.result: Value()}, False, pads=True)


def _follow(function: Function, start: int, held: Held, first: bool, pads: bool) -> list[Handling]:
    found: dict[Handling, None] = {}
    seen: dict[int, dict[object, Held]] = {}
    pending = deque([(start, held)])
    while pending:
        site, held = pending.popleft()
        before = seen.setdefault(site, {})
        if len(held) > 1 and (not first or len(before) >= _SETS):
            pending += ((site, {holder: value}) for holder, value in held.items())
            continue
        key = frozenset((holder, value.first) for holder, value in held.items())
        if key in before and not (held := _widened(before[key], held)):
            continue
        before[key] = held
        if not (instruction := function.step(site)):
            continue
        size, step = instruction
        cases = function.cases(site, step) if step.jumps and step.target is None else []
        inside = cases or (step.target is not None and function.holds(step.target))
        passes = step.calls or (step.jumps and not inside)
        acts = [
            handling._replace(sure=_is_sure(function, step, handling))
            for handling in _acts(function, site, step, held, passes)
        ]
        found.update(dict.fromkeys(acts))
        if first and any(h.sure and h.act is not Act.COMPARE for h in acts):
            continue
        if not (held := _after(function, site, step, held)):
            continue
        if cases := function.orphans if step.calls and pads else cases:
            guess = {holder: value._replace(guessed=True) for holder, value in held.items()}
            pending += ((case, guess) for case in cases)
        if step.jumps and step.target is not None:
            pending.append((step.target, held))
        if function.continues(step):
            pending.append((site + size, held))
    return list(found)


def _widened(known: Held, held: Held) -> Held:
    """What stands for both arrivals at one instruction; nothing if the first already does.

    A pointer that moves on after an access is still in the same object, and tells nothing new.
    """
    joined = {}
    for holder, old in known.items():
        new = held[holder]
        moved = (new.indexed or new.offset != old.offset) and not new.used
        joined[holder] = old._replace(
            indexed=old.indexed or moved,
            span=Bounds()
            if moved and (new.offset, new.span) != (old.offset, old.span)
            else old.span,
            guessed=old.guessed and new.guessed,
            fresh=old.fresh and new.fresh,
            used=old.used and new.used,
        )
    return {} if joined == known else joined


def _acts(
    function: Function, site: int, step: Step, held: Held, passes: bool
) -> Iterator[Handling]:
    arguments = function.convention.arguments
    for holder, value in held.items():
        for register, displacement, stride, stores, index in step.accesses:
            if register == holder:
                reach = (
                    _with_index(function, site, holder, value, index, stride) if stride else value
                )
                yield Handling(site, Act.STORE if stores else Act.LOAD, reach, displacement, stride)
        if holder in step.keeps:
            yield Handling(site, Act.MIX if step.mixes else Act.KEEP, value)
        if holder in step.compares:
            other = next((other for other in step.compares if other != holder), None)
            yield Handling(site, Act.COMPARE, value, other=other)
        if passes and holder in arguments:
            yield Handling(site, Act.PASS, value, argument=arguments.index(holder))


def _with_index(
    function: Function, site: int, holder: str, value: Value, index: str | None, stride: int
) -> Value:
    """The value, once the instruction at `site` has added this index to it."""
    added = Bounds()
    if index:
        # Its first run is this value's first, unless the holder may have had another.
        first = _is_access(function, site) and _has_one_origin(function, site, holder)
        added = bounds(function, site, index, first=first).scaled(stride)
    span = Bounds(value.span.lowest + added.lowest, value.span.highest + added.highest)
    return value._replace(span=span)


def _is_access(function: Function, site: int) -> bool:
    return bool((found := function.step(site)) and found[1].accesses)


def _has_one_origin(function: Function, site: int, holder: str) -> bool:
    """Whether one instruction gives `holder` its value, on every path to `site`."""
    pending, seen, origins = [site], {site}, set()
    for at in pending:
        for before in function.predecessors.get(at) or [-1]:
            if not (found := function.step(before)):
                return False
            if holder in found[1].overwrites or any(m.into == holder for m in found[1].moves):
                origins.add(before)
                if any(move.addend is None for move in found[1].moves):
                    return False
            elif before not in seen:
                seen.add(before)
                pending.append(before)
    return len(origins) == 1


def _is_sure(function: Function, step: Step, handling: Handling) -> bool:
    if handling.act is Act.PASS:  # no compiler writes a register for nothing
        return handling.value.fresh and step.calls and not function.callee(step).may_spare
    if handling.act is Act.KEEP:
        return not step.moves and not step.overwrites and any(a.stores for a in step.accesses)
    return True


def _after(function: Function, site: int, step: Step, held: Held) -> Held:
    """Where the value is after the instruction."""
    lost: Container[str] = step.overwrites
    if step.calls and not function.callee(step).may_spare:
        lost = function.convention.scratch
    accessed = [access.register for access in step.accesses]
    read = (*accessed, *step.keeps, *step.compares, *(move.source for move in step.moves))
    parts = step.calls or (step.jumps and step.continues)
    after: Held = {}
    for holder, value in held.items():
        if holder in accessed and not value.used:
            value = value._replace(used=True)
        if holder not in lost:
            stale = value.fresh and (parts or holder in read)
            after.setdefault(holder, value._replace(fresh=False) if stale else value)
        for into, source, addend, indexed, index, stride in step.moves:
            if source == holder:
                moved = Value(
                    value.offset + (addend or 0),
                    addend if value.first is None else value.first,
                    value.indexed or indexed,
                    value.guessed,
                    used=value.used and (into == source or not addend),
                    span=(
                        _with_index(function, site, holder, value, index, stride)
                        if indexed
                        else value
                    ).span,
                )
                other = after.get(into, moved)  # a conditional move, or a sum of two holders
                same = (other.offset, other.span) == (moved.offset, moved.span)
                after[into] = moved if same else moved._replace(indexed=True, span=Bounds())
    return after


class Origins(NamedTuple):
    sites: frozenset[int]  # the instructions whose address it was worked out from
    only: bool  # on every path it comes from one of those


def walked_from(function: Function, site: int, holder: str, addresses: Container[int]) -> Origins:
    """Return from which of these instructions' results `holder` was moved on, to be at `site`."""
    found, only, moved = set(), True, False
    pending = [(site, holder, False)]
    seen = set(pending)
    for site, holder, summed in pending:
        earlier = function.predecessors.get(site, ())
        # Of two terms one is the index, and that may come from anywhere.
        only &= bool(earlier) or summed
        for before in earlier:
            step = found_step[1] if (found_step := function.step(before)) else Step()
            moves = [move for move in step.moves if move.into == holder]
            if before in addresses and holder in step.overwrites:
                found.add(before)
                continue
            if holder in step.overwrites and not moves:
                only &= summed
            moved |= any(move.addend or move.indexed for move in moves)
            sources = [(before, move.source, summed or move.indexed) for move in moves]
            sources += [(before, holder, summed)] * (holder not in step.overwrites)
            pending += (new := [source for source in sources if source not in seen])
            seen.update(new)
    return Origins(frozenset(found if moved else ()), only and moved and bool(found))
