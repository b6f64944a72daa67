"""A library with a C++ runtime or an allocator of its own, which another's takes over in part."""

from collections.abc import Iterator
from itertools import islice

from tfrepair.diagnose.collisions.collision import Collision, Side
from tfrepair.diagnose.collisions.evidence import some
from tfrepair.diagnose.collisions.meetings import Meeting, Names, as_pairs
from tfrepair.facts.interfaces import CXX_RUNTIME
from tfrepair.loader.global_loads import GlobalLoad
from tfrepair.loader.installation import Library
from tfrepair.loader.loads import Loads
from tfrepair.loader.process import Load
from tfrepair.model import Severity
from tfrepair.model.linkage import EXPORT, LOOKED_UP, STATE, UNIQUE, WEAK
from tfrepair.model.remedy import Remedy
from tfrepair.packages.installed import Installed
from tfrepair.symbols.runtime import AT_SOURCE, SYMPTOM, runtime_names

_DELETE = "_ZdlPv"
_OPERATORS = ("_Znw", "_Zna", "_Zdl", "_Zda")


def find_runtimes(loads: Loads, names: Names) -> Iterator[Collision]:
    """Describe the variables that an exported libstdc++ gets from another one.

    Those that the other does not export, and any that glibc does not merge, stay its own.
    """
    copies = sorted(names.runtimes, key=lambda library: library.name != CXX_RUNTIME)
    for library in (x for x in copies if x.package.is_package and x.name != CXX_RUNTIME):
        # One package stands for all that load another copy locally.
        firsts = [
            (user, other)
            for other in copies
            for user in loads.loaded_by[other]
            if user is not library.package and not loads.is_built_on(user, library.package)
        ]
        plain = (user for user, other in firsts if loads.is_plain(user, other))
        lenders = {each.package for each in loads.globals}
        others = [
            *islice(plain, 1),
            *(u for n, (u, _) in enumerate(firsts) if u in lenders or not n),
        ]
        chosen = dict.fromkeys(others)
        found = filter(None, (_mixed(loads, first, library, copies) for first in chosen))
        if collision := min(found, key=lambda c: c.severity is not Severity.ERROR, default=None):
            yield collision


def _meeting(
    loads: Loads, first: Installed, before: list[Load[Library]], library: Library
) -> Meeting:
    root = Load(loads.roots_for(library.package, library)[0])
    alone = loads.installation.bind([root], program=False)
    return Meeting(first, library.package, alone, loads.installation.bind([*before, root]))


def _mixed(
    loads: Loads, first: Installed, library: Library, copies: list[Library]
) -> Collision | None:
    if library.package not in loads.loaded_by[library]:
        return None
    meeting = _meeting(loads, first, loads.of.get(first, []), library)
    for pairs in as_pairs(meeting.moves({library: library.linkage.rows(STATE | LOOKED_UP)})):
        other, moved = pairs.theirs, runtime_names(pairs.names)
        if pairs.ours is library and other in copies and moved:
            # Behind a global one nearly all of it moves, and that often works.
            is_merged = bool(library.linkage.has(pairs.rows, UNIQUE).any())
            if not is_merged and CXX_RUNTIME in meeting.alone.names:
                continue  # it was built to run with the shared one
            is_plain = loads.is_plain(library.package, library) and loads.is_plain(first, other)
            return Collision(
                "static-libstdcxx",
                Severity.ERROR if is_merged and is_plain else Severity.WARNING,
                Side(library, Remedy.HIDE_RUNTIME),
                Side(other, None, first),
                f"{SYMPTOM}: {library} exports a libstdc++ of its own, whose state gets mixed with"
                f" that of {other}.",
                (
                    f"{some(sorted(moved))} become one, while the rest of their state stays apart",
                    f"{first} loads that one",
                ),
                *(AT_SOURCE, 55, moved),
            )
    return None


def find_allocators(loads: Loads) -> Iterator[Collision]:
    """Describe a library whose own `new` and `delete` a global libstdc++ takes over.

    Only the calls that go through the loader move. Those that were inlined, and direct calls of the
    allocator, then meet memory from malloc.
    """
    for library in (x for x in loads.loaded_by if loads.globals and x.package.is_package):
        if library.package in loads.loaded_by[library] and _has_own_allocator(library):
            for host in (each for each in loads.globals if each.package is not library.package):
                yield from _replaced_allocator(loads, host, library)


def _has_own_allocator(library: Library) -> bool:
    rows = library.linkage.named([_DELETE], EXPORT)
    if not len(rows) or library.linkage.flags[rows[0]] & (LOOKED_UP | WEAK) != LOOKED_UP:
        return False
    return library.contents.callees(int(rows[0])) != {"free"}


def _replaced_allocator(loads: Loads, host: GlobalLoad, library: Library) -> Iterator[Collision]:
    meeting = _meeting(loads, host.package, host.loads, library)
    # One that is loaded with libstdc++ shares its objects with that, and has to follow it.
    if CXX_RUNTIME in meeting.alone.names:
        return
    for move in meeting.moves({library: library.linkage.named([_DELETE], EXPORT)}):
        if move.old is library and move.new and move.new.name == CXX_RUNTIME:
            exports = library.linkage.names(library.linkage.rows(EXPORT))
            operators = frozenset(name for name in exports if name.startswith(_OPERATORS))
            is_plain = host.is_plain and loads.is_plain(library.package, library)
            yield Collision(
                "captured-symbols",
                Severity.ERROR if is_plain else Severity.WARNING,
                Side(library, Remedy.ISOLATE),
                Side(move.new, None, host.package),
                f"Once {host.package.name} is imported, {library.package.name} can abort with"
                f" `invalid pointer`: calls meant for the operator new and delete of {library} go"
                f" to {move.new}.",
                ("its own operator delete does not just call free, as that one does", host.cause),
                "do not export operator new and delete: leave them out of the version script",
                *(60, operators, operators),
                safe_first=True,
            )
