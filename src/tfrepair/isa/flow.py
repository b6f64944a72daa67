"""What a function does with an address that one of its instructions has computed.

A symbol table says which object holds an address, but not which object the compiler meant by it:
`table - 8` and `table + n` lie in a neighbour. What the code then does with the value tells.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Protocol

from tfrepair.model.references import Code


class Move(NamedTuple):
    """`into` receives `source` plus a constant. Each is a register or a stack slot."""

    into: str
    source: str
    addend: int | None = None  # None for a plain copy
    indexed: bool = False  # something that is not constant is added too


class Access(NamedTuple):
    register: str
    displacement: int
    stride: int  # by which an index is multiplied; 0 if there is no index
    stores: bool


@dataclass(frozen=True)
class Step:
    """One instruction, as far as it can pass on, use or destroy an address."""

    moves: tuple[Move, ...] = ()
    overwrites: tuple[str, ...] = ()  # the first is the one that receives its result
    accesses: tuple[Access, ...] = ()
    keeps: tuple[str, ...] = ()  # stored, returned, or put where it cannot be followed
    compares: tuple[str, ...] = ()
    calls: bool = False
    jumps: bool = False
    target: int | None = None  # of a call or jump, unless it is computed
    continues: bool = True  # at the next instruction


class Stepper(Protocol):
    ARGUMENTS: tuple[str, ...]  # the registers that carry a call's arguments, in order
    RESULT: str

    def step(self, code: Code, site: int) -> tuple[int, Step] | None:
        """Return the size and effect of the instruction at `site`, if there is one."""


class Act(Enum):
    LOAD = auto()
    STORE = auto()
    PASS = auto()  # it is in an argument register at a call, perhaps only as a leftover
    KEEP = auto()
    COMPARE = auto()


class Doubt(Enum):
    NONE = auto()
    CALL = auto()  # the path leads past a call, which may not return
    GUESS = auto()  # the path leads to code that nothing visibly jumps to


class Value(NamedTuple):
    offset: int = 0  # the constants added so far
    first: int | None = None  # the first of them
    indexed: bool = False
    stepped: bool = False  # a register was advanced in place, as in a loop
    doubt: Doubt = Doubt.NONE


class Handling(NamedTuple):
    """One thing that is done with the value."""

    site: int
    act: Act
    value: Value
    displacement: int = 0
    stride: int = 0
    argument: int = 0

    @property
    def is_access(self) -> bool:
        return self.act in (Act.LOAD, Act.STORE)

    @property
    def is_indexed(self) -> bool:
        return self.value.indexed or self.stride > 0


class Function:
    """The code of one function, in as many parts as the compiler split it into."""

    def __init__(self, stepper: Stepper, code: Code, parts: list[range]) -> None:
        self._stepper, self._code, self.parts = stepper, code, parts
        self._steps: dict[int, tuple[int, Step] | None] = {}
        self._orphans: list[int] | None = None

    def _holds(self, site: int) -> bool:
        return any(site in part for part in self.parts)

    def _step(self, site: int) -> tuple[int, Step] | None:
        if site not in self._steps:
            self._steps[site] = self._stepper.step(self._code, site) if self._holds(site) else None
        return self._steps[site]

    def _run(self, site: int) -> Iterator[tuple[int, Step]]:
        """Each instruction from `site` to the end of its part, with the address of the next."""
        while found := self._step(site):
            site += found[0]
            yield site, found[1]

    def orphans(self) -> list[int]:
        """Where a switch's cases and landing pads can start: nothing visibly leads there."""
        if self._orphans is None:
            steps = [found for part in self.parts for found in self._run(part.start)]
            targets = {step.target for _, step in steps}
            starts = (after for after, step in steps if not step.continues)
            self._orphans = [site for site in starts if site not in targets]
        return self._orphans

    def computed_branches(self) -> list[int]:
        """The address after each call or jump whose target is not in the instruction."""
        steps = (found for part in self.parts for found in self._run(part.start))
        return [after for after, s in steps if (s.calls or s.jumps) and s.target is None]

    def handlings(self, site: int) -> list[Handling]:
        """What is done with the result of the instruction at `site`, nearest first."""
        found = self._step(site)
        if not found or not found[1].overwrites:
            return []
        return self._follow(site + found[0], found[1].overwrites[0], list)

    def handlings_after_call(self, site: int) -> list[Handling]:
        """The same for the result of the next call, in landing pads too."""
        after = next((after for after, step in self._run(site) if step.calls), None)
        return [] if after is None else self._follow(after, self._stepper.RESULT, self.orphans)

    def _follow(self, start: int, register: str, pads: Callable[[], list[int]]) -> list[Handling]:
        handlings: list[Handling] = []
        seen: dict[tuple[int, str, int | None], Value] = {}
        pending = deque([(start, register, Value())])
        while pending:
            site, holder, value = pending.popleft()
            if known := seen.get((site, holder, value.first)):
                if known.indexed or (known.offset == value.offset and not value.indexed):
                    continue
                value = known._replace(indexed=True, stepped=True)
            seen[site, holder, value.first] = value
            if not (found := self._step(site)):
                continue
            size, step = found
            leaves = step.jumps and (step.target is None or not self._holds(step.target))
            handlings += self._acts(site, step, holder, value, step.calls or leaves)
            for into, after in _results(step, holder, value):
                guess = after._replace(doubt=Doubt.GUESS)
                if step.calls:
                    pending += ((pad, into, guess) for pad in pads())
                    after = after._replace(doubt=Doubt.CALL) if after.doubt is Doubt.NONE else after
                elif step.jumps and step.target is None:
                    pending += ((case, into, guess) for case in self.orphans())
                elif step.jumps and step.target is not None:
                    pending.append((step.target, into, after))
                if step.continues:
                    pending.append((site + size, into, after))
        return handlings

    def _acts(
        self, site: int, step: Step, holder: str, value: Value, passes: bool
    ) -> Iterator[Handling]:
        for register, displacement, stride, stores in step.accesses:
            if register == holder:
                yield Handling(site, Act.STORE if stores else Act.LOAD, value, displacement, stride)
        if holder in step.keeps:
            yield Handling(site, Act.KEEP, value)
        if holder in step.compares:
            yield Handling(site, Act.COMPARE, value)
        if passes and holder in self._stepper.ARGUMENTS:
            yield Handling(site, Act.PASS, value, argument=self._stepper.ARGUMENTS.index(holder))


def _results(step: Step, holder: str, value: Value) -> Iterator[tuple[str, Value]]:
    """Where the value is after the instruction.

    A call destroys only its result: gcc keeps values in any register that it knows to be spared.
    """
    if holder not in step.overwrites:
        yield holder, value
    for into, source, addend, indexed in step.moves:
        if source == holder:
            first = addend if value.first is None else value.first
            offset = value.offset + (addend or 0)
            stepped = value.stepped or into == source
            yield into, Value(offset, first, value.indexed or indexed, stepped, value.doubt)
