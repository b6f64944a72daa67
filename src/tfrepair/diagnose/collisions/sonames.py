"""One soname, two libraries: whichever is loaded first serves the users of both."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import permutations

import numpy as np

from tfrepair.diagnose.collisions.collision import Collision, Side
from tfrepair.diagnose.collisions.evidence import TOLERANT_FAMILY, Pairs, some
from tfrepair.facts.interfaces import BASE_LIBRARY
from tfrepair.facts.tensorflow import library_role
from tfrepair.formats.elf.comparison import Difference
from tfrepair.formats.elf.linkage import EXPORT
from tfrepair.loader.installation import Installation, Library, unresolved
from tfrepair.model import NO_NAMES, Names, Severity
from tfrepair.model.remedy import Remedy

_AT_SOURCE = "give the bundled library a soname of its own, as auditwheel does"


def find_sonames(installation: Installation) -> Iterator[Collision]:
    namesakes: dict[str, list[Library]] = defaultdict(list)
    for library in installation.loaded_by:
        if not library.is_module and not library_role(library.name):
            namesakes[library.name].append(library)
    for found in (found for found in namesakes.values() if len(found) > 1):
        # A wheel cannot hold symbolic links, so it may have one library under several file names.
        found.sort(key=lambda library: bool(installation.dependents.get(library)))
        libraries = {(library.package, library.linkage.size): library for library in found}.values()
        for own, other in permutations(libraries, 2):
            if own.package is not other.package and (own.package.info or other.package.info):
                if collision := _replaced(installation, own, other):
                    yield collision


def _side(installation: Installation, library: Library, but: Library) -> Side | None:
    """Return None for a system library that only the other side's package loads."""
    if library.package.info:
        return Side(library, Remedy.RENAME)
    users = (user for user in installation.loaded_by[library] if user is not but.package)
    return next((Side(library, None, user) for user in users), None)


def _replaced(installation: Installation, own: Library, other: Library) -> Collision | None:
    """Return the harm to the users of `own` when `other` is loaded first."""
    harmed, first = _side(installation, own, other), _side(installation, other, own)
    if not (harmed and first and installation.dependents.get(own)):
        return None
    if not other.linkage.soname and not installation.dependents.get(other):
        return None  # opened by its path, it answers to no name
    is_packaged = bool(own.package.info and other.package.info)
    lacking = _missing(installation, own, other)
    if missing := NO_NAMES.union(*lacking.values()):
        users = (p for x in lacking for p in installation.loaded_by[x] if p is not other.package)
        if not own.package.info and (user := next(users, None)):
            harmed = Side(own, None, user)
        severity, likelihood = Severity.ERROR, 95
        proof = f"that one lacks {some(sorted(missing))}"
    else:
        difference, proof, is_own = _difference(installation, own, other)
        # A library that versions its symbols keeps its interface through changes of its code.
        is_versioned = bool(own.linkage.versions[own.linkage.rows(EXPORT)].any())
        if not difference or (is_versioned and difference < Difference.SIZE):
            return None
        is_sure = difference > Difference.CODE or (is_packaged and is_own)
        severity = Severity.ERROR if is_sure and not is_versioned else Severity.WARNING
        likelihood = 50 + 10 * difference
    symptom = "fails with `undefined symbol`" if missing else "can crash or go wrong"
    message = (
        f"Once {first.package.name} is imported, {harmed.package.name} {symptom}: in place of {own}"
        f" it gets {other}, which has the same soname."
    )
    return Collision(
        *(
            "soname-clash",
            severity,
            harmed,
            first,
            message,
            (proof,),
            _AT_SOURCE,
            likelihood,
            missing,
        ),
        safe_first=True,
    )


def _missing(installation: Installation, own: Library, other: Library) -> dict[Library, Names]:
    """Return what each user of `own` takes from it or its dependencies, and would not find."""
    missing, theirs = {}, installation.scope(other)
    gone = [library for library in installation.scope(own) if library not in theirs]
    replaced = {library.name for library in theirs}
    for user in (user for user in installation.above(own) if user.name not in replaced):
        taken = np.setdiff1d(unresolved(user, []), unresolved(user, gone), assume_unique=True)
        if len(lost := unresolved(user, theirs, taken)):
            if len(lost := unresolved(user, _without(installation, user, own), lost)):
                missing[user] = frozenset(user.linkage.names(lost))
    return missing


def _without(installation: Installation, user: Library, skipped: Library) -> list[Library]:
    """Return what a library loads by other ways than through `skipped`."""
    order, seen = [user], {user, skipped}
    for library in order:
        new = {found for found in installation.links(library).values() if found} - seen
        seen |= new
        order += new
    return order


def _difference(
    installation: Installation, own: Library, other: Library
) -> tuple[Difference, str, bool]:
    """Compare the two, and then each dependency with what stands in for it on the other side.

    Returns the difference, its proof, and whether it is in the library itself.
    """
    theirs = installation.scope(other)
    for library in installation.scope(own):
        if library in theirs or BASE_LIBRARY.match(library.name):
            continue
        for counterpart in [other] if library is own else theirs[1:]:
            if not _may_differ(library, counterpart):
                continue
            pairs = Pairs.between(library, counterpart, library.linkage.rows(EXPORT))
            families = (pairs if library is own else pairs.strong).families()
            for family in (found for name, found in families.items() if name != TOLERANT_FAMILY):
                difference, proof = family.difference()
                if difference:
                    where = f"its dependency {library.file_name} is replaced too, and "
                    return difference, where * (library is not own) + proof, library is own
    return Difference.NONE, "", False


def _may_differ(library: Library, other: Library) -> bool:
    """A build ID outlasts the edits that bundling makes."""
    build = library.contents.elf.build_id
    return not build or build != other.contents.elf.build_id
