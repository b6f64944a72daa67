"""A second libstdc++ that is exported: linked in statically, or bundled under another name.

Each copy numbers the locale's facets with a counter of its own. The numbers are STB_GNU_UNIQUE
variables, and so are merged with the system's, while the tables that they index are not.
"""

from collections.abc import Iterator

import numpy as np

from tfrepair.diagnose.collisions.collision import Collision, Side
from tfrepair.diagnose.collisions.evidence import Pairs, some
from tfrepair.facts.interfaces import CXX_RUNTIME
from tfrepair.formats.elf.linkage import EXPORT, LOOKED_UP, UNIQUE, Linkage
from tfrepair.loader.global_scope import Host
from tfrepair.loader.import_names import is_first_to_load
from tfrepair.loader.installation import PYTHON, Installation, Library
from tfrepair.model import Severity
from tfrepair.model.remedy import Remedy
from tfrepair.symbols.runtime import AT_SOURCE, FACET_ID, LANDMARKS, SYMPTOM, runtime_names

# Of the pieces that Red Hat's toolsets link in for an old system, this class has changed what its
# members mean (GCC 10). libstdc++'s constructor for the old ABI calls the one for the new.
_RANDOM = "St13random_device"
_OLD_INIT = "_ZNSt13random_device7_M_initERKSs"
_NEW_INIT = "_ZNSt13random_device7_M_initERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"


def holds_runtime(linkage: Linkage) -> bool:
    """Return whether a library exports a libstdc++."""
    return len(linkage.rows(UNIQUE)) > 0 and any(map(linkage.exported_row, LANDMARKS))


def find_runtimes(installation: Installation, hosts: list[Host]) -> Iterator[Collision]:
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
        # A global piece serves its callers whole, and a global libstdc++ is ahead of every piece.
        lent = {library for host in hosts for library in host.libraries}
        if any(host.package is PYTHON and copies[0] in host.libraries for host in hosts):
            return
        ahead = (x for x in installation.above(copies[0]) if x.package.info)
        ahead = (x for x in ahead if x not in copies and x not in lent)
        yield from filter(None, (_fragment(installation, x, copies[0]) for x in ahead))


def _fragment(installation: Installation, library: Library, runtime: Library) -> Collision | None:
    """The library that first loads libstdc++ is ahead of it, in libstdc++'s own lookups too.

    Another package's std::random_device is then set up by that piece, and read by libstdc++.
    """
    row, package = runtime.linkage.exported_row(_NEW_INIT), library.package
    if not (
        row and runtime.linkage.flags[row] & LOOKED_UP and library.linkage.exported_row(_NEW_INIT)
    ):
        return None
    difference, proof = Pairs.between(runtime, library, np.array([row])).difference()
    tested = {package, *installation.required_by(package)}
    callers = (x for x in installation.dependents[runtime] if x.package not in tested)
    caller = next((x for x in callers if x.package.info and x.linkage.imports(_OLD_INIT)), None)
    is_built_on = any(
        x.package.info and x.package is not package for x in installation.scope(library)
    )
    if is_built_on or not (
        difference and caller and is_first_to_load(installation, package, runtime)
    ):
        return None
    shared = Pairs.between(library, runtime, library.linkage.rows(EXPORT)).names
    names = frozenset(name for name in shared if _RANDOM in name)
    # Many programs import one of its requirements first, and that may load libstdc++.
    is_sheltered = any(each in tested - {package} for each in installation.loaded_by[runtime])
    return Collision(
        "static-libstdcxx",
        Severity.WARNING if is_sheltered else Severity.ERROR,
        Side(caller, None),
        Side(library, Remedy.HIDE_PIECE),
        f"If {package.name} is imported first, {caller.package.name} can crash, hang or fail with"
        f" `random_device could not be read`: {library} exports part of std::random_device,"
        f" which replaces that of {runtime}.",
        (proof,),
        AT_SOURCE,
        55,
        names,
        names,
        safe_first=True,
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
        runtime_names(library.linkage.names(library.linkage.rows(EXPORT))),
    )
