"""The cause of one failure. The evidence is taken in the order of how directly it speaks."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from tfrepair.diagnose.collisions.captures import is_runtime
from tfrepair.diagnose.collisions.collision import Collision
from tfrepair.diagnose.failures import pins, refusals, runtimes
from tfrepair.diagnose.failures.complaints import complaint_of, explain
from tfrepair.diagnose.failures.fault import Fault
from tfrepair.diagnose.failures.messages import complaints_in
from tfrepair.diagnose.failures.places import place, unexplained
from tfrepair.diagnose.failures.scene import Scene
from tfrepair.diagnose.failures.suspects import STABLE, UNPROVED
from tfrepair.facts import gpu
from tfrepair.loader.installation import Library
from tfrepair.model import Severity
from tfrepair.model.run import FailedLoad
from tfrepair.packages.installed import Installed

_LAST_WORDS = 2000  # characters before a crash, in which a runtime says why
_LOADER = ("library", "symbol", "version", "file", "tls")
# The weights at which a suspect is named: if nothing else is, and ahead of a runtime's known ways.
_ENOUGH, _STRONG = 200, 325


@dataclass
class Inquiry:
    """`known` are the faults that the run met; without a run, all of the environment's.

    `discreetly` takes secrets out of what the program printed.
    """

    scene: Scene
    known: list[Fault]
    discreetly: Callable[[str], str]

    @cached_property
    def cause(self) -> Fault:
        scene = self.scene
        fault = next(filter(None, self._candidates()), None)
        if not fault:
            return unexplained(scene, self.suspects, self.discreetly)
        if fault in self.known and fault.finding.severity is not Severity.ERROR:
            fault = fault.showing("it is the likeliest suspect; only an experiment can prove it")
        return fault.graded(Severity.ERROR).showing(*place(scene, self.discreetly))

    @property
    def invites_edits(self) -> bool:
        """Whether a collision could be behind it, for all that is known."""
        code = self.cause.finding.code
        is_open = code == "program-failed" and bool(self.known) and not self._is_mistake
        return bool(self.cause.collision) or is_open or code in ("native-crash", "two-openmp")

    def _candidates(self) -> Iterator[Fault | None]:
        scene = self.scene
        yield from self._complained()
        yield from (scene.shadowed.fault(x) for x in scene.stack if scene.shadowed.owner(x))
        yield refusals.for_another_python(scene)
        yield from self._swallowed()
        if scene.seen and scene.stack:
            yield runtimes.foreign_plugin(scene)
            yield runtimes.unsafe_fork(scene)
        yield from (fault for fault in self.suspects[:1] if self._weight(fault) >= _STRONG)
        yield refusals.refused_release(scene, self.discreetly)
        yield refusals.unfound_library(scene, self.discreetly)
        if scene.stack:
            yield runtimes.other_numpy(scene)
            yield runtimes.two_openmp(scene)
        for library in scene.seen.loaded if scene.seen and not self._is_mistake else ():
            yield scene.shadowed.fault(library) if scene.shadowed.owner(library) else None
        yield from (fault for fault in self.suspects[:1] if self._weight(fault) >= _ENOUGH)

    def _complained(self) -> Iterator[Fault | None]:
        """An earlier complaint is often of something optional, which the program got over."""
        scene = self.scene
        found = complaints_in(scene.text[-_LAST_WORDS:]) if scene.outcome != "hang" else []
        if raised := scene.raised:
            # A runtime may print its complaint, and leave an exception that says nothing.
            before = [] if self._is_mistake else complaints_in(raised.before[-_LAST_WORDS:])
            found = [*complaints_in(raised.said), *(c for c in before if c.kind not in _LOADER)]
        elif not scene.run:
            found = complaints_in(scene.text)
        if not raised and scene.outcome == "crash":  # else the loader may have ended the process
            found = [complaint for complaint in found if complaint.kind not in _LOADER[:2]]
        # Of several libraries that were tried, the one that exists and still fails says most.
        for complaint in sorted(found, key=lambda each: each.kind == "library"):
            yield explain(scene, complaint, self.known)

    @cached_property
    def _is_mistake(self) -> bool:
        """Whether it is an exception that no native fault is likely to have led to."""
        if not (raised := self.scene.raised):
            return False
        is_own = not self.scene.line_packages and raised.statement.startswith("raise ")
        return is_own or raised.is_mistake

    def _swallowed(self) -> Iterator[Fault | None]:
        """Yield the failed loads that were got over, if the failure is where they are missed."""
        scene = self.scene
        failures = scene.seen.image.failures if scene.seen else []
        for failure in sorted(failures, key=lambda each: (not each.path, -each.after)):
            if (complaint := complaint_of(failure)) and self._is_missed(failure, complaint.name):
                if fault := explain(scene, complaint, self.known):
                    yield fault.showing("that load failed earlier, and the program went on")

    def _is_missed(self, failure: FailedLoad, name: str) -> bool:
        scene = self.scene
        assert scene.seen
        root, later = scene.at(failure.path), scene.seen.loaded
        stem = pins.family(failure.path or failure.name)
        if root in later or (not root and any(pins.family(x.name) == stem for x in later)):
            return False  # another try found it
        said = scene.raised.message if scene.raised else scene.text[-_LAST_WORDS:]
        if not scene.raised:
            is_last = failure.after == len(scene.seen.image.openings)
            return bool(root and is_last and scene.at(failure.opener) in scene.stack[:3])
        is_here = bool(root) and scene.owner(root) in scene.line_packages[:2]  # type: ignore[arg-type]
        if gpu.OPTIONAL_LIBRARY.match(name.rpartition("/")[2]):
            return bool(gpu.TOPIC.search(said)) and (is_here or not root)
        words = {stem.removeprefix("lib"), *(root.package.tops if root else ())}
        is_named = any(re.search(rf"(?i)(?<![^\W_]){re.escape(w)}(?![^\W_])", said) for w in words)
        return is_named or (is_here and not self._is_mistake)

    @cached_property
    def suspects(self) -> list[Fault]:
        """The faults that could be the cause, the likeliest first."""
        loaded = self.scene.seen.loaded if self.scene.seen else []
        latest = {library.package: number for number, library in enumerate(loaded)}
        return sorted(self.known, key=lambda f: (-self._weight(f), -latest.get(f.package, 0)))

    def _users(self, collision: Collision) -> Iterator[Library]:
        """Yield the libraries whose references the loader was seen to send to the wrong side."""
        seen, stop, meant = self.scene.seen, self.scene.stop, collision.harmed.library
        frames = [self.scene.at(frame.path) for frame in stop.frames] if stop else []
        if is_runtime(meant) and meant not in frames:  # nearly any C++ takes some such piece
            return
        for user, names in seen.taken_from.get(collision.other.library, {}).items() if seen else ():
            if not collision.symbols.isdisjoint(names):
                yield user

    def _weight(self, fault: Fault) -> int:
        """A proof that two builds differ counts as much as being where the failure happened."""
        scene, collision = self.scene, fault.collision
        packages: set[Installed] = {fault.package}
        libraries = {x for x in scene.stack if x.member == fault.finding.member}
        if collision:
            packages = {side.package for side in collision.sides} | {collision.cause}
            libraries = {side.library for side in collision.sides}
            libraries.update(self._users(collision))
        likelihood = collision.likelihood if collision else 85 if fault.finding.repair else 0
        is_error = fault.finding.severity is Severity.ERROR
        proof = 0 if likelihood < UNPROVED else 200 if is_error else 100
        on_stack = [library for library in scene.stack if library in libraries]
        where = 100 * len(on_stack) + 50 * (on_stack[:1] == scene.stack[:1] != [])
        where += 100 * (fault.package in scene.packages[:2])
        where += 25 * len(packages.intersection(scene.packages))
        words = re.findall(r"\w+", scene.raised.statement) if scene.raised else ()
        where += 50 * (not fault.package.tops.isdisjoint(words))
        if self._is_mistake or (not where and (scene.packages or not scene.run)):
            return min(proof + likelihood // 2, _ENOUGH - 1) if self._is_mistake else proof // 2
        if scene.raised and not (is_error or (proof and scene.is_raised_natively)):
            where //= 4  # an exception has ordinary reasons too
        weight = proof + where + likelihood // 2
        # Such builds mostly do stand in for each other, so the failure has to be in the stand-in.
        is_idle = collision and likelihood <= STABLE and collision.other.library not in on_stack
        return min(weight, _ENOUGH - 1) if is_idle else weight
