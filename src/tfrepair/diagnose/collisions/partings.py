"""What an edited library would stop sharing with other packages, though all would still load."""

from collections.abc import Container, Iterator, Sequence

import numpy as np

from tfrepair.diagnose.collisions.evidence import Pairs, family_of, some
from tfrepair.diagnose.collisions.kinship import Kinship
from tfrepair.diagnose.collisions.runtimes import holds_runtime
from tfrepair.facts.interfaces import BASE_LIBRARY, CXX_RUNTIME
from tfrepair.formats.elf.linkage import EXPORT, IMPORT, LOOKED_UP, UNIQUE, WEAK, Rows
from tfrepair.loader.global_scope import is_tensorflow
from tfrepair.loader.installation import Installation, Library, unresolved
from tfrepair.symbols.runtime import EMPTY_STRING


def partings(
    before: Installation,
    library: Library,
    later: Library | None,
    others: Sequence[Library],
    kin: Kinship,
    was_global: Container[Library],
) -> Iterator[str]:
    """Yield each loss, if `library` becomes `later` or is removed.

    `others` are the libraries and programs of all other packages.
    """
    withdrawn, detached = _lost(library, later, EXPORT), _lost(library, later, LOOKED_UP)
    scopes = [scope for scope in map(before.scope, [library, *others]) if library in scope]
    if holds_runtime(library.linkage) and not (later and holds_runtime(later.linkage)):
        users = [x for x in others if x.package in kin.related and x.linkage.imports(EMPTY_STRING)]
        for other in dict.fromkeys([*(each for scope in scopes for each in scope), *users]):
            if other.package is not library.package and _takes_runtime(other, library):
                yield f"{other} shares its libstdc++, and would get the system's instead"
    if library in was_global and len(withdrawn):
        yield from (harm for other in others for harm in _halves(before, other, library, withdrawn))
    for other in dict.fromkeys(
        x for s in scopes for x in s[s.index(library) :] if not x.package.info
    ):
        taken = Pairs.between(other, library, other.linkage.rows(IMPORT))
        for pairs in taken.where(np.isin(taken.their_rows, withdrawn)).strong.families().values():
            yield f"{other} takes {some(pairs.names)} from it"
    is_renamed = later and later.name != library.name
    for other in (x for x in others if x.package not in kin.related and kin.bases(x.package)):
        merged = _shared(library, other, withdrawn, detached, set(), is_linked=False)
        if names := [name for name in merged if kin.is_from_base(other.package, name)]:
            yield f"{other} shares {some(names)} with it, as both are built on one package"
    for other in (each for each in others if each.package in kin.related):
        if is_renamed and other.name == library.name and _is_one_build(library, other):
            yield f"{other} is the same library, and the loader gives both packages one of them"
        # For each way in which the two can be loaded, whether the other is searched first.
        orders = {s.index(other) < s.index(library) for s in scopes if other in s}
        is_linked = bool(orders)
        if not other.linkage.executable:
            orders.update(each is other for each in (other, library) if each in was_global)
        if False in orders and (names := _borrowed(before, other, library, withdrawn)):
            yield f"{other} takes {some(names)} from it"
        if names := _shared(library, other, withdrawn, detached, orders, is_linked=is_linked):
            yield f"{other} shares {some(names)} with it"


def _is_one_build(library: Library, other: Library) -> bool:
    build = library.contents.elf.build_id
    return (
        build == other.contents.elf.build_id
        if build
        else library.linkage.size == other.linkage.size
    )


def _halves(before: Installation, user: Library, lender: Library, withdrawn: Rows) -> Iterator[str]:
    """Yield what a user of a global library would take from that, and what from its own copy."""
    if user.linkage.executable or lender in before.scope(user):
        return
    rows = np.flatnonzero(user.linkage.flags & (LOOKED_UP | IMPORT))
    for pairs in Pairs.between(user, lender, rows).families().values():
        telling = pairs.where(~pairs.having(WEAK) | pairs.are_state)
        moves = np.isin(telling.their_rows, withdrawn)
        if moves.any() and not moves.all():
            own, lent = (some(telling.where(part).names) for part in (moves, ~moves))
            yield f"{user} would run half of each copy: its own {own}, and this one's {lent}"


def _lost(library: Library, later: Library | None, flag: int) -> Rows:
    """Return the symbols that lose a flag. One that became an import is TensorFlow's for all."""
    rows = library.linkage.rows(flag)
    if not later:
        return rows
    kept = later.linkage.hashes[later.linkage.flags & (flag | IMPORT) != 0]
    return rows[~np.isin(library.linkage.hashes[rows], kept)]


def _borrowed(before: Installation, user: Library, library: Library, rows: Rows) -> list[str]:
    """Return the user's imports, weak ones too, that end in these exports."""
    scope, linkage = before.scope(user), user.linkage
    ahead = scope[: scope.index(library)] if library in scope else scope
    wanted = unresolved(user, ahead, linkage.rows(IMPORT))
    found, theirs = library.linkage.exports.find(linkage.hashes[wanted], linkage.versions[wanted])
    names = linkage.names(wanted[found[np.isin(theirs, rows)]])
    return [name for name in names if library not in scope or family_of(name) is not None]


def _takes_runtime(other: Library, holder: Library) -> bool:
    """Return whether it is a user of C++ that is loaded with the holder, TensorFlow aside."""
    if other.name == CXX_RUNTIME or BASE_LIBRARY.match(other.name) or is_tensorflow(other.package):
        return False
    taken, _ = holder.linkage.exports.find(*other.linkage.references)
    names = other.linkage.names(other.linkage.rows(IMPORT)[taken])
    return any(family_of(name) is None and name.startswith("_") for name in names)


def _shared(
    library: Library,
    other: Library,
    withdrawn: Rows,
    detached: Rows,
    orders: set[bool],
    *,
    is_linked: bool,
) -> list[str]:
    """Return what both define, and would no longer have one of, where that shows.

    It shows in a variable, and in a function by which one replaces that of a library that it links.
    Two packages that merely meet are better apart if the variable is not the same in both.
    """
    pairs = Pairs.between(library, other, np.union1d(withdrawn, detached), any_version=True)
    ours, theirs = library.linkage.flags[pairs.rows], other.linkage.flags[pairs.their_rows]
    takes = np.isin(pairs.rows, detached) & (True in orders)
    gives = np.isin(pairs.rows, withdrawn) & (theirs & LOOKED_UP != 0) & (False in orders)
    merged = ours & theirs & (UNIQUE | LOOKED_UP) == UNIQUE | LOOKED_UP
    replaces = (takes & (theirs & WEAK == 0)) | (gives & (ours & WEAK == 0))
    shows = ((takes | gives | merged) & pairs.are_state) | (replaces & is_linked)
    families = pairs.where(takes | gives | merged).families()
    return [
        name
        for family, found in pairs.where(shows).families().items()
        if is_linked or not families[family].differ_in_state
        for name in found.names
    ]
