"""A function's instructions, and the ways from one to the next."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import cached_property

from tfrepair.isa.steps import IDLE, Callee, Convention, Step, Stepper
from tfrepair.model.references import Code

CALLER = -1  # the origin of an argument


class Function:
    """The code of one function, in as many parts as the compiler split it into."""

    def __init__(
        self,
        stepper: Stepper,
        convention: Convention,
        code: Code,
        parts: list[range],
        callee: Callable[[int], Callee],
        labels: Collection[int] = (),
    ) -> None:
        """`labels` holds the addresses within it that data points to."""
        self._stepper, self._code, self.callee_at, self.labels = stepper, code, callee, labels
        self.convention, self.parts = convention, parts
        self._steps: dict[int, tuple[int, Step] | None] = {}

    def forget(self) -> None:
        """Drop what was decoded. It is decoded again if it is wanted."""
        self._steps.clear()
        for name in ("_all", "predecessors"):
            vars(self).pop(name, None)

    def holds(self, site: int) -> bool:
        return any(site in part for part in self.parts)

    def step(self, site: int) -> tuple[int, Step] | None:
        """The size and effect of its instruction at `site`, if there is one."""
        if site not in self._steps:
            self._steps[site] = self._stepper.step(self._code, site) if self.holds(site) else None
        return self._steps[site]

    def callee(self, step: Step) -> Callee:
        return Callee() if step.target is None else self.callee_at(step.target)

    def run(self, site: int) -> Iterator[tuple[int, int, Step]]:
        """Each instruction from `site` to the end of its part, with its address and the next's."""
        end = next((part.stop for part in self.parts if site in part), site)
        while site < end and (found := self.step(site)):
            yield site, site + found[0], found[1]
            site += found[0]

    @cached_property
    def _all(self) -> list[tuple[int, int, Step]]:
        return [found for part in self.parts for found in self.run(part.start)]

    def continues(self, step: Step) -> bool:
        return step.continues and (not step.calls or self.callee(step).returns)

    @cached_property
    def orphans(self) -> list[int]:
        """Where a switch's cases and landing pads can start: nothing visibly leads there."""
        targets = {step.target for _, _, step in self._all}
        found, unreached = [], False
        for site, _, step in self._all:
            unreached |= any(site == part.start for part in self.parts[1:])
            if site in targets or step != IDLE:
                found += [site] * (unreached and site not in targets)
                unreached = not self.continues(step)
        return found

    @cached_property
    def _switches(self) -> set[int]:
        """The jumps to an address that was added up: PIC jump tables hold distances."""
        found, summed = set(), set[str]()
        for site, _, step in self._all:
            if step.jumps and step.target is None and step.through in summed:
                found.add(site)
            sums = {move.into for move in step.moves if move.indexed or move.source in summed}
            summed = summed.difference(step.overwrites) | sums
        return found

    def cases(self, site: int, step: Step) -> list[int]:
        """Where in this function a computed jump may lead. One that leads nowhere is a call."""
        return [*self.labels, *(self.orphans if step.through and site in self._switches else ())]

    def computed_branches(self) -> list[int]:
        """The address after each call or jump whose target is not in the instruction."""
        return [after for _, after, s in self._all if (s.calls or s.jumps) and s.target is None]

    def controls(self) -> bool:
        """Whether it sets a mode of the processor, or calls the kernel."""
        return any(step.controls for _, _, step in self._all)

    def calls(self) -> list[tuple[int, Step]]:
        """Its calls, and the jumps that leave it."""

        def leaves(site: int, step: Step) -> bool:
            return not (self.cases(site, step) if step.target is None else self.holds(step.target))

        return [(at, s) for at, _, s in self._all if s.calls or (s.jumps and leaves(at, s))]

    def origins(self, site: int, holder: str) -> set[int]:
        """The instructions that compute what `holder` has at `site`, through any copies."""
        pending, seen, origins = [(site, holder)], {(site, holder)}, set()
        for at, held in pending:
            for before in self.predecessors.get(at) or [CALLER]:
                step = found[1] if (found := self.step(before)) else None
                move = step and next((m for m in step.moves if m.into == held), None)
                if not step or (move.addend is not None if move else held in step.overwrites):
                    origins.add(before)
                elif (earlier := (before, move.source if move else held)) not in seen:
                    seen.add(earlier)
                    pending.append(earlier)
        return origins

    @cached_property
    def predecessors(self) -> dict[int, list[int]]:
        """For each instruction, those that may run just before it. Padding is left out."""
        found, padding = defaultdict(list), False
        targets = {step.target for _, _, step in self._all}
        for site, after, step in self._all:
            if padding and step == IDLE and site not in targets:
                continue
            padding = not self.continues(step)
            later = [after] * (not padding)
            if step.jumps:
                later += self.cases(site, step) if step.target is None else [step.target]
            for successor in later:
                found[successor].append(site)
        return found
