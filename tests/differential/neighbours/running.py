"""Loading some installed wheels and TensorFlow in one order, and calling every check."""

import re
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from pathlib import Path

from tests.differential.neighbours.designs import Design
from tests.support.host import original_file, original_name, slots_under
from tests.support.mini import FRAMEWORK
from tests.support.wheels import unpack

# libstdc++ is in most Python processes, and loading it once makes each run several times cheaper.
PRELUDE = "import ctypes, glob; ctypes.CDLL('libstdc++.so.6')"
TENSORFLOW, NULL, SYSTEM = "TensorFlow", "null", "system"
TOGETHER = "one_state"  # the checks that two libraries count on one counter


@dataclass(frozen=True, eq=False)
class Installed:
    design: Design
    site: Path
    slots: dict
    report: dict | None  # of its repair; None for the wheel as it was built

    @staticmethod
    def of(design, wheel, site, tensorflow, report=None):
        slots = slots_under(unpack(wheel, site))
        (site / "tensorflow").symlink_to(tensorflow / "tensorflow")
        return Installed(design, site, slots, report)

    def __str__(self):
        return f"repaired {self.design.name}" if self.report else self.design.name


@dataclass(frozen=True)
class Observation:
    checks: dict  # the error of each (wheel, check) that ended, or ""
    bindings: dict  # the (side, library) that each (wheel, library, symbol) reached
    ending: str  # how the process failed, or ""

    def side(self, key):
        """A wheel's name, TENSORFLOW, SYSTEM or NULL; or None if that symbol was not read."""
        return self.bindings.get(key, (None,))[0]

    def sides(self, name):
        """All that the references of this wheel, or of TENSORFLOW, reached."""
        return {side for key, (side, _) in self.bindings.items() if key[0] == name}

    @property
    def captors(self):
        """The wheels that answer TensorFlow's references to itself, as one loaded before it can."""
        return self.sides(TENSORFLOW) - {TENSORFLOW, NULL, SYSTEM}


def observe(run, order, tensorflow):
    """`order` holds `Installed` wheels, and "global" or "local" where TensorFlow is imported."""
    wheels = [item for item in order if isinstance(item, Installed)]
    framework = str(tensorflow / "tensorflow" / FRAMEWORK)
    steps = [
        (f"{item.design.name} import", f"import {item.design.name}")
        if item in wheels
        else (f"{TENSORFLOW} import", f"ctypes.CDLL({framework!r}, ctypes.RTLD_{item.upper()})")
        for item in order
    ]
    steps += [step for wheel in wheels for step in _checks(wheel.design)]
    if len(wheels) < len(order):
        steps.append(
            (f"{TENSORFLOW} release", f"assert not ctypes.CDLL({framework!r}).deflateRelease()")
        )
    slots = {file: found for wheel in wheels for file, found in wheel.slots.items()}
    slots |= _own_slots(tensorflow)
    trace = run([wheel.site for wheel in wheels], steps, slots, timeout=60)
    bindings = {}
    for file, providers in trace.bindings.items():
        library = _place(file)
        for provider, names in providers.items():
            keys = ((*library, original_name(name)) for name in names)
            bindings |= dict.fromkeys(keys, _place(provider))
    checks = {tuple(label.split()): error for label, error in trace.steps.items()}
    return Observation(checks, bindings, f"exit {trace.exit} {trace.output}" * bool(trace.exit))


@cache
def _own_slots(tensorflow):
    return slots_under(tensorflow / "tensorflow")


def _checks(design):
    name, release = design.name, design.release

    def function(role, suffix):
        return f"{name}.libraries[{'ext' if role == 'helper' else role!r}].{role}_{suffix}"

    for user in design.users:
        for check in user.checks:
            call = function(user.role, f"check_{check}")
            yield f"{name} {user.role}.{check}", f"assert {call}({release})"
    for first, second in combinations((user.role for user in design.users), 2):
        one, other = function(first, "next"), function(second, "next")
        code = f"assert {one}(0) + 1 == {other}(0) == {one}(0) - 1"
        yield f"{name} {first}+{second}.{TOGETHER}", code
    if design.lookup:
        answer = release if design.subject == "codec" else 0
        yield f"{name} python.lookup", f"assert {name}.api.call() == {answer}"


def stem(file):
    """A library's name without the hashes and versions that a repair may change."""
    return re.match(r"_?[a-z+]*", original_file(file))[0]


def _place(file):
    if wheel := re.search(r"/(wheel\d+)(?:\.libs)?/[^/]+$", file):
        return wheel[1], stem(file)
    return TENSORFLOW if file.endswith(FRAMEWORK) else SYSTEM if file else NULL, stem(file)
