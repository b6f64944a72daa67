"""`doctor --fix` with a program: the order in which cures are tried, and which are kept."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial, reduce
from itertools import islice
from pathlib import Path
from typing import Literal

from tfrepair.commands.doctor.diagnosis import Doctor, Examined
from tfrepair.commands.doctor.inquest import Inquest
from tfrepair.commands.doctor.laboratory import Escaped, Laboratory
from tfrepair.commands.doctor.patient import Patient
from tfrepair.commands.doctor.run_report import last_output
from tfrepair.commands.doctor.treatment import Consent, Treatment
from tfrepair.diagnose.failures.fault import Fault
from tfrepair.diagnose.failures.places import place
from tfrepair.diagnose.failures.suspects import UNPROVED
from tfrepair.diagnose.failures.workarounds import workarounds
from tfrepair.model import Severity
from tfrepair.model.run import Run
from tfrepair.observe.watch import watch
from tfrepair.packages.installed import Installed
from tfrepair.report.types import Advice, ScriptReport, TreatmentReport
from tfrepair.support.words import listed

_LOOKS = 3  # a program that passes this often has no failure to cure
_MOST_SUSPECTS = 5  # of each stage
_MOST_STAGES = 4
_MOST_WORKAROUNDS = 10
_ESCAPED = (
    "the command finds the environment by a path of its own, so no edit could be tried in a scratch"
    " view; start it with python, or with a script of the environment"
)


class Trials:
    def __init__(
        self, doctor: Doctor, examined: Examined, consent: Consent, scratch: Path, patient: Patient
    ) -> None:
        self._patient, runs = patient, [patient.first_run()]
        while runs[-1].passed and len(runs) < _LOOKS:
            runs.append(self._watch())
        self._before = runs[-1]
        self.inquest = Inquest.of_run(examined, patient.program, self._before)
        self._laboratory = Laboratory(patient, examined.installation, scratch, len(runs) - 1)
        self._blank = partial(Treatment, doctor, self.inquest.examined, consent, scratch)
        self._refusals = self._blank().refusals
        self._after: Run | None = None
        self._is_cured = self._before.passed
        self._runs_in_place = 1

    def _watch(self) -> Run:
        self._patient.progress(f"running {self._patient.program} again")
        return watch(self._patient.program, self._patient.limit, closely=True)

    def choose(self) -> tuple[Treatment, bool]:
        """Return the edits to make; or those that were proved and did not help, with False."""
        proved = self._blank().plan()
        try:
            chosen = self._passing(proved)
        except Escaped:
            self._refusals.append((self._subject(proved), _ESCAPED))
            chosen, self._runs_in_place, self._is_cured = proved, _LOOKS + 2, bool(proved.cures)
        self._after = self._after or self._laboratory.last
        treatment = chosen or proved
        edited = {cure.package.key for cure in chosen.cures.values()} if chosen else set()
        treatment.refusals += [each for each in self._refusals if each[1] is _ESCAPED or not edited]
        if not treatment.cures:
            self._after = None
        return treatment, chosen is not None or not proved.cures

    def _subject(self, proved: Treatment) -> Installed:
        cause = self.inquest.cause
        return cause.package if cause else next(iter(proved.cures.values())).package

    def _passing(self, proved: Treatment) -> Treatment | None:
        """What was proved without the run comes first, and stays unless it makes the run fail."""
        if self._before.passed:
            cures = proved.cures.values()
            return proved if not cures or self._laboratory.with_edits(cures).passed else None
        verdict = self._try(proved) if proved.cures else "fails"
        if verdict != "fails":
            return proved
        return self._search(proved) or (self._search(self._blank()) if proved.cures else None)

    def _try(self, treatment: Treatment) -> str:
        cures = list(treatment.cures.values())
        text = "repair " + listed(f"{c.package} ({', '.join(c.codes)})" for c in cures)
        verdict = self._laboratory.try_edits(text, cures)["verdict"]
        self._is_cured |= verdict == "helps"
        return verdict

    def _search(self, base: Treatment) -> Treatment | None:
        """Try each suspect by itself, and then all together.

        With them out of the way the program may get further, and meet suspects of which the first
        run knew nothing.
        """
        inquest, tried, curable = self.inquest, set[object](), list[Fault]()
        for stage in range(_MOST_STAGES):
            known = len(curable)
            for fault in _suspects(inquest, tried):
                for treatment in islice(self._either_side(base, fault), 1 if stage else None):
                    curable += [fault] * (fault not in curable)
                    if not stage and (verdict := self._try(treatment)) != "fails":
                        return self._shown(treatment, [fault]) if verdict == "helps" else None
            if len(curable) == known:
                break
            run = self._laboratory.with_edits(_ending(base, curable).cures.values(), closely=True)
            if run.passed:
                return self._fewest(base, curable)
            inquest = Inquest.of_run(base.examined, inquest.program, run)
            base = base.seeing(inquest.examined.image)
        return None

    def _fewest(self, base: Treatment, faults: list[Fault]) -> Treatment | None:
        for fault in faults[::-1]:
            rest = [each for each in faults if each is not fault]
            if rest and self._laboratory.with_edits(_ending(base, rest).cures.values()).passed:
                faults = rest
        treatment = _ending(base, faults)
        return self._shown(treatment, faults) if self._try(treatment) == "helps" else None

    def _either_side(self, base: Treatment, fault: Fault) -> Iterator[Treatment]:
        assert fault.collision
        spared: set[str] = set()
        for _ in fault.collision.sides:
            more = base.and_ending(fault.collision, spared)
            self._refusals += more.refusals
            old = {key: cure.files for key, cure in base.cures.items()}
            if not (edited := {k for k, cure in more.cures.items() if cure.files != old.get(k)}):
                return
            yield more
            spared = spared | edited

    def _shown(self, treatment: Treatment, faults: list[Fault]) -> Treatment:
        """An experiment outweighs all other evidence of what the cause was."""
        inquest = self.inquest
        if inquest.inquiry.cause.key not in {fault.key for fault in faults}:
            where = place(inquest.scene, inquest.program.discreetly)
            inquest.shown = faults[0].graded(Severity.ERROR).showing(*where)
        return treatment

    def confirms(self) -> bool:
        """Return whether it passes in the environment itself, now that the edits are in place."""
        for _ in range(self._runs_in_place):
            self._after = self._watch()
            if not self._after.passed:
                return False
        return True

    def conclude(self, examined: Examined, told: TreatmentReport) -> Inquest:
        """Tell of the runs, and return the inquest for the environment as it is left."""
        told["script"] = [self._script("before", self._before)]
        told["script"] += [self._script("after", self._after)] if self._after else []
        told["experiments"] = self._laboratory.experiments
        program = self._patient.program
        if self._is_cured and not told["rolled_back"]:
            return Inquest.of_run(examined, program, self._after or self._before)
        inquest = self.inquest
        if examined.installation is not inquest.examined.installation:
            inquest = Inquest.of_run(examined, program, self._before)
        inquest.workarounds = list(self._workarounds(inquest)) if inquest.has_failed else None
        return inquest

    def _workarounds(self, inquest: Inquest) -> Iterator[Advice]:
        """Yield the first of each kind that is seen to work."""
        done = set()
        for each in workarounds(inquest.inquiry, inquest.program.variables)[:_MOST_WORKAROUNDS]:
            if each.action not in done:
                report = self._laboratory.try_workaround(each)
                if report["verdict"] == "unproved":
                    return
                if report["verdict"] == "helps":
                    done.add(each.action)
                    text = f"{each.text}; it then passed {report['passes']} runs in a row"
                    yield {"action": each.action, "text": text}

    def _script(self, when: Literal["before", "after"], run: Run) -> ScriptReport:
        return {
            "when": when,
            "outcome": run.outcome,
            "problems": [f"the process {run.ending}"] * (not run.passed),
            "output": last_output(run, self._patient.program),
        }


def _suspects(inquest: Inquest, tried: set[object]) -> Iterator[Fault]:
    """Yield the likeliest that an edit could end, and add each to those that were `tried`."""
    inquiry, most = inquest.inquiry, len(tried) + _MOST_SUSPECTS
    faults = (inquiry.cause, *sorted(inquiry.suspects, key=_price))
    for fault in faults if inquiry.invites_edits else ():
        if (each := fault.collision) and each.key not in tried and len(tried) < most:
            if any(side.remedy for side in each.sides):
                tried.add(each.key)
                yield fault


def _price(fault: Fault) -> int:
    """Of suspects that nothing proves, the one with the fewest bytes to rewrite is tried first."""
    if not fault.collision or fault.collision.likelihood >= UNPROVED:
        return 0
    packages = (side.package for side in fault.collision.sides if side.remedy)
    return min((sum(f.size for f in p.elf_files.values()) for p in packages), default=0)


def _ending(base: Treatment, faults: list[Fault]) -> Treatment:
    collisions = filter(None, (fault.collision for fault in faults))
    return reduce(Treatment.and_ending, collisions, base)
