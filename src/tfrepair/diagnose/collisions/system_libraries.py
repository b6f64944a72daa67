"""Whoever first loads a system library is ahead of it, in that library's own lookups too.

No RTLD_GLOBAL is needed. The system library then runs on a package's variables or code, while a
later package gets the system's own, so the two meet in whatever they pass to each other.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from tfrepair.diagnose.collisions import captures
from tfrepair.diagnose.collisions.collision import Collision, Side
from tfrepair.diagnose.collisions.evidence import TOLERANT_FAMILY, Pairs, short, some
from tfrepair.diagnose.collisions.meetings import Meeting, Names, as_pairs
from tfrepair.facts.interfaces import BASE_LIBRARY, CXX_RUNTIME, INLINED_BY_COMPILERS
from tfrepair.formats.elf.comparison import Difference
from tfrepair.loader.import_names import import_name, is_first_to_load
from tfrepair.loader.installation import SYSTEM, Library
from tfrepair.loader.loads import Loads
from tfrepair.loader.process import Load
from tfrepair.model import Severity
from tfrepair.model.linkage import EXPORT, IMPORT, LOOKED_UP, STATE, UNIQUE, WEAK, Rows, Table
from tfrepair.model.remedy import Remedy
from tfrepair.packages.installed import Installed
from tfrepair.symbols.names import class_of, is_method
from tfrepair.symbols.runtime import AT_SOURCE

_CONST_MEMBER = "_ZNK"


def find_captured_system(loads: Loads, names: Names) -> Iterator[Collision]:
    """Describe what moves in a system library when a package is the first to load it."""
    system = [
        library
        for library in loads.loaded_by
        if library.package is SYSTEM and library not in loads.start.numbers
        if not BASE_LIBRARY.match(library.name)
    ]
    wanted = Table.of(x.linkage.hashes[x.linkage.rows(LOOKED_UP)] for x in system)
    for package in (package for package in loads.alone if package.is_package):
        # A global library serves the later packages whole.
        lent = loads.alone[package].globals
        victims = _Victims(loads, package)
        for library in (x for x in loads.libraries_of(package) if x.package is package):
            rows = names.contested[library]
            flags = library.linkage.flags[rows]
            rows = rows[(flags & WEAK == 0) | (flags & (STATE | UNIQUE) == STATE)]
            rows = rows[wanted.has(library.linkage.hashes[rows])]
            if len(rows) and library not in lent:
                for user, pairs in _captured(loads, library, rows):
                    yield from victims.collisions(user, pairs, is_runtime=library in names.runtimes)


def _captured(loads: Loads, library: Library, rows: Rows) -> Iterator[tuple[Library, Pairs]]:
    """Yield each system library that takes some of these exports, with what they replace."""
    package, bind = library.package, loads.installation.bind
    offered, done = Table.of([library.linkage.hashes[rows]]), set(loads.start.libraries)
    for root in loads.roots_for(package, library):
        scope = loads.alone[package].search_list(root)
        # What is built on another package comes after that, and after what that one loads.
        if any(x.package.is_package and x.package is not package for x in scope):
            continue
        for user in (x for x in scope if x.package is SYSTEM and x not in done):
            done.add(user)
            own = user.linkage.rows(LOOKED_UP)
            if len(own := own[offered.has(user.linkage.hashes[own])]):
                meeting = Meeting(package, SYSTEM, bind([Load(user)]), bind([Load(root)]))
                found = as_pairs(meeting.moves({user: own}))
                kept = (p for p in found if p.ours in meeting.together.numbers)
                yield from ((user, pairs) for pairs in kept if pairs.theirs is library)


class _Victims:
    """The packages that may be imported after one that has captured a system library."""

    def __init__(self, loads: Loads, package: Installed) -> None:
        self.loads, self.package = loads, package
        # A package is tested with what it requires, and many programs import one of those first.
        self._required = loads.installation.required_by(package)

    def _users(self, system: Library) -> Iterator[Library]:
        loads = self.loads
        focus = {library.package for library in loads.in_focus}
        for other in sorted(loads.loaded_by[system], key=lambda each: each not in focus):
            if other.is_package and other is not self.package and other not in self._required:
                if not loads.are_linked(other, self.package):
                    own = [x for x in loads.libraries_of(other) if x.package is other]
                    top = f"{import_name(other)}/"
                    own.sort(key=lambda x: (x not in loads.in_focus, not x.member.startswith(top)))
                    yield from (x for x in own if system in loads.alone[other].search_list(x))

    def collisions(self, system: Library, pairs: Pairs, *, is_runtime: bool) -> Iterator[Collision]:
        if pairs.ours.name != CXX_RUNTIME:
            yield from self._two_copies(system, pairs)
        elif system is pairs.ours:
            found = self._split_variables(pairs, is_runtime) or self._split_class(pairs)
            yield from filter(None, [found])

    def _split_variables(self, pairs: Pairs, is_runtime: bool) -> Collision | None:
        """libstdc++ uses the package's variable, and a later package uses libstdc++'s own."""
        system, library = pairs.ours, pairs.theirs
        state = pairs.where(pairs.are_state & ~library.linkage.has(pairs.their_rows, UNIQUE))
        for user in self._users(system) if len(state) else ():
            if len(rows := user.linkage.named(state.names, LOOKED_UP)):
                names = user.linkage.names(rows)
                what = f"{system} then uses the {some(names)} of {library}, and {user} its own"
                remedy = Remedy.HIDE_RUNTIME if is_runtime else Remedy.WITHDRAW
                proof = "a variable that both must share would exist twice"
                return self._collision(
                    user, system, Side(library, remedy), what, proof, state.names
                )
        return None

    def _split_class(self, pairs: Pairs) -> Collision | None:
        """A member that a later package calls hands its object to one of another build."""
        system, library, found = pairs.ours, pairs.theirs, []
        for position, name in enumerate((strong := pairs.strong).names):
            callers = _callers_in_class(system, name)
            users = (x for x in self._users(system) if len(x.linkage.named(callers, IMPORT)))
            if callers and (proof := _other_work(strong.where([position]))):
                found += [(user, class_of(name), proof) for user in islice(users, 1)]
        if not found:
            return None
        classes, (user, first, proof) = {scope for _, scope, _ in found}, found[0]
        both = Pairs.between(library, system, library.linkage.rows(EXPORT)).names
        piece = [name for name in both if class_of(name) in classes]
        what = f"{library} exports part of {short(first)}, which replaces that of {system}"
        return self._collision(user, system, Side(library, Remedy.HIDE_PIECE), what, proof, piece)

    def _two_copies(self, system: Library, pairs: Pairs) -> Iterator[Collision]:
        """A system library uses the package's copy of another, and a later package the system's."""
        for family, captured in pairs.strong.families().items():
            users = (x for x in self._users(system) if len(x.linkage.named(captured.names, IMPORT)))
            user = next((x for x in users if pairs.ours in self._scope(x)), None)
            if family == TOLERANT_FAMILY or not user:
                continue
            difference, proof = captured.difference()
            if difference:
                what = (
                    f"{system} then takes {some(captured.names)} from {pairs.theirs}, and {user}"
                    f" from {pairs.ours}"
                )
                names = captures.duplicates(pairs.theirs, pairs.ours)
                side, is_sure = Side(pairs.theirs, Remedy.WITHDRAW), difference > Difference.CODE
                yield self._collision(user, system, side, what, proof, sorted(names), is_sure)

    def _scope(self, library: Library) -> list[Library]:
        return self.loads.alone[library.package].search_list(library)

    def _collision(
        self,
        user: Library,
        system: Library,
        captor: Side,
        what: str,
        proof: str,
        names: list[str],
        is_sure: bool = True,
    ) -> Collision:
        loads, package = self.loads, self.package
        is_plain = (
            self._required.isdisjoint(loads.loaded_by[system])
            and loads.is_plain(package, captor.library)
            and loads.is_plain(user.package, user)
            and is_first_to_load(loads, package, system)
        )
        is_cxx = system.name == CXX_RUNTIME
        return Collision(
            "static-libstdcxx" if is_cxx else "captured-symbols",
            Severity.ERROR if is_plain and is_sure else Severity.WARNING,
            *(Side(user, None), captor),
            f"If {package.name} is imported first, {user.package.name} can crash, hang or go wrong:"
            f" {what}.",
            (proof, f"whoever first loads {system.name} is ahead of it in its own lookups"),
            AT_SOURCE if is_cxx else captures.AT_SOURCE,
            55,
            frozenset(names),
            frozenset(names),
            safe_first=True,
        )


def _other_work(pair: Pairs) -> str | None:
    """Return what shows that two builds of a member may leave an object in different states.

    Their code differs with every compiler, but not the C functions that they call.
    """
    (name,), sides = pair.names, ((pair.ours, pair.rows), (pair.theirs, pair.their_rows))
    if name.startswith(_CONST_MEMBER):
        return None
    ours, theirs = ({c for c in _callees(x, int(row)) if c[0] != "_"} for x, (row,) in sides)
    if differing := (ours ^ theirs) - INLINED_BY_COMPILERS:
        return f"the two differ: only one {short(name)} calls {min(differing)}"
    return None


@lru_cache(maxsize=4)
def _members(system: Library) -> dict[str, list[tuple[int, str]]]:
    """Return the row and name of each function that no header provides, by its class."""
    rows = system.linkage.rows(EXPORT, WEAK | STATE)
    found: dict[str, list[tuple[int, str]]] = {}
    for row, name in zip(rows.tolist(), system.linkage.names(rows), strict=True):
        found.setdefault(class_of(name), []).append((row, name))
    # A namespace is spelled like a class, but has no constructor, destructor or const member.
    return {scope: own for scope, own in found.items() if any(is_method(n) for _, n in own)}


@lru_cache(maxsize=1 << 10)
def _callers_in_class(system: Library, name: str) -> frozenset[str]:
    """Return the other members of a function's class that call it through the loader."""
    members = _members(system).get(class_of(name), ()) if class_of(name) else ()
    return frozenset(other for row, other in members if name in _callees(system, row))


@lru_cache(maxsize=1 << 12)
def _callees(system: Library, row: int) -> set[str]:
    return system.contents.callees(row)
