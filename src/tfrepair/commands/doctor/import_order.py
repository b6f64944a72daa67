"""An order of imports that avoids a package's collisions, where there is one."""

from collections.abc import Iterator

from tfrepair.commands.doctor.diagnosis import Examined
from tfrepair.diagnose.collisions.collision import Collision
from tfrepair.facts.tensorflow import PACKAGE
from tfrepair.loader.import_names import import_name, loading_import
from tfrepair.model import Severity
from tfrepair.packages.import_time import imported_with
from tfrepair.packages.installed import Installed
from tfrepair.report.types import Advice
from tfrepair.support.words import listed


def order_advice(examined: Examined, package: Installed) -> Iterator[Advice]:
    """Python binds an extension's symbols as it loads it, and glibc never binds them again."""
    if {finding.code for finding in examined.findings.get(package, ())} == {"missing-rpath"}:
        if name := import_name(package):
            yield {"action": "import-order", "text": f"or import {PACKAGE} before {name}"}
    own = [each for each in examined.collisions if each.harmed.package is package]
    own = [each for each in own if each.severity is own[0].severity]
    if not own or not all(_is_avoidable(examined, each) for each in own):
        return
    first, unsure = [], []
    for library in (each.harmed.library for each in own):
        sure = package.info and loading_import(examined.loads, package, library)
        if not sure and library.package is not package:  # such as a driver, opened on first use
            return
        first.append(sure or import_name(package, library.member))
        unsure += [library.file_name] * (not sure)
    later = [import_name(each.cause, each.other.library.member) for each in own]
    if not all(first) or not all(later):
        return
    dragged = set().union(*(imported_with(package, name) for name in first if name))
    if all(dragged.isdisjoint(each.cause.tops) for each in own):
        names = (", ".join(sorted(set(filter(None, names)))) for names in (first, later))
        text = "until then, import {} before {}".format(*names)
        text += f", provided that this loads {listed(sorted(set(unsure)))}" * bool(unsure)
        yield {"action": "import-order", "text": text}


def _is_avoidable(examined: Examined, collision: Collision) -> bool:
    """Return whether loading the harmed package first is safe, and harms no other in its turn."""
    package, other = collision.harmed.package, collision.cause
    if not collision.safe_first or examined.loads.are_linked(package, other):
        return False
    grave = [
        each
        for each in examined.collisions
        if each.severity in (Severity.ERROR, collision.severity)
    ]
    between = (each for each in grave if {side.package for side in each.sides} == {package, other})
    behind = [other]  # the packages that have to be imported after it
    for earlier in behind:
        later = {each.cause for each in grave if each.harmed.package is earlier}
        behind += later.difference(behind)
    return all(each.safe_first for each in between) and package not in behind
