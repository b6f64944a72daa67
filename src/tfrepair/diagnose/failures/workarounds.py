"""The ways to start a failing program differently that are worth a try, the likeliest first."""

from collections.abc import Iterator, Mapping

from tfrepair.diagnose.failures.cause import Inquiry
from tfrepair.diagnose.failures.fault import importing, preloading, setting
from tfrepair.facts.failures import OPENMP_ENTRIES, OPENMP_VARIABLES
from tfrepair.facts.interfaces import CXX_RUNTIME
from tfrepair.model.linkage import EXPORT
from tfrepair.model.run import Workaround


def workarounds(inquiry: Inquiry, variables: Mapping[str, str]) -> list[Workaround]:
    found = list(inquiry.cause.workarounds)
    if inquiry.cause.finding.code != "program-failed" or inquiry.invites_edits:
        found += (
            Workaround("variable", f"start it without {name}", {name: None})
            for name in ("LD_PRELOAD", "LD_LIBRARY_PATH", "PYTHONPATH")
            if variables.get(name)
        )
    if inquiry.invites_edits:
        found += _reordering(inquiry)
    return list({each.text: each for each in found}.values())


def _reordering(inquiry: Inquiry) -> Iterator[Workaround]:
    """A library that is loaded first gets what it gets alone."""
    scene = inquiry.scene
    collisions = [f.collision for f in (inquiry.cause, *inquiry.suspects[:2]) if f.collision]
    for collision in collisions:
        yield from importing(collision.harmed.package, collision.harmed.library)
    for package in scene.packages[:2]:
        yield from importing(package, next((x for x in scene.stack if x.package is package), None))
    for collision in collisions:
        if not collision.harmed.library.is_module and collision.code != "static-libstdcxx":
            yield preloading(collision.harmed.library)
    runtime = scene.seen.process.names.get(CXX_RUNTIME) if scene.seen else None
    if runtime and collisions:
        yield preloading(runtime)
    if any(len(x.linkage.named(OPENMP_ENTRIES, EXPORT)) for x in scene.stack):
        yield from (setting(*variable) for variable in OPENMP_VARIABLES[:2])
