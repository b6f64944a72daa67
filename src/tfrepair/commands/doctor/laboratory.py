"""Running the program again and again, to tell what helps from what was luck."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from math import comb
from pathlib import Path

from tfrepair.commands.doctor.patient import Patient
from tfrepair.commands.doctor.treatment import Cure
from tfrepair.loader.installation import Installation
from tfrepair.model.run import Run, Workaround
from tfrepair.observe.program import Program
from tfrepair.observe.view import View
from tfrepair.observe.watch import watch
from tfrepair.report.types import ExperimentReport
from tfrepair.support.folders import new_folder

_CHANCE = 0.01  # that the passes of a useless change are taken for a cure
_MOST_RUNS = 30
_PASSES_IN_A_ROW = 12  # of the unchanged program, after which its failure is too rare to study
_PATIENCE = 5  # times the longest pass, and as many seconds more, after which a control has hung
# It stands in for any other sitecustomize, which it therefore runs first.
_CUSTOMIZE = """import os, sys
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
sys.argv = getattr(sys, "argv", [""])
_own = sys.modules.pop("sitecustomize")
try:
    import sitecustomize
except ImportError:
    sys.modules["sitecustomize"] = _own
try:
    {}
except ModuleNotFoundError:
    pass  # this is another Python, which the program started
except Exception:
    os._exit(1)
"""


class Escaped(Exception):
    """The program loaded the environment's own file, and not the view's."""


@dataclass
class _Control:
    """The runs without any change. The one that brought the user here is the first."""

    run: Callable[[float], Run]
    report: ExperimentReport
    streak: int = 0

    def once_more(self, limit: float) -> None:
        has_passed = self.run(limit).passed
        self.report["runs"] += 1
        self.report["passes"] += has_passed
        self.streak = (self.streak + 1) * has_passed

    def chance(self, passes: int) -> float:
        """Fisher's exact test: that every failure is among these runs, if a change is idle."""
        runs = self.report["runs"]
        failures = runs - self.report["passes"]
        return comb(runs, failures) / comb(runs + passes, failures)


@dataclass
class Laboratory:
    patient: Patient
    installation: Installation
    scratch: Path
    earlier_passes: int = 0  # before it failed
    experiments: list[ExperimentReport] = field(default_factory=list)
    last: Run | None = None  # with edits
    _controls: dict[bool, _Control] = field(default_factory=dict)

    @cached_property
    def _view(self) -> View:
        self.patient.progress("making a scratch view of the environment")
        return View(self.installation, new_folder(self.scratch) / "view")

    def _run(self, program: Program, limit: float | None = None) -> Run:
        return watch(program, limit or self.patient.limit, closely=False)

    def with_edits(self, cures: Collection[Cure], *, closely: bool = False) -> Run:
        """Run it once in the view. Raises Escaped."""
        files = {Path(c.package.place_of(m)): new for c in cures for m, new in c.files.items()}
        with self._view.having(files):
            self.last = watch(
                self._view.program(self.patient.program), self.patient.limit, closely=closely
            )
        originals = set(map(os.path.realpath, files))
        for image in self.last.images:
            if not originals.isdisjoint([*image.loaded, *(each.path for each in image.failures)]):
                raise Escaped
        return self._view.outside(self.last)

    def try_edits(self, text: str, cures: Collection[Cure]) -> ExperimentReport:
        return self._judge(text, lambda: self.with_edits(cures), in_view=True)

    def try_workaround(self, workaround: Workaround) -> ExperimentReport:
        program = self.patient.program.having(workaround.variables)
        for name in {"LD_PRELOAD", "LD_LIBRARY_PATH"}.intersection(workaround.variables):
            if value := workaround.variables[name]:
                program = program.having({name: self.patient.program.before(name, value)})
        if workaround.prelude:
            folder = new_folder(self.scratch)
            (folder / "sitecustomize.py").write_text(_CUSTOMIZE.format(workaround.prelude), "utf-8")
            program = program.having({"PYTHONPATH": program.before("PYTHONPATH", str(folder))})
        return self._judge(workaround.text, lambda: self._run(program), in_view=False)

    def _control(self, in_view: bool) -> _Control:
        if in_view not in self._controls:
            program, passes = self.patient.program, self.earlier_passes
            program = self._view.program(program) if in_view else program
            report: ExperimentReport = {
                "tried": "no change" + ", in the scratch view" * in_view,
                "runs": passes + 1,
                "passes": passes,
                "verdict": "control",
                "ending": "",
            }
            self.experiments.append(report)
            self._controls[in_view] = _Control(lambda limit: self._run(program, limit), report)
        return self._controls[in_view]

    def _judge(self, text: str, run: Callable[[], Run], *, in_view: bool) -> ExperimentReport:
        """Runs with the change and without take turns, until one fails with it or luck is out."""
        self.patient.progress(f"trying this: {text}")
        report: ExperimentReport = {
            "tried": text,
            "runs": 0,
            "passes": 0,
            "verdict": "unproved",
            "ending": "",
        }
        longest = 0.0
        while report["runs"] < _MOST_RUNS:
            last = run()
            report["runs"], report["ending"] = report["runs"] + 1, last.ending
            if not last.passed:
                report["verdict"] = "fails"
                break
            report["passes"] += 1
            control, longest = self._control(in_view), max(longest, last.seconds)
            if control.chance(report["passes"]) > _CHANCE:
                if control.streak >= _PASSES_IN_A_ROW:
                    break
                if control.report["runs"] <= report["runs"]:
                    control.once_more(min(self.patient.limit, _PATIENCE * (longest + 1)))
            if control.chance(report["passes"]) <= _CHANCE:
                report["verdict"] = "helps"
                break
        self.experiments.append(report)
        return report
