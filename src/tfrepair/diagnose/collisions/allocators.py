"""A library with an allocator of its own, whose `new` and `delete` a global libstdc++ takes over.

Only the calls that go through the loader move. Those that were inlined, and direct calls of the
allocator, then meet memory from malloc.
"""

from collections.abc import Iterator

from tfrepair.diagnose.collisions.collision import Collision, Side
from tfrepair.facts.interfaces import CXX_RUNTIME
from tfrepair.formats.elf.linkage import EXPORT, LOOKED_UP, WEAK
from tfrepair.loader.global_scope import Host
from tfrepair.loader.installation import PYTHON, Installation, Library
from tfrepair.model import Severity
from tfrepair.model.remedy import Remedy

_DELETE = "_ZdlPv"
_OPERATORS = ("_Znw", "_Zna", "_Zdl", "_Zda")
_JUMP_BYTES = 32  # a `delete` that only calls free is shorter, even without optimisation


def find_allocators(installation: Installation, hosts: list[Host]) -> Iterator[Collision]:
    lenders = [
        (host, library)
        for host in hosts
        for library in host.libraries
        if library.name == CXX_RUNTIME and host.certain and host.package is not PYTHON
    ]
    for library in (x for x in installation.loaded_by if lenders and x.package.info):
        if _has_own_allocator(installation, library):
            for host, runtime in (
                pair for pair in lenders if pair[0].package is not library.package
            ):
                if library not in host.libraries:
                    yield _collision(library, host, runtime)


def _has_own_allocator(installation: Installation, library: Library) -> bool:
    """One that is loaded with libstdc++ shares its objects with that, and has to follow it."""
    linkage = library.linkage
    row = linkage.exported_row(_DELETE)
    if (
        not row
        or linkage.flags[row] & (LOOKED_UP | WEAK) != LOOKED_UP
        or linkage.sizes[row] <= _JUMP_BYTES
    ):
        return False
    company = installation.loaded_with([library, *installation.above(library)])
    return all(each.name != CXX_RUNTIME for each in company)


def _collision(library: Library, host: Host, runtime: Library) -> Collision:
    exports = library.linkage.names(library.linkage.rows(EXPORT))
    names = frozenset(name for name in exports if name.startswith(_OPERATORS))
    return Collision(
        "captured-symbols",
        Severity.ERROR,
        Side(library, Remedy.ISOLATE),
        Side(runtime, None, host.package),
        f"Once {host.package.name} is imported, {library.package.name} can abort with `invalid"
        f" pointer`: calls meant for the operator new and delete of {library} go to {runtime}.",
        ("its own operator delete does not just call free, as that one does", host.cause),
        "do not export operator new and delete: leave them out of the version script",
        60,
        names,
        names,
        safe_first=True,
    )
