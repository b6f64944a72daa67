"""Making TensorFlow keep its symbols to itself, as its releases in local mode do."""

from dataclasses import replace

from tfrepair.commands.doctor.contents import load_package
from tfrepair.commands.doctor.diagnosis import Doctor, Examined
from tfrepair.diagnose.collisions.evidence import some
from tfrepair.hosts.catalog import Catalog
from tfrepair.loader.global_scope import find_hosts, is_tensorflow
from tfrepair.loader.installation import Installation, unresolved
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
        loaded = load_package(environment, package, [catalog.target], doctor.workers)
        errors = diagnose(
            loaded.all_binaries(), loaded.facts, catalog, doctor.tensorflow_policy
        ).errors
        known = {(f.code, f.member, f.severity) for f in findings}
        for error in (e for e in errors if (e.code, e.member, e.severity) not in known):
            return f"{error.member} of {package} would then fail ({error.code})"
    return _borrower(examined.installation)


def _borrower(installation: Installation) -> str | None:
    """Return a library that finds some symbol only because TensorFlow has made it global."""
    hosts = find_hosts(installation)
    lent = [x for host in hosts if is_tensorflow(host.package) for x in host.libraries]
    others = [x for host in hosts if not is_tensorflow(host.package) for x in host.libraries]
    for package in installation.packages:
        own = installation.of[package]
        for root in (x for x in own if x.is_module or not installation.dependents.get(x)):
            scope = installation.scope(root)
            for library in (x for x in scope if x.package is package):
                missing = unresolved(library, [*scope, *others])
                still = unresolved(library, lent, missing)
                if len(still) < len(missing) and not len(still):
                    return f"{library} takes {some(library.linkage.names(missing))} from it"
    return None
