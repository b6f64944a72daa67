"""One C++ type that two packages register with pybind11: the second import fails."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from itertools import chain, combinations
from pathlib import Path

from tfrepair.diagnose.collisions.collision import Collision, Side
from tfrepair.diagnose.collisions.evidence import some
from tfrepair.formats.elf.contents import Contents
from tfrepair.formats.elf.pybind_types import registered, type_names
from tfrepair.loader.installation import Library
from tfrepair.loader.loads import Loads
from tfrepair.model import Severity
from tfrepair.model.remedy import Remedy
from tfrepair.support.starting import Start
from tfrepair.symbols.names import demangle

# Every module has these, and none registers them.
_NEVER_BOUND = ("N8pybind11", "St1", "St9", "NSt", "St2", "N9__gnu_cxx", "Z", "*")
_AT_SOURCE = "bind the type with py::module_local(), or put it in a namespace of your own"
_Modules = list[tuple[str, Path]]
_Common = list[tuple[int, int, set[str]]]


def find_registries(loads: Loads, start: Start) -> Iterator[Collision]:
    """Start reading the modules at once. The result waits for that only when it is iterated."""
    installation = loads.installation
    by_key: dict[str, list[Library]] = defaultdict(list)
    for library in chain.from_iterable(installation.of.values()):
        for key in library.file.registries:
            by_key[key].append(library)
    shared = {key: own for key, own in by_key.items() if len({m.package for m in own}) > 1}
    is_read = installation.arch == "x86_64"
    files = [[(m.package.key, m.file.file) for m in modules] for modules in shared.values()]
    # It is one task, since the caller has work for a core of its own meanwhile.
    results = start([("the pybind11 modules", partial(_in_each, files, is_read))] if files else [])
    return (
        _collision(modules[one], modules[other], key, types, is_read)
        for (key, modules), pairs in zip(shared.items(), chain.from_iterable(results), strict=True)
        for one, other, types in pairs
        if is_read or not loads.are_linked(modules[one].package, modules[other].package)
    )


def _in_each(registries: list[_Modules], is_read: bool) -> list[_Common]:
    return [_in_common(modules, is_read) for modules in registries]


def _in_common(modules: _Modules, is_read: bool) -> _Common:
    """Return the types of each two (package, file) that both have, or with `is_read` register."""
    types = [type_names(Contents(file)) for _, file in modules]
    names = [{name for name in own.values() if not name.startswith(_NEVER_BOUND)} for own in types]
    bound = cache(lambda n: registered(Contents(modules[n][1]), types[n]))
    found = []
    for one, other in combinations(range(len(modules)), 2):
        both = names[one] & names[other] if modules[one][0] != modules[other][0] else set()
        for module in (one, other) if is_read else ():
            both = both and both & bound(module)
        if both:
            found.append((one, other, both))
    return found


def _collision(one: Library, other: Library, key: str, types: set[str], is_read: bool) -> Collision:
    one, other = sorted((one, other), key=lambda library: library.package.is_tensorflow)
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
