"""Building, repairing and running one seed's family, and the verdict on each wheel and pair."""

import sys
import tempfile
import traceback
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import combinations, permutations, product
from pathlib import Path

from tests.differential.neighbours import building, rules
from tests.differential.neighbours.designs import family
from tests.differential.neighbours.running import PRELUDE, Installed, observe
from tests.differential.product import tfrepair
from tests.support.command import findings
from tests.support.host import host

APART = "with a command of its own"


@dataclass(frozen=True)
class Result:
    seed: int
    wheels: tuple  # the description of one design, or of two
    verdict: str  # right, refused or wrong; or apart: refused among the others, and right alone
    runs: int = 0
    cured: bool = False  # one wheel, which does better in some order than it did as built
    faults: tuple = ()  # (kind, detail), or the reason for a refusal
    excused: tuple = ()  # why some check that passed as built may fail now


def try_seeds(seeds, keep=None):
    """A result for each wheel, and each pair with a repair. With `keep`, the files stay there."""
    results = []
    with host(sys.executable, "-I", "-S", prelude=PRELUDE) as run:
        for seed in seeds:
            with tempfile.TemporaryDirectory(prefix="neighbours-") as scratch:
                results += _Family(seed, run, keep or Path(scratch)).results()
    return results


class _Family:
    def __init__(self, seed, run, folder):
        self.seed, self.folder = seed, folder
        mode, self.designs = family(seed)
        self.tensorflow = building.tensorflow(mode)
        self.observe = cache(lambda order: observe(run, order, self.tensorflow))

    def results(self):
        wheels = [building.wheel(design, self.folder / "dist") for design in self.designs]
        try:
            together = self._fix(wheels)
            reports = [
                self._fix([wheel])[0] if APART in str(report) else report
                for wheel, report in zip(wheels, together, strict=True)
            ]
        except Exception:
            yield self._result(self.designs, "wrong", [("traceback", traceback.format_exc())])
            return
        versions = {}  # of each design: as built, and then repaired if that changed it
        for design, wheel, report, first in zip(
            self.designs, wheels, reports, together, strict=True
        ):
            versions[design] = [self._install("input", design, wheel)]
            if report["status"] == "repaired":
                versions[design].append(self._install("repaired", design, report["output"], report))
            if report["status"] == "failed":
                yield self._result([design], "wrong", [("exit 2", report["error"])])
            elif report["status"] == "refused":
                yield self._result([design], "refused", [_reason(report)])
            else:
                result = self._judge([versions[design]])
                if first is not report and result.verdict == "right":
                    result = replace(result, verdict="apart", faults=(_reason(first),))
                yield result
        for pair in combinations(versions.values(), 2):
            if any(len(found) > 1 for found in pair):
                yield self._judge(pair)

    def _fix(self, wheels):
        options = {"wheel_dir": self.folder / "wheelhouse", "search": False, "jobs": 1}
        return tfrepair().fix(wheels, tensorflow=self.tensorflow, **options)["wheels"]

    def _install(self, state, design, wheel, report=None):
        site = self.folder / state / design.name
        return Installed.of(design, wheel, site, self.tensorflow, report)

    def _result(self, designs, verdict, faults, runs=0, cured=False):
        return Result(self.seed, tuple(map(str, designs)), verdict, runs, cured, tuple(faults))

    def _judge(self, versions):
        built = [found[0] for found in versions]
        ignored = set().union(*(rules.accidents(self.observe(("local", w))) for w in built))
        faults, cured, runs, reasons = {}, False, 0, set()
        for chosen in list(product(*versions))[1:]:
            for order in _orders(chosen):
                as_built = tuple(dict(zip(chosen, built, strict=True)).get(i, i) for i in order)
                before, after = partial(self.observe, as_built), self.observe(order)
                runs += 1
                if len(chosen) == 1:
                    cured |= _failures(after, ignored) < _failures(before(), ignored)
                for kind, detail in self._faults(order, chosen, before, after, ignored, reasons):
                    faults.setdefault(kind, f"loading {', '.join(map(str, order))}: {detail}")
        verdict = "wrong" if faults else "right"
        result = self._result([w.design for w in built], verdict, faults.items(), runs, cured)
        return replace(result, excused=tuple(sorted(reasons)))

    def _faults(self, order, wheels, before, after, ignored, reasons):
        excuses = []
        for wheel in wheels:
            neighbour = next((other for other in wheels if other is not wheel), None)
            if wheel.report:
                yield from rules.unplanned(after, wheel, neighbour and neighbour.design.name)
            if neighbour:
                excuses.append(self.observe(tuple(item for item in order if item is not neighbour)))
                if neighbour.design.op and any(after.checks.values()):  # it loads TensorFlow
                    excuses.append(
                        self.observe(tuple("local" if i is neighbour else i for i in order))
                    )
        excused, first = set(), partial(self.observe, ("local", *before.args[0]))
        for key, error in after.checks.items():
            if error and key not in ignored and not any(run.checks.get(key) for run in excuses):
                if before().checks.get(key) == "":
                    if reason := rules.excuse(key, after, before(), first, wheels):
                        excused.add(key)
                        reasons.add(reason)
        yield from rules.worse(before, after, wheels, excuses, ignored | excused)
        if len(order) == 1 and not wheels[0].design.op:
            yield from rules.moved(before(), after)


def _reason(report):
    errors = [f for f in findings(report, "remaining") if f["severity"] == "error"]
    why = min(errors, key=lambda error: error["code"] != "repair-refused")["message"]
    words = why.removeprefix("No repair is safe: ").split()
    return " ".join([word for word in words if word.isalpha()][:5]), why


def _orders(wheels):
    """Every order with a global TensorFlow and without one. A local one is only ever first.

    An op loads TensorFlow locally by itself, so the orders without it cover the rest.
    """
    yield from permutations((*wheels, "global"))
    for order in permutations(wheels):
        yield order
        if any(wheel.design.op for wheel in wheels):
            yield ("local", *order)


def _failures(run, ignored):
    """How badly a run went: a death outweighs any number of wrong answers."""
    return bool(run.ending), sum(bool(e) for key, e in run.checks.items() if key not in ignored)
