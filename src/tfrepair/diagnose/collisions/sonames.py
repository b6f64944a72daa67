"""One soname, two libraries: whichever is loaded first serves the users of both."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from tfrepair.diagnose.collisions.collision import Collision, Side
from tfrepair.diagnose.collisions.evidence import TOLERANT_FAMILY, Pairs, some
from tfrepair.diagnose.collisions.meetings import Meeting, meet, namesake_pairs
from tfrepair.facts.interfaces import BASE_LIBRARY
from tfrepair.facts.tensorflow import library_role
from tfrepair.formats.elf.comparison import Difference
from tfrepair.loader.installation import SYSTEM, Library
from tfrepair.loader.loads import Loads
from tfrepair.loader.moves import replaced_dependencies
from tfrepair.model import NO_NAMES, Names, Severity
from tfrepair.model.linkage import EXPORT, IMPORT, WEAK, Table
from tfrepair.model.remedy import Remedy

_AT_SOURCE = "give the bundled library a soname of its own, as auditwheel does"
_NO_PATH = "take its folder out of LD_LIBRARY_PATH"


class _Harm(NamedTuple):
    severity: Severity
    likelihood: int
    proof: str
    missing: Names = NO_NAMES
    user: Library | None = None  # that lacks them


def find_sonames(loads: Loads) -> Iterator[Collision]:
    """Describe each dependency that gets another file behind some package, or LD_LIBRARY_PATH."""
    meetings = [meet(loads, *pair) for pair in namesake_pairs(loads)]
    if loads.installation.library_path:
        bare = loads.installation.without_library_path()
        meetings += [
            Meeting(SYSTEM, p, bare.bind(loads.of[p]), loads.alone[p]) for p in loads.alone
        ]
    found: dict[tuple[Library, Library], list[Collision]] = defaultdict(list)
    compared: dict[tuple[Library, Library], _Harm | None] = {}
    families = cache(_families)  # two builds of a toolkit have the same dependencies many times
    for meeting in meetings:
        users: dict[tuple[Library, Library], list[Library]] = defaultdict(list)
        for user, own, other in replaced_dependencies(meeting.alone, meeting.together):
            # LD_LIBRARY_PATH is there to replace the system's libraries.
            is_outside = not own.package.is_package
            is_meant = meeting.first is SYSTEM if is_outside else own.package is other.package
            if not (is_meant or library_role(own.name)):
                users[own, other].append(user)
        for (own, other), asking in users.items():
            harm = _missing(meeting, own, other)
            if not harm and (own, other) not in compared:
                compared[own, other] = _difference(meeting, own, other, families)
            if harm := harm or compared[own, other]:
                found[own, other].append(_collision(loads, meeting, own, other, asking, harm))
    for collisions in found.values():
        # One package stands for the users of a file. If its own is harmed, that is the one.
        yield min(collisions, key=lambda c: (-c.likelihood, c.harmed.user is not None))


def _missing(meeting: Meeting, own: Library, other: Library) -> _Harm | None:
    """Return what the users of `own` take from it or its dependencies, and would not find."""
    alone, gone = meeting.alone, meeting.alone.search_list(own)
    theirs = meeting.together.search_list(other)
    lost_files = (x for x in gone if x not in theirs)
    offered, wanted = Table.of(x.linkage.hashes[x.linkage.rows(EXPORT)] for x in lost_files), {}
    for user in (x for x in alone.libraries if x not in gone and own in alone.search_list(x)):
        rows = user.linkage.rows(IMPORT, WEAK)
        wanted[user] = rows[offered.has(user.linkage.hashes[rows])]
    lost = [move for move in meeting.moves(wanted) if move.old in gone and not move.new]
    if not (names := NO_NAMES.union(*(move.names for move in lost))):
        return None
    return _Harm(Severity.ERROR, 95, f"that one lacks {some(sorted(names))}", names, lost[0].user)


def _families(library: Library, other: Library, is_whole: bool) -> dict[str, Pairs]:
    pairs = Pairs.between(library, other, library.linkage.rows(EXPORT))
    return (pairs if is_whole else pairs.strong).families()


def _difference(
    meeting: Meeting,
    own: Library,
    other: Library,
    families: Callable[[Library, Library, bool], dict[str, Pairs]],
) -> _Harm | None:
    """Compare the two, and then each dependency with what stands in for it on the other side."""
    theirs = meeting.together.search_list(other)
    # A library that versions its symbols keeps its interface through changes of its code.
    is_versioned = bool(own.linkage.versions[own.linkage.rows(EXPORT)].any())
    least = Difference.SIZE if is_versioned else Difference.CODE
    for library in meeting.alone.search_list(own):
        if library in theirs or BASE_LIBRARY.match(library.name):
            continue
        # The package goes on using this one itself, and so would hand objects between the two.
        is_split = library is not own and library in meeting.together.numbers
        for counterpart in [other] if library is own else theirs[1:]:
            if not (is_split or _may_differ(library, counterpart)):
                continue
            for name, family in families(library, counterpart, library is own).items():
                is_tolerant = name == TOLERANT_FAMILY
                difference, proof = (
                    (Difference.NONE, "") if is_tolerant else family.difference(least)
                )
                if difference:
                    is_packaged = own.package.is_package and other.package.is_package
                    is_sure = difference > Difference.CODE or (is_packaged and library is own)
                    where = f"its dependency {library.file_name} is replaced too, and "
                    severity = Severity.ERROR if is_sure and not is_versioned else Severity.WARNING
                    return _Harm(
                        severity, 50 + 10 * difference, where * (library is not own) + proof
                    )
                if is_split and len(own.linkage.named(family.names, IMPORT)):
                    proof = (
                        f"that one uses {counterpart}, while the rest of {meeting.second.name} uses"
                        f" {library}, so objects would pass between two copies"
                    )
                    return _Harm(Severity.WARNING, 60, proof)
    return None


def _may_differ(library: Library, other: Library) -> bool:
    """A build ID outlasts the edits that bundling makes."""
    build = library.contents.elf.build_id
    return not build or build != other.contents.elf.build_id


def _collision(
    loads: Loads, meeting: Meeting, own: Library, other: Library, users: list[Library], harm: _Harm
) -> Collision:
    first, second = meeting.first, meeting.second
    can_pin = own.package.is_package and all(user.package is own.package for user in users)
    # Once it is pinned, its own dependencies are asked for too.
    below = meeting.alone.search_list(own)
    taken = (x.name for x in below if meeting.together.names.get(x.name, x) is not x)
    harmed = Side(own, Remedy.PIN, names=frozenset(taken)) if can_pin else Side(own, None, second)
    captor = Side(other, Remedy.UNNAME) if other.package.is_package else Side(other, None, first)
    is_plain = loads.is_plain(second, harm.user or own)
    is_plain &= bool(harm.missing) if first is SYSTEM else loads.is_plain(first, other)
    symptom = "fails with `undefined symbol`" if harm.missing else "can crash or go wrong"
    same = own.file_name == other.file_name or own.package is other.package
    names = [x.path if same and not x.package.is_package else str(x) for x in (own, other)]
    when = "With this LD_LIBRARY_PATH" if first is SYSTEM else f"Once {first.name} is imported"
    collision = Collision(
        *("soname-clash", harm.severity if is_plain else Severity.WARNING, harmed, captor),
        f"{when}, {harmed.package.name} {symptom}: in place of {names[0]} it gets {names[1]},"
        " which has the same soname.",
        *((harm.proof,), _AT_SOURCE, harm.likelihood, harm.missing),
        safe_first=True,
    )
    return (
        replace(collision, at_source=_NO_PATH, safe_first=False) if first is SYSTEM else collision
    )
