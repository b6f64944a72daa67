"""A second libstdc++ that is exported: linked in statically, or bundled under another name.

Each copy numbers the locale's facets with a counter of its own. The numbers are STB_GNU_UNIQUE
variables, and so are merged with the system's, while the tables that they index are not.
"""

from collections.abc import Iterator

from tfrepair.facts.interfaces import CXX_RUNTIME
from tfrepair.formats.elf.linkage import EXPORT, LOOKED_UP, UNIQUE, Linkage
from tfrepair.loaders.installation import Installation, Library
from tfrepair.model import Severity
from tfrepair.plan.collisions.collision import Collision, Side
from tfrepair.plan.collisions.evidence import Pairs, some
from tfrepair.plan.remedies import Remedy
from tfrepair.symbols.runtime import AT_SOURCE, FACET_ID, LANDMARKS, SYMPTOM, runtime_names

# Of the pieces that Red Hat's toolsets link in for an old system, this class has changed what its
# members mean.
_RANDOM, _RANDOM_VALUE = "St13random_device", "_ZNSt13random_device9_M_getvalEv"


def holds_runtime(linkage: Linkage) -> bool:
    """Return whether a library exports a libstdc++."""
    return len(linkage.rows(UNIQUE)) > 0 and any(map(linkage.exported_row, LANDMARKS))


def find_runtimes(installation: Installation) -> Iterator[Collision]:
    copies = [library for library in installation.loaded_by if holds_runtime(library.linkage)]
    copies.sort(key=lambda library: library.name != CXX_RUNTIME)
    for library in (x for x in copies if x.package.info and x.name != CXX_RUNTIME):
        others = (
            Side(other, None, user)
            for other in copies
            for user in installation.loaded_by[other]
            if user is not library.package and other is not library
            if not installation.gives_way(library, [other.name])
        )
        found = (runtime_collision(library, other) for other in others)
        if collision := next(filter(None, found), None):
            yield collision
    if copies and copies[0].name == CXX_RUNTIME:
        ahead = (x for x in installation.above(copies[0]) if x.package.info and x not in copies)
        yield from filter(None, (_fragment(installation, x, copies[0]) for x in ahead))


def _fragment(installation: Installation, library: Library, runtime: Library) -> Collision | None:
    """Loaded first, a library is ahead of its libstdc++ in that one's own lookups too."""
    if not library.linkage.exported_row(_RANDOM_VALUE):
        return None
    shared = Pairs.between(runtime, library, runtime.linkage.rows(LOOKED_UP))
    taken = shared.where([n for n, name in enumerate(shared.names) if _RANDOM in name])
    difference, proof = taken.difference()
    tested = {library.package, *installation.required_by(library.package)}
    callers = (x for x in installation.dependents[runtime] if x.package not in tested)
    caller = next((x for x in callers if x.package.info and x.linkage.imports(_RANDOM_VALUE)), None)
    if not (difference and caller):
        return None
    exports = library.contents.names(library.linkage.rows(EXPORT))
    return Collision(
        "static-libstdcxx",
        Severity.WARNING,  # that the caller ever makes one is not known
        Side(library, Remedy.HIDE_RUNTIME),
        Side(caller, None),
        f"Once {library.package.name} is imported, {caller.package.name} can fail with"
        f" `random_device could not be read`: {library} exports part of std::random_device,"
        f" which replaces that of {runtime}.",
        (proof,),
        AT_SOURCE,
        55,
        frozenset(taken.names),
        frozenset(name for name in exports if _RANDOM in name),
    )


def runtime_collision(library: Library, other: Side) -> Collision | None:
    """Return what goes wrong between a library's own libstdc++ and another's."""
    rows = library.linkage.rows(UNIQUE | LOOKED_UP)
    merged = Pairs.between(library, other.library, rows, any_version=True)
    if not (ids := [name for name in merged.names if FACET_ID.match(name)]):
        return None
    return Collision(
        "static-libstdcxx",
        Severity.ERROR,
        Side(library, Remedy.HIDE_RUNTIME),
        other,
        f"{SYMPTOM}: {library} exports a libstdc++ of its own, whose state gets mixed with that of"
        f" {other.library}.",
        (
            f"{some(ids)} are merged, while each copy keeps its own table of locale facets",
            f"{other.package} loads that one",
        ),
        AT_SOURCE,
        55,
        frozenset(ids),
        runtime_names(library.contents.names(library.linkage.rows(EXPORT))),
    )
