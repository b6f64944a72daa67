"""STB_GNU_UNIQUE: glibc keeps one of each such variable for the whole process, by name alone.

GCC makes one of each static variable of an inline function or template. Nearly every C++ wheel
shares some with the others, so only a variable that is not the same on both sides counts.
"""

from collections import defaultdict
from collections.abc import Container, Iterator
from functools import cache, partial
from itertools import combinations

import numpy as np

from tfrepair.diagnose.collisions.collision import Collision, Side
from tfrepair.diagnose.collisions.evidence import Pairs, component_of, family_of, some
from tfrepair.formats.elf.comparison import Difference
from tfrepair.formats.elf.linkage import LOOKED_UP, UNIQUE
from tfrepair.loader.dependents import uses
from tfrepair.loader.global_scope import is_tensorflow, uses_tensorflow
from tfrepair.loader.installation import Installation, Library, unresolved
from tfrepair.model import NO_NAMES, Names, Severity
from tfrepair.model.remedy import Remedy
from tfrepair.packages.installed import Package
from tfrepair.symbols.names import enclosing_functions

_AT_SOURCE = "compile with -fvisibility=hidden or -fno-gnu-unique, or link with a version script"


def find_unique(installation: Installation) -> Iterator[Collision]:
    for one, other in _sharing(installation):
        is_one = installation.gives_way(one, [other.name]) and installation.gives_way(
            other, [one.name]
        )
        if is_one or not (one.package.info or other.package.info):
            continue
        harmed, first = (
            (other, one) if not one.package.info or is_tensorflow(one.package) else (one, other)
        )
        if not first.package.info or not installation.are_linked(one.package, other.package):
            yield from _merged(installation, harmed, first)


def _sharing(installation: Installation) -> list[tuple[Library, Library]]:
    """Return the pairs from two packages that both look up a unique symbol of no runtime."""
    holders: dict[int, list[tuple[Library, int]]] = defaultdict(list)
    for library in installation.loaded_by:
        rows = library.linkage.rows(UNIQUE | LOOKED_UP)
        for name, row in zip(library.linkage.hashes[rows].tolist(), rows.tolist(), strict=True):
            holders[name].append((library, row))
    pairs: dict[tuple[Library, Library], None] = {}
    for found in holders.values():
        library, row = found[0]
        if any(other.package is not library.package for other, _ in found):
            if family_of(library.linkage.names(np.array([row]))[0]) is not None:
                # One library stands for each size of the variable in each package.
                samples = {(x.package, x.linkage.sizes[r]): x for x, r in reversed(found)}
                for one, other in combinations(reversed(samples.values()), 2):
                    if one.package is not other.package:
                        pairs[one, other] = None
    return list(pairs)


def _merged(installation: Installation, harmed: Library, other: Library) -> Iterator[Collision]:
    pairs = Pairs.between(harmed, other, harmed.linkage.rows(UNIQUE | LOOKED_UP), any_version=True)
    pairs = pairs.where(other.linkage.flags[pairs.their_rows] & UNIQUE != 0)
    users = (user for user in installation.loaded_by[other] if user is not harmed.package)
    user = None if other.package.info else next(users, None)
    if not (other.package.info or user) or other in installation.scope(harmed):
        return
    can_edit_other = user is None and not is_tensorflow(other.package)
    variables = cache(partial(_variables, installation))  # the same for each family, and costly

    def unmerging(library: Library, family: str) -> Side:
        own = library.linkage.names(library.linkage.rows(UNIQUE))
        names = variables(library).union(name for name in own if family_of(name) == family)
        return Side(library, Remedy.UNMERGE, names=names)

    for family, merged in pairs.families().items():
        difference, proof = merged.difference(Difference.VALUE)
        if not difference and merged.are_state.any():
            difference, proof = _owners(merged).difference(Difference.VALUE)
        if not difference:
            continue
        yield Collision(
            "merged-state",
            Severity.WARNING if _may_be_meant(installation, merged) else Severity.ERROR,
            unmerging(harmed, family),
            unmerging(other, family) if can_edit_other else Side(other, None, user),
            f"The second to be imported can crash or go wrong: {harmed} and {other} are different"
            f" builds, and share {some(merged.names)}.",
            (proof, "the loader keeps one STB_GNU_UNIQUE symbol of each name, even for RTLD_LOCAL"),
            _AT_SOURCE,
            40 + 10 * difference + 10 * bool(merged.are_state.any()),
            frozenset(merged.names),
            component=component_of(family),
        )


def _may_be_meant(installation: Installation, merged: Pairs) -> bool:
    """Return whether one package uses the other, and only constants tell their state apart."""
    pair = merged.ours.package, merged.theirs.package
    if not merged.are_state.any() or any(map(is_tensorflow, pair)):
        return False
    if merged.differ_in_state or _owners(merged).difference(Difference.VALUE)[0]:
        return False
    return uses(installation, *pair) or uses(installation, *pair[::-1])


def shares_state(installation: Installation, library: Library, but: Container[Package]) -> bool:
    """Return whether some package, other than these, has the same build of one of its variables."""
    rows = library.linkage.rows(UNIQUE | LOOKED_UP)
    for other in (x for x in installation.loaded_by if x.package.info and x.package not in but):
        pairs = Pairs.between(library, other, rows, any_version=True)
        families = pairs.families().values()
        if any(each.are_state.any() and not each.differ_in_state for each in families):
            return True
    return False


def _variables(installation: Installation, library: Library) -> Names:
    """Return all that must be unshared together, whatever their namespaces.

    A table that was left with a shared "initialised" flag would never be filled. So its siblings
    with any of the same variables go too. What they share with a library that they use stays.
    """
    siblings = {x: _unique_names(installation, x) for x in installation.of.get(library.package, ())}
    found = siblings.pop(library, NO_NAMES)
    while joined := [x for x, names in siblings.items() if not names.isdisjoint(found)]:
        found = found.union(*map(siblings.pop, joined))
    return found


def _unique_names(installation: Installation, library: Library) -> Names:
    rows = library.linkage.rows(UNIQUE)
    bases = [x for x in installation.scope(library) if x.package is not library.package]
    if len(rows) and uses_tensorflow(installation, library):
        packages = filter(is_tensorflow, installation.packages)
        bases += (x for p in packages if p is not library.package for x in installation.of[p])
    names = library.linkage.names(unresolved(library, bases, rows))
    return frozenset(name for name in names if family_of(name) is not None)


def _owners(merged: Pairs) -> Pairs:
    """Return the functions that the variables belong to, which give them their first value."""
    library = merged.ours
    functions = (
        f for name in merged.where(merged.are_state).names for f in enclosing_functions(name)
    )
    rows = set(filter(None, map(library.linkage.exported_row, functions)))
    return Pairs.between(library, merged.theirs, np.array(sorted(rows), np.intp), any_version=True)
