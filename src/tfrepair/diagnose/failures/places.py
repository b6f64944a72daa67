"""Where a failure happened, which is all that is said of one whose cause is not known."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from tfrepair.diagnose.collisions.evidence import short
from tfrepair.diagnose.failures import pins
from tfrepair.diagnose.failures.fault import Fault, error, named
from tfrepair.diagnose.failures.messages import Raised, complaints_in
from tfrepair.diagnose.failures.scene import Scene
from tfrepair.loader.observed import PROGRAM
from tfrepair.support.patterns import regex
from tfrepair.support.words import count, listed

Discreetly = Callable[[str], str]
_LONGEST_QUOTE = 400
_LAST_LINES = 3
_SITE = regex(r".*/(?:site|dist)-packages")


def quoted(text: str, discreetly: Discreetly) -> str:
    text = " ".join(discreetly(text).split())
    return text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 3] + "..."


def _told(raised: Raised, discreetly: Discreetly) -> str:
    return quoted(": ".join(filter(None, (raised.type, raised.message))), discreetly)


def _frame(scene: Scene) -> str:
    """Return the innermost library, with its function, and the first of another package."""
    if not scene.stack:
        return ""
    first, frames = scene.stack[0], scene.stop.frames if scene.stop else ()
    symbol = next((f.symbol for f in frames if scene.at(f.path) is first), "")
    text = named(first) + f" ({short(symbol)})" * (symbol not in ("", "???"))
    inner = scene.at(frames[0].path) if frames else None
    if inner and inner is not first and not first.package.is_package:  # it may only pass calls on
        text = f"{named(inner)}, called by {text}"
    others = (x for x in scene.stack if x.package.is_package and x.package is not first.package)
    return text + "".join(f", called by {caller}" for caller in list(others)[:1])


def _happened(scene: Scene) -> str:
    run, stop = scene.run, scene.stop
    if scene.outcome == "hang":
        return "hung"
    if stop:
        is_child = run and run.outcome != "crash"
        return f"{'had a child that ' * bool(is_child)}crashed with {stop.signal}"
    return run.ending if run else "crashed" if scene.outcome == "crash" else "failed"


def place(scene: Scene, discreetly: Discreetly) -> Iterator[str]:
    """Yield lines of evidence that say where and how it failed."""
    if raised := scene.raised:
        yield f"the program ended with {_told(raised, discreetly)}"
    elif scene.run:
        frame = _frame(scene)
        yield f"the program {_happened(scene)}" + f" in {frame}" * bool(frame)
    yield from _lines(scene)


def _lines(scene: Scene) -> Iterator[str]:
    for file, line, function in scene.lines[:1]:
        yield f"Python was at {file}:{line}" + f", in {function}" * bool(function)


def unexplained(scene: Scene, suspects: list[Fault], discreetly: Discreetly) -> Fault:
    package = next(iter(scene.packages), PROGRAM)
    library = next((x for x in scene.stack if x.package is package), None)
    inside = f" in {package}" * package.is_package
    evidence = [*_lines(scene), *_context(scene, suspects)]
    said = " | ".join([line for line in scene.text.splitlines() if line.strip()][-_LAST_LINES:])
    if complaints := complaints_in(scene.raised.said if scene.raised else scene.text)[-1:]:
        if scene.raised or not scene.run:
            text = quoted(complaints[0].text, discreetly)
            message = f"Nothing in this environment explains `{text}`."
            hint = "it may come from another environment; name that one with --python"
            return Fault(package, error("program-failed", None, message, *evidence, hint))
    if raised := scene.raised:
        what = _told(raised, discreetly)
        message = f"A plain Python exception{inside}, with no sign of a native fault: {what}"
        if scene.is_raised_natively and package.is_package:
            message = f"The native code of {package} raised an exception, of no known cause: {what}"
        return Fault(package, error("program-failed", None, message, *evidence))
    if scene.run and said and scene.outcome != "hang":
        evidence.insert(0, f"its last words: {quoted(said, discreetly)}")
    if scene.outcome == "error":
        message = f"The program {_happened(scene)}{inside}, with no sign of a native fault."
        if not scene.run:
            message = "The text has no Python exception, and no message of a loader or a crash."
        return Fault(package, error("program-failed", None, message, *evidence))
    if scene.stop and scene.stop.signal == "SIGILL":
        evidence.insert(0, "it ran an instruction that this processor lacks, or a trap")
    frame = _frame(scene)
    message = f"The program {_happened(scene)}{f' in {frame}' if frame else inside}"
    if frame and package.is_package and str(package) not in frame:
        message += f", for {package}"
    return Fault(
        package, error("native-crash", library, f"{message}; no cause is known.", *evidence)
    )


def _context(scene: Scene, suspects: list[Fault]) -> Iterator[str]:
    """Yield what was loaded from where, and what is ruled out."""
    installation = scene.loads.installation
    for package in scene.packages[:3]:
        for other in installation.packages:
            if other.key in package.requires and (
                asked := pins.unmet(installation, package, other)
            ):
                yield f"{package} requires {asked}, and {other.version} is installed"
    if not (seen := scene.seen):
        yield (
            "the loader kept no log, so only the program's output was read"
            if scene.run
            else "tfrepair doctor -- COMMAND watches the program, and sees more than its text shows"
        )
        return
    packages = sorted({str(x.package) for x in seen.loaded if x.package.is_package})
    outside = [x for x in seen.loaded if not x.package.is_package]
    own = count(len(seen.loaded) - len(outside), "library", "libraries")
    whose = f" of {listed(packages, 6)}" * bool(packages)
    yield f"it loaded {own}{whose}, and {len(outside):,} of Python and the system"
    for site in {found[0] for x in outside if (found := _SITE.match(x.path))}:
        yield f"it loaded libraries from {site}, which is not this environment's; see --python"
    failed = sorted({each.name.rpartition("/")[2] for each in seen.image.failures})
    ruled_out = ["a library that failed to load"] * (not failed)
    taken = (
        "a soname, or a symbol but for inline code of the C++ library, taken from another package"
    )
    ruled_out += [taken] * (not suspects)
    ruled_out += ["a second release of a package"] * (
        not any(map(scene.shadowed.owner, seen.loaded))
    )
    if ruled_out:
        yield f"ruled out: {'; '.join(ruled_out)}"
    if failed:
        yield f"it went on after failing to load {listed(failed)}"
    raised = scene.raised
    for fault in () if raised and raised.is_mistake else suspects[:2]:
        yield f"not ruled out: {fault.finding.message.removesuffix('.')}"
