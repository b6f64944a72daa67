"""Getting mangled names back for the demangled ones of a linker map.

A name is given only on evidence. Any other symbol gets a stand-in.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tfrepair.facts.allocators import MANGLED
from tfrepair.support.patterns import regex
from tfrepair.symbols.lookup import Lookup, readable, variants
from tfrepair.symbols.readable import ANONYMOUS, Readable, is_demangled, parse, split_clone
from tfrepair.symbols.stand_ins import stand_in

_SECTION_OF_SYMBOL = regex(r"\.(_Z[\w$]+)")
_INTERNAL = regex(rf"{ANONYMOUS}|\$_\d")  # clang's name for a lambda that no other file sees


class Printed(NamedTuple):
    """A symbol of the map."""

    name: str
    address: int
    is_code: bool
    section: str  # the input section that it starts; else empty
    alone: bool  # it is the only name in that section
    source: str  # the object file


class Provider(NamedTuple):
    """What the targets export."""

    lookup: Callable[[], Lookup | None]  # slow; None if their names cannot be read
    strong: Callable[[Sequence[str]], set[str]]  # those that they export, and not as weak


class Recovered(NamedTuple):
    names: list[str]  # one for each symbol
    doubtful: list[str]  # as printed: variables with a stand-in that a target may export


@dataclass
class _Unknown:
    printed: Printed
    name: Readable
    suffix: str
    mangled: str | None = None


def recover(
    symbols: Sequence[Printed],
    known: Mapping[int, Sequence[str]],
    provider: Provider,
    *,
    has_statics: bool,
) -> Recovered:
    """Return mangled names. `known` has those that the library itself gives, by address."""
    names = [symbol.name for symbol in symbols]
    unknown: dict[int, _Unknown] = {}
    groups: dict[tuple[str, str], list[_Unknown]] = defaultdict(list)
    for row, symbol in enumerate(symbols):
        if symbol.name in MANGLED:
            names[row] = MANGLED[symbol.name]
        elif is_demangled(symbol.name):
            base, suffix = split_clone(symbol.name)
            names[row] = base + suffix
            if is_demangled(base):
                item = unknown[row] = _Unknown(symbol, parse(base), suffix)
                groups[item.name.key, suffix].append(item)
    for group in groups.values():
        _from_library(group, known)
    undecided = [group for group in groups.values() if not all(item.mangled for item in group)]
    shareable = [group for group in undecided if not _INTERNAL.search(group[0].name.text)]
    lookup = provider.lookup() if shareable else None
    if lookup:
        guesses = _from_target(shareable, lookup)
        if has_statics:
            named = [(s.source, names[r]) for r, s in enumerate(symbols) if r not in unknown]
            named += [(i.printed.source, i.mangled) for i in unknown.values() if i.mangled]
            _withdraw_possible_statics(guesses, named, lookup, provider)
    doubtful = [
        item.printed.name
        for group in shareable
        for item in group
        if not (item.mangled or item.printed.is_code or item.suffix)
        and (not lookup or lookup.may_have(item.name))
    ]
    functions = _functions(list(unknown.values()))
    for row, item in unknown.items():
        outer = item.name.enclosing()
        function = functions.get(outer.key) if outer else None
        names[row] = (item.mangled or stand_in(item.name, function)) + item.suffix
    return Recovered(names, doubtful)


def _from_library(group: list[_Unknown], known: Mapping[int, Sequence[str]]) -> None:
    """Name symbols that are printed alike after their addresses and their sections."""
    key, suffix = group[0].name.key, group[0].suffix
    places: dict[int, list[_Unknown]] = defaultdict(list)
    for item in group:
        places[item.printed.address].append(item)
    for address, aliases in places.items():
        candidates = [n.removesuffix(suffix) for n in known.get(address, ()) if n.endswith(suffix)]
        found = {n for n in candidates if "." not in n and (r := readable(n)) and r.key == key}
        # An inline function has a section of its name, as all have with -ffunction-sections.
        # Folding gives a section the symbols of others, so the name must still agree.
        if section := _SECTION_OF_SYMBOL.search(aliases[0].printed.section):
            other, name = readable(section[1]), aliases[0].name
            if other and other.outline == name.outline:
                found |= {section[1]} if aliases[0].printed.alone or other.key == key else set()
        for item, mangled in zip(aliases, sorted(found), strict=False):
            item.mangled = mangled
    if group[0].name.structor and (example := next((i.mangled for i in group if i.mangled), None)):
        _complete(group, variants(example))


def _complete(group: list[_Unknown], names: set[str]) -> None:
    """Name the variants that are left if they all lie at one address, so that none is a choice."""
    left = [item for item in group if not item.mangled]
    taken = {item.mangled for item in group if item.mangled}
    places = {item.printed.address for item in left}
    sources = {item.printed.source for item in group}
    if len(group) != len(names) or len(places) != 1 or len(sources) != 1 or not taken <= names:
        return
    # A lone one could be gcc's shared body, which is a further variant.
    if sum(item.printed.address in places for item in group) > 1:
        for item, mangled in zip(left, sorted(names - taken), strict=False):
            item.mangled = mangled


def _name_deleting_destructor(group: list[_Unknown], names: set[str]) -> None:
    """Without virtual bases D1 and D2 are one function, so the variant that lies apart is D0."""
    addresses = [item.printed.address for item in group]
    apart = [item for item in group if addresses.count(item.printed.address) == 1]
    sources = {item.printed.source for item in group}
    if len(group) == len(names) == 3 and len(apart) == len(sources) == 1:
        if not any(item.mangled for item in group):
            apart[0].mangled = min(names)


def _from_target(groups: list[list[_Unknown]], lookup: Lookup) -> list[_Unknown]:
    """Name what only one export is printed like, and return those symbols."""
    guesses = []
    for group in groups:
        first, left = group[0], [item for item in group if not item.mangled]
        if first.name.special[:2] in ("Th", "Tv", "Tc"):
            continue  # a thunk's name holds an offset, which is not printed
        found = (lookup.functions if first.printed.is_code else lookup.variables)(first.name)
        if first.name.structor and first.printed.is_code:
            if found:
                names = variants(min(found))
                if found == names and not lookup.has_virtual_bases(first.name.outline[1:-1]):
                    _name_deleting_destructor(group, names)
                _complete(group, names)
        elif len(found) == len(group) == 1:
            first.mangled = min(found)
        guesses += [item for item in left if item.mangled]
    return guesses


def _withdraw_possible_statics(
    guesses: list[_Unknown], named: list[tuple[str, str]], lookup: Lookup, provider: Provider
) -> None:
    """A static of the wheel's is printed like an export of the same name in the same namespace.

    A class has no such members, and a file that defines other strong exports is not the wheel's.
    """
    strong = provider.strong([name for _, name in named])
    evidence: dict[str, set[str]] = defaultdict(set)
    for source, mangled in named:
        if mangled in strong:
            evidence[source].add(mangled)
    for item in guesses:
        name = item.name.enclosing() or item.name
        of_type = item.name.special in ("TV", "TT", "TC", "TI", "TS") and name is item.name
        member = name.structor or any(p.const for p in name.parts[-1:])
        member = member or any(part.template for part in name.parts[:-1])
        if not (of_type or member or lookup.has_class(name.outline[1:-1])):
            if not evidence[item.printed.source] - {item.mangled}:
                item.mangled = None


def _functions(items: Sequence[_Unknown]) -> dict[str, str]:
    """Return mangled names by the key that the function has in the names of its locals."""
    found: dict[str, set[str | None]] = defaultdict(set)
    for item in items:
        if item.printed.is_code and not item.suffix:
            found[item.name._replace(returns="").key].add(item.mangled)
    return {key: name for key, (name, *others) in found.items() if name and not others}
