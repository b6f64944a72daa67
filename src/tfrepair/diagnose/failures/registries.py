"""One pybind11 registry in the hands of builds that lay out the standard library differently.

Before 2.4, pybind11's key did not name the compiler or its library, so any two modules shared.
"""

from collections.abc import Iterator

from tfrepair.diagnose.collisions.collision import Collision, Side
from tfrepair.loader.installation import Library
from tfrepair.loader.observed import ObservedLoads
from tfrepair.model import Severity
from tfrepair.model.linkage import IMPORT
from tfrepair.model.remedy import Remedy

_ABIS = {"_ZNSt7__cxx11": "the C++11 ABI", "_ZNSs": "the old C++ ABI", "_ZNSt3__1": "libc++"}


def find_mixed_registries(loads: ObservedLoads) -> Iterator[Collision]:
    """Yield each package that joins a registry which a build of another kind has made."""
    makers: dict[str, Library] = {}
    told = set()
    for library in (x for x in loads.loaded if x.package.is_package):
        for key in library.file.registries:
            maker = makers.setdefault(key, library)
            if library.package is not maker.package and (key, library.package) not in told:
                told.add((key, library.package))
                if (own := _abi(library)) and (theirs := _abi(maker)) and own != theirs:
                    yield Collision(
                        "pybind11-type",
                        Severity.WARNING,
                        Side(library, Remedy.SEPARATE),
                        Side(maker, Remedy.SEPARATE),
                        f"Once {maker.package.name} is imported, {library.package.name} can crash:"
                        f" {library}, built for {own}, uses the pybind11 registry of {maker}, built"
                        f" for {theirs}.",
                        (f"both use the registry {key}",),
                        "build it with pybind11 2.4 or later",
                        40,
                        names=frozenset([key]),
                    )


def _abi(library: Library) -> str | None:
    """Return it as the strings that the library takes from its runtime show it."""
    names = library.linkage.names(library.linkage.rows(IMPORT))
    return next(
        (abi for mark, abi in _ABIS.items() if any(n.startswith(mark) for n in names)), None
    )
