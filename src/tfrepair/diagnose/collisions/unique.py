"""STB_GNU_UNIQUE: glibc keeps one of each such variable for the whole process, by name alone.

GCC makes one of each static variable of an inline function or template. Nearly every C++ wheel
shares some with the others, so only a variable that is not the same on both sides counts.
"""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from tfrepair.diagnose.collisions.collision import Collision, Side
from tfrepair.diagnose.collisions.evidence import Pairs, component_of, family_of, some
from tfrepair.diagnose.collisions.meetings import Meeting, Names, as_pairs, meet, unique_pairs
from tfrepair.formats.elf.comparison import Difference
from tfrepair.loader.installation import Library
from tfrepair.loader.loads import Loads
from tfrepair.loader.process import Load
from tfrepair.model import NO_NAMES, Severity
from tfrepair.model.linkage import EXPORT, LOOKED_UP, UNIQUE, Table
from tfrepair.model.remedy import Remedy
from tfrepair.symbols.names import enclosing_functions

_AT_SOURCE = "compile with -fvisibility=hidden or -fno-gnu-unique, or link with a version script"


def find_unique(loads: Loads, names: Names) -> Iterator[Collision]:
    """Describe the variables that a package gets from one that was imported before it.

    The other order merges the same two, so the side that can be edited is taken second.
    """
    for one, other in unique_pairs(loads, names):
        second, first = (other, one) if not one.is_package or one.is_tensorflow else (one, other)
        if loads.are_linked(first, second) or first not in loads.alone or not second.is_package:
            continue
        earlier, alone = loads.alone[first], loads.alone[second]
        offered = Table.of(x.linkage.hashes[x.linkage.rows(UNIQUE)] for x in earlier.libraries)
        users = (x for x in loads.libraries_of(second) if x not in earlier.numbers)
        rows = {user: user.linkage.rows(UNIQUE | LOOKED_UP) for user in users}
        rows = {
            x: names.telling(x, own[offered.has(x.linkage.hashes[own])]) for x, own in rows.items()
        }
        meeting = meet(loads, first, second)
        for pairs in as_pairs(meeting.moves(rows)):
            pairs = pairs.where(pairs.theirs.linkage.has(pairs.their_rows, UNIQUE))
            is_new = pairs.theirs not in alone.numbers and pairs.ours in meeting.together.numbers
            if is_new and (pairs.ours.package.is_package or pairs.theirs.package.is_package):
                yield from _merged(loads, meeting, pairs)


def _merged(loads: Loads, meeting: Meeting, pairs: Pairs) -> Iterator[Collision]:
    variables = cache(partial(_variables, loads))  # the same for each family, and costly
    sides = ((pairs.ours, meeting.second), (pairs.theirs, meeting.first))

    def side(number: int, family: str) -> Side:
        library, user = sides[number]
        if not library.package.is_package or library.package.is_tensorflow:
            return Side(library, None, user)
        own = library.linkage.names(library.linkage.rows(UNIQUE))
        names = variables(library).union(name for name in own if family_of(name) == family)
        return Side(library, Remedy.UNMERGE, names=names)

    for family, merged in pairs.families().items():
        difference, proof = merged.difference(Difference.VALUE)
        if not difference and merged.are_state.any():
            difference, proof = _owners(merged).difference(Difference.VALUE)
        if not difference:
            continue
        is_plain = all(loads.is_plain(user, library) for library, user in sides)
        yield Collision(
            "merged-state",
            Severity.ERROR if is_plain and not _may_be_meant(loads, merged) else Severity.WARNING,
            side(0, family),
            side(1, family),
            f"The second to be imported can crash or go wrong: {pairs.ours} and {pairs.theirs} are"
            f" different builds, and share {some(merged.names)}.",
            (proof, "the loader keeps one STB_GNU_UNIQUE symbol of each name, even for RTLD_LOCAL"),
            _AT_SOURCE,
            40 + 10 * difference + 10 * bool(merged.are_state.any()),
            frozenset(merged.names),
            component=component_of(family),
        )


def _may_be_meant(loads: Loads, merged: Pairs) -> bool:
    """Return whether one package uses the other, and only constants tell their state apart."""
    one, other = merged.ours.package, merged.theirs.package
    if not merged.are_state.any() or one.is_tensorflow or other.is_tensorflow:
        return False
    if merged.differ_in_state or _owners(merged).difference(Difference.VALUE)[0]:
        return False
    return loads.uses(one, other) or loads.uses(other, one)


def _variables(loads: Loads, library: Library) -> frozenset[str]:
    """Return all that must be unshared together, whatever their namespaces.

    A table that was left with a shared "initialised" flag would never be filled. So its siblings
    with any of the same variables go too. What they share with a library that they use stays.
    """
    siblings = {x: _unique_names(loads, x) for x in loads.installation.of[library.package]}
    found = siblings.pop(library, NO_NAMES)
    while joined := [x for x, names in siblings.items() if not names.isdisjoint(found)]:
        found = found.union(*map(siblings.pop, joined))
    return found


def _unique_names(loads: Loads, library: Library) -> frozenset[str]:
    installation, rows = loads.installation, library.linkage.rows(UNIQUE)
    if not len(rows):
        return NO_NAMES
    bases = installation.bind([Load(library)]).libraries
    if loads.uses_tensorflow(library):
        bases += (x for p in installation.packages if p.is_tensorflow for x in installation.of[p])
    for base in (base for base in bases if base.package is not library.package):
        rows = rows[~base.linkage.exports.has(library.linkage.hashes[rows])]
    return frozenset(name for name in library.linkage.names(rows) if family_of(name) is not None)


def _owners(merged: Pairs) -> Pairs:
    """Return the functions that the variables belong to, which give them their first value."""
    library, variables = merged.ours, merged.where(merged.are_state).names
    functions = {function for name in variables for function in enclosing_functions(name)}
    rows = np.sort(library.linkage.named(functions, EXPORT))
    return Pairs.between(library, merged.theirs, rows, any_version=True)
