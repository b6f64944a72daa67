"""Making TensorFlow keep its symbols to itself, as its releases in local mode do."""

from dataclasses import replace

from tfrepair.commands.doctor.contents import load_package
from tfrepair.commands.doctor.diagnosis import Doctor, Examined
from tfrepair.diagnose.collisions.evidence import some
from tfrepair.hosts.catalog import Catalog
from tfrepair.loader.loads import Loads
from tfrepair.loader.moves import moves
from tfrepair.loader.process import Load
from tfrepair.model.linkage import IMPORT, WEAK
from tfrepair.repair.plan import diagnose

COST = (
    "TensorFlow keeps its symbols to itself, so an op library that is installed or built later"
    " loads only if it links the TensorFlow libraries that it uses"
)


def obstacle(doctor: Doctor, examined: Examined) -> str | None:
    """Return what would stop working if TensorFlow loaded in local mode, if anything would."""
    environment = doctor.environment
    for package, cause in examined.unreadable.items():
        return f"{package} cannot be examined: {cause}"
    for package, findings in examined.findings.items():
        catalog = Catalog(replace(environment.catalog.target, loads_globally=False))
        loaded = load_package(package, environment.platform, doctor.workers, [catalog])
        errors = diagnose(
            loaded.all_binaries(), loaded.facts, catalog, doctor.tensorflow_policy
        ).errors
        known = {(f.code, f.member, f.severity) for f in findings}
        for error in (e for e in errors if (e.code, e.member, e.severity) not in known):
            return f"{error.member} of {package} would then fail ({error.code})"
    return _borrower(examined.loads)


def _borrower(loads: Loads) -> str | None:
    """Return a library that finds some symbol only because TensorFlow has made it global."""
    installation = loads.installation
    lent = [load for each in loads.globals if each.package.is_tensorflow for load in each.loads]
    others = [x for each in loads.globals if not each.package.is_tensorflow for x in each.loads]
    for package in (each for each in installation.packages if not each.is_tensorflow):
        now, later = (
            installation.bind([*first, *others, *loads.of[package]])
            for first in (lent, [Load(load.library) for load in lent])
        )
        for library in (x for x in installation.of[package] if x in now.numbers):
            for move in moves(now, later, library, library.linkage.rows(IMPORT, WEAK)):
                if not move.new:
                    return f"{library} takes {some(move.names)} from it"
    return None
