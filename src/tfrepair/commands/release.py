"""The wheels of one command that can be installed together, and so are examined together."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import combinations, product
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.tags import Tag
from packaging.utils import canonicalize_name

from tfrepair.diagnose.pins import admitted_minors
from tfrepair.facts.libraries import LIBRARY_NAME
from tfrepair.facts.profiles import profile_of
from tfrepair.hosts.requirement import Wanted, wanted_host
from tfrepair.packages.loose import Loose
from tfrepair.packages.wheel.archive import Wheel, open_wheel
from tfrepair.support.errors import TfrepairError

Input = Path | Loose


def companions_of(inputs: Sequence[Input]) -> dict[Path, list[Wheel]]:
    """Return the other wheels for each that has some. One that cannot be opened fails by itself."""
    wheels: dict[Path, Wheel] = {}
    paths = [given for given in inputs if isinstance(given, Path)]
    for path in paths if len({path.name.partition("-")[0] for path in paths}) > 1 else ():
        with suppress(TfrepairError, OSError):
            if _libraries(wheel := open_wheel(path)) and not wheel.is_tensorflow:
                wheels[path] = wheel
    found: dict[Path, list[Wheel]] = {}
    for one, other in combinations(wheels, 2):
        if _go_together(wheels[one], wheels[other]):
            found.setdefault(one, []).append(wheels[other])
            found.setdefault(other, []).append(wheels[one])
    return found


def releases(inputs: Sequence[Input], companions: Mapping[Path, list[Wheel]]) -> list[list[int]]:
    """Return the numbers of the inputs, in groups that hold each wheel's companions."""
    numbers = {given: number for number, given in enumerate(inputs) if isinstance(given, Path)}
    groups: list[list[int]] = []
    seen: set[int] = set()
    for first in (number for number in range(len(inputs)) if number not in seen):
        group = [first]
        for given in map(inputs.__getitem__, group):
            others = companions.get(given, ()) if isinstance(given, Path) else ()
            group += sorted({numbers[wheel.path] for wheel in others}.difference(group, seen))
        seen.update(group)
        groups.append(sorted(group))
    return groups


def _libraries(wheel: Wheel) -> set[str | None]:
    return set(map(wheel.installed_path, filter(LIBRARY_NAME.search, wheel.members)))


def _go_together(one: Wheel, other: Wheel) -> bool:
    if one.key == other.key or (_libraries(one) & _libraries(other)) - {None}:
        return False  # one would replace the other
    if not (one.is_portable or other.is_portable):
        if set(one.platforms).isdisjoint(other.platforms) or _is_musl(one) != _is_musl(other):
            return False
    has_python = any(_have_one_python(*tags) for tags in product(one.tags, other.tags))
    return has_python and not any(_exclude_each_other(one, other))


def _is_musl(wheel: Wheel) -> bool:
    return all(tag.platform.startswith("musllinux") for tag in wheel.tags)


def _have_one_python(one: Tag, other: Tag) -> bool:
    """`none` suits every Python that is named alike, and `abi3` each from its own on."""
    loose, exact = sorted((one, other), key=lambda tag: tag.abi not in ("none", "abi3"))
    if exact.abi in ("none", "abi3") or loose.interpreter.startswith("py"):
        return True
    if loose.abi == "abi3":
        minors = [
            int("0" + "".join(filter(str.isdigit, t.interpreter))[1:]) for t in (loose, exact)
        ]
        return exact.abi.startswith("cp") and not exact.abi.endswith("t") and minors[0] <= minors[1]
    return loose.interpreter == exact.interpreter and loose.abi in ("none", exact.abi)


def _exclude_each_other(one: Wheel, other: Wheel) -> Iterable[bool]:
    """Yield, for each thing that both require, whether no release of it suits both."""
    names = {canonicalize_name(each.name) for each in (*one.requirements, *other.requirements)}
    for name, platform in product(names, (one.platforms or other.platforms)[:1]):
        wanted = [wanted_host(wheel, platform, profile_of(name)) for wheel in (one, other)]
        both = SpecifierSet()
        for wheel, each in zip((one, other), wanted, strict=True):
            both &= (
                f"=={wheel.version}" if wheel.key == name else "" if each.extra else each.specifier
            )
        yield bool(both) and not admitted_minors(Wanted((name,), both))
