"""One run of a program, or the text of one error, held against an examination."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

from tfrepair.commands.doctor.diagnosis import Examined
from tfrepair.diagnose.failures.cause import Inquiry
from tfrepair.diagnose.failures.fault import Fault
from tfrepair.diagnose.failures.messages import plain
from tfrepair.diagnose.failures.scene import Scene, failing_part
from tfrepair.diagnose.failures.suspects import is_met
from tfrepair.loader.observed import Paths
from tfrepair.model.run import Run
from tfrepair.observe.program import Program
from tfrepair.report.types import Advice

_LONGEST_TEXT = 1 << 18  # of a longer one, the end is read


@dataclass
class Inquest:
    examined: Examined
    scene: Scene
    program: Program
    shown: Fault | None = None  # the cause, if an experiment has shown it
    # What experiments found to help; None if there were none.
    workarounds: list[Advice] | None = field(default=None)

    @staticmethod
    def of_run(examined: Examined, program: Program, run: Run) -> Inquest:
        image, stop = failing_part(run, Paths(examined.installation))
        examined = replace(examined, image=image)
        scene = Scene(examined.loads, plain(run.output), run, examined.seen, stop)
        return Inquest(examined, scene, program)

    @staticmethod
    def of_text(examined: Examined, text: str) -> Inquest:
        scene = Scene(examined.loads, plain(text[-_LONGEST_TEXT:]))
        return Inquest(examined, scene, Program(("",)))

    @property
    def has_failed(self) -> bool:
        return not (self.scene.run and self.scene.run.passed)

    def meets(self, fault: Fault) -> bool | None:
        """Return whether the run came upon it; None if that cannot be told."""
        if not (seen := self.scene.seen):
            return None
        if fault.collision:
            return is_met(fault.collision, seen)
        member = fault.finding.member
        return any(x.package is fault.package and member in (x.member, None) for x in seen.touched)

    @cached_property
    def inquiry(self) -> Inquiry:
        examined = self.examined
        faults = [f for f in examined.faults if f not in examined.unloadable]
        proved = {fault.key: fault for fault in reversed(faults)}
        # The run makes each of its loads plain, so its account of a collision is the surer one.
        proved |= {f.key: f for f in map(Fault.of, reversed(examined.suspects))}
        known = [fault for fault in reversed(proved.values()) if self.meets(fault) is not False]
        return Inquiry(self.scene, known, self.program.discreetly)

    @property
    def cause(self) -> Fault | None:
        return self.shown or self.inquiry.cause if self.has_failed else None
