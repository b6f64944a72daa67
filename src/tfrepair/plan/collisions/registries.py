"""One C++ type that two packages register with pybind11: the second import fails."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import combinations

from tfrepair.formats.elf.bound_types import registered, type_names
from tfrepair.loaders.global_scope import is_tensorflow
from tfrepair.loaders.installation import Installation, Library
from tfrepair.model import Severity
from tfrepair.plan.collisions.collision import Collision, Side
from tfrepair.plan.collisions.evidence import some
from tfrepair.plan.remedies import Remedy
from tfrepair.symbols.names import demangle

# Every module has these, and none registers them.
_NEVER_BOUND = ("N8pybind11", "St1", "St9", "NSt", "St2", "N9__gnu_cxx", "Z", "*")
_AT_SOURCE = "bind the type with py::module_local(), or put it in a namespace of your own"


def find_registries(installation: Installation) -> Iterator[Collision]:
    by_key: dict[str, list[Library]] = defaultdict(list)
    for library in installation.loaded_by:
        for key in library.linkage.registries if library.package.info else ():
            by_key[key].append(library)
    types = cache(lambda library: type_names(library.contents))
    bound = cache(lambda library: registered(library.contents, types(library)))
    for key, modules in by_key.items():
        if len({module.package for module in modules}) < 2:
            continue
        names = {
            m: {n for n in types(m).values() if not n.startswith(_NEVER_BOUND)} for m in modules
        }
        for one, other in combinations(modules, 2):
            if one.package is other.package or not (both := names[one] & names[other]):
                continue
            is_read = installation.arch == "x86_64"
            if is_read:
                both = both & bound(one) and both & bound(one) & bound(other)
            if both and (is_read or not installation.are_linked(one.package, other.package)):
                yield _collision(one, other, key, both, is_read)


def _collision(one: Library, other: Library, key: str, types: set[str], is_read: bool) -> Collision:
    one, other = sorted((one, other), key=lambda library: is_tensorflow(library.package))
    names = [demangle(f"_ZTS{name}").removeprefix("typeinfo name for ") for name in types]
    fails, register = ("fails", "register") if is_read else ("can fail", "may register")
    return Collision(
        "pybind11-type",
        Severity.ERROR if is_read else Severity.WARNING,
        Side(one, Remedy.SEPARATE),
        Side(other, Remedy.SEPARATE),
        f'The second to be imported {fails} with `generic_type: type "..." is already registered!`:'
        f" {one} and {other} both {register} {some(names)} with pybind11.",
        (f"both use the registry {key}",),
        _AT_SOURCE,
        90 if is_read else 10,
        frozenset(f"_ZTS{name}" for name in types),
        frozenset([key]),
    )
