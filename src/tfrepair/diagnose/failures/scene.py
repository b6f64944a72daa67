"""What is known of one failure: its text, where it happened, and what was loaded by then."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property

from tfrepair.diagnose.collisions.captures import is_runtime
from tfrepair.diagnose.failures.messages import Raised, lines_in, plain, raised_in
from tfrepair.diagnose.failures.missing import Missing
from tfrepair.diagnose.failures.shadowed import Shadowed
from tfrepair.loader.installation import PYTHON, Library
from tfrepair.loader.loads import Loads
from tfrepair.loader.observed import PROGRAM, ObservedLoads, Paths
from tfrepair.model.run import Image, Outcome, PythonLine, Run, Stop
from tfrepair.packages.installed import Installed
from tfrepair.support.patterns import regex

_SITE = regex(r".*/(?:site|dist)-packages/")
_IMPORT = regex(r"(?:from|import) (\w+)")
_CRASH = regex(
    r"Fatal Python error|Segmentation fault|core dumped|Aborted|terminate called|Illegal instruc"
    r"|Bus error|free\(\)|SIG(?:SEGV|ABRT|BUS|ILL)"
)


def failing_part(run: Run, paths: Paths) -> tuple[Image | None, Stop | None]:
    """Return the process that failed first, or else the one that loaded most of the packages."""

    def weight(image: Image) -> int:
        files = (*image.loaded, *(each.path for each in image.failures))
        return sum(bool((x := paths(file)) and x.package.is_package) for file in files)

    def is_inside(stop: Stop) -> bool:
        return any((x := paths(frame.path)) and x.package.is_package for frame in stop.frames)

    stops = sorted(run.stops, key=lambda stop: (not is_inside(stop), not stop.signal))
    images = {image.pid: image for image in run.images}  # the last program of each process
    # A child that crashed is no cause if its parent went on, and failed in some other way.
    if run.outcome in ("error", "passed"):
        raised = raised_in(plain(run.output))
        is_apart = run.passed or bool(raised and raised.is_mistake)
        stops = [stop for stop in stops if not is_apart and (is_inside(stop) or stop.lines)]
    for stop in stops[:1]:
        return images.get(stop.pid), stop
    failed = [images[pid] for pid in run.failed if pid in images and weight(images[pid])]
    return max(failed or run.images, key=weight, default=None), None


@dataclass
class Scene:
    """Without `seen` there was no run, or its loader kept no log."""

    loads: Loads
    text: str
    run: Run | None = None
    seen: ObservedLoads | None = None
    stop: Stop | None = None

    @cached_property
    def at(self) -> Paths:
        return self.seen.at if self.seen else Paths(self.loads.installation)

    @cached_property
    def shadowed(self) -> Shadowed:
        return Shadowed(self.loads)

    @cached_property
    def missing(self) -> Missing:
        return Missing(self.loads, self.shadowed, self.seen.process if self.seen else None)

    @property
    def outcome(self) -> Outcome:
        if self.stop:
            return "hang" if self.stop.signal in (None, "SIGALRM") else "crash"
        if self.run:
            return self.run.outcome
        return "crash" if _CRASH.search(self.text) else "error"

    @cached_property
    def raised(self) -> Raised | None:
        return raised_in(self.text) if self.outcome == "error" else None

    @cached_property
    def lines(self) -> list[PythonLine]:
        """The innermost first, without those of the import system."""
        found = self.stop.lines if self.stop else ()
        text = self.raised.text if self.raised else self.text
        return [line for line in found or lines_in(text) if not line.file.startswith("<frozen ")]

    @cached_property
    def stack(self) -> list[Library]:
        """The libraries of the native frames, innermost first, but for Python and the runtimes."""
        paths = [frame.path for frame in self.stop.frames] if self.stop else []
        if self.seen and self.outcome != "error" and self.seen.image.initialising:
            paths.append(self.seen.image.initialising)
        found = filter(None, map(self.at, dict.fromkeys(paths)))
        own = self.loads.start.numbers
        return [x for x in found if x not in own and x.package is not PYTHON and not is_runtime(x)]

    def owner(self, library: Library) -> Installed:
        """Return its package, or the one that loads it."""
        users = (self.seen or self.loads).loaded_by.get(library, [])
        own = (package for package in (library.package, *users) if package.is_package)
        return next(own, None) or next(iter(self.line_packages), PROGRAM)

    def package_of(self, file: str) -> Installed | None:
        """Return the package of a Python file, even if the path is another machine's."""
        for package in self.loads.installation.packages:
            member = self.member_of(file, package)
            if member.partition("/")[0].removesuffix(".py") in package.tops:
                # Cython names its source, which need not be installed.
                if not member.endswith(".py") or member in package.files():
                    return package
        return None

    @staticmethod
    def member_of(file: str, package: Installed) -> str:
        """Return the name that a file would have in a package."""
        real, site = os.path.realpath(file), f"{package.site.resolve()}/"
        if real.startswith(site):
            return real.removeprefix(site)
        return _SITE.sub("", file.replace("\\", "/")).removeprefix("src/")

    @cached_property
    def _imported(self) -> list[Installed]:
        """The package whose extension module raised the exception as it was imported."""
        match = _IMPORT.match(self.raised.statement) if self.raised else None
        if not (match and self.seen and self.raised) or self.raised.type == "ModuleNotFoundError":
            return []
        modules = [x for x in self.seen.loaded if x.is_module and match[1] in x.package.tops]
        return [module.package for module in modules[-1:]]

    @property
    def is_raised_natively(self) -> bool:
        """Whether the exception is seen to come out of a package's machine code."""
        is_cython = bool(self.lines) and self.lines[0].file.endswith((".pyx", ".pxi"))
        return bool(self.raised) and (
            is_cython or (bool(self._imported) and not self.line_packages)
        )

    @cached_property
    def line_packages(self) -> list[Installed]:
        files = dict.fromkeys(line.file for line in self.lines)
        return list(dict.fromkeys(filter(None, map(self.package_of, files))))

    @cached_property
    def packages(self) -> list[Installed]:
        """Those in which it happened, the innermost first."""
        native = (self.owner(library) for library in self.stack)
        return [
            p
            for p in dict.fromkeys([*native, *self._imported, *self.line_packages])
            if p.is_package
        ]

    def library(self, path: str) -> Library | None:
        """Return the library that a message means, even if the path is another machine's."""
        if not path:
            return None
        if "/" in path and (found := self.at(os.path.realpath(path))):
            is_of_another_environment = _SITE.match(path) and not found.package.is_package
            if self.seen or not is_of_another_environment:
                return found
        member, file = os.path.normpath(_SITE.sub("", path)), path.rpartition("/")[2]
        stem = file.partition(".cpython-")[0]
        known = [*(self.seen.touched if self.seen else ()), *self.loads.loaded_by]
        named = [
            x for x in known if file == x.name or stem == x.file_name.partition(".cpython-")[0]
        ]
        own = (x for x in named if x.member.partition("/")[0] == member.partition("/")[0])
        return next(own, None) or (None if _SITE.match(path) else next(iter(named), None))
