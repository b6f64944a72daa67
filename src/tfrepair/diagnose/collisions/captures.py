"""Captured symbols: a library in the global scope answers references meant for another's code."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from tfrepair.diagnose.collisions.collision import Collision, Side
from tfrepair.diagnose.collisions.evidence import (
    TOLERANT_FAMILY,
    Pairs,
    component_of,
    embedded_in,
    family_of,
    short,
)
from tfrepair.diagnose.collisions.meetings import Meeting, Names, as_pairs
from tfrepair.facts.interfaces import BASE_LIBRARY, CXX_RUNTIME
from tfrepair.facts.libraries import BUNDLED_HASH
from tfrepair.formats.elf.comparison import Difference
from tfrepair.loader.drivers import Drivers
from tfrepair.loader.global_loads import GlobalLoad
from tfrepair.loader.installation import PYTHON, SYSTEM, Library
from tfrepair.loader.loads import Loads
from tfrepair.loader.moves import Move
from tfrepair.model import Component, Severity
from tfrepair.model.linkage import EXPORT, IMPORT
from tfrepair.model.remedy import Remedy
from tfrepair.packages.installed import Installed
from tfrepair.support.words import count, listed
from tfrepair.symbols.names import abseil_releases, is_cxx

AT_SOURCE = "export only the entry points: link with -Wl,--exclude-libs,ALL or a version script"


def find_captures(loads: Loads, names: Names, drivers: Drivers) -> Iterator[Collision]:
    """Describe what moves when each global load, or Python's own program, comes first."""
    program = GlobalLoad(PYTHON, [], "a program", lambda: True)
    seen = set()
    for host in (program, *sorted(loads.globals, key=lambda each: not each.runs_on_import)):
        for collision in _Captor(loads, names, drivers, host).collisions():
            key = collision.key, collision.harmed.library, collision.other.library
            if key not in seen or collision.severity is Severity.ERROR:
                yield collision
            seen.add(key)


def is_runtime(library: Library) -> bool:
    return library.name == CXX_RUNTIME or bool(BASE_LIBRARY.match(library.name))


@dataclass
class _Captor:
    loads: Loads
    names: Names
    drivers: Drivers
    host: GlobalLoad

    def __post_init__(self) -> None:
        package, installation = self.host.package, self.loads.installation
        self._first = installation.bind(self.host.loads)
        # Every release of TensorFlow is tested with Python's modules and with what it requires.
        self._tested = {package}
        if package.is_tensorflow:
            self._tested |= {PYTHON, *installation.required_by(package)}
        self._users: dict[Library, list[tuple[Meeting, Library]]] = defaultdict(list)

    def collisions(self) -> Iterator[Collision]:
        for pairs in as_pairs(self._moves()):
            library, captor = pairs.ours, pairs.theirs
            if library.package in self._tested - {PYTHON} or self._belong_together(library, captor):
                continue
            for family, captured in pairs.families().items():
                if collision := self._judge(family, captured):
                    yield collision

    def _moves(self) -> Iterator[Move[Library]]:
        loads, first, is_program = self.loads, self._first, self.host.package is PYTHON
        ahead = first.globals[0 if is_program else len(loads.start.globals) :]
        offered = self.names.offered_by(x for x in ahead if not is_runtime(x))
        sequences = {p: loads.of[p] for p in loads.alone if p not in self._tested}
        sequences |= {} if is_program else {SYSTEM: self.drivers.loads}
        done = set(first.libraries)
        for package, sequence in sequences.items() if len(offered) else ():
            alone = loads.alone.get(package) or self.drivers.process
            users = [
                library
                for library in alone.libraries
                if library not in done and not is_runtime(library)
                if library.package is package or not (library.package.is_package or is_program)
                if self._tested.isdisjoint(loads.loaded_by.get(library, ()))
            ]
            done.update(users)
            rows = {user: self.names.references(user, offered) for user in users}
            if not any(map(len, rows.values())):
                continue
            bind = loads.installation.bind
            if is_program:
                meeting = Meeting(PYTHON, package, bind(sequence, program=False), alone)
            else:
                together = bind([*self.host.loads, *sequence])
                meeting = Meeting(self.host.package, package, alone, together)
            for move in meeting.moves(rows):
                # Where a whole library is replaced, its soname is the cause.
                if move.old in meeting.together.numbers and move.new in ahead:
                    assert move.old
                    self._users[move.old].append((meeting, move.user))
                    yield move

    def _belong_together(self, library: Library, captor: Library) -> bool:
        if is_runtime(library) or is_runtime(captor) or library in self._first.numbers:
            return True
        pair = library.package, captor.package
        return captor.package.is_package and (pair[0] is pair[1] or self.loads.are_linked(*pair))

    def _is_split(self, captured: Pairs) -> bool:
        """Return whether its users would call one C interface partly in each copy."""
        library, staying = captured.ours, set[str]()
        for meeting, user in self._users[library]:
            rows = user.linkage.rows(IMPORT)
            for provider, own, _ in meeting.together.by_provider(user, rows):
                staying.update(user.linkage.names(own) if provider is library else ())
        prefixes = [
            {name.partition("_")[0] for name in names if not is_cxx(name)}
            for names in (captured.names, staying)
        ]
        return not prefixes[0].isdisjoint(prefixes[1])

    def _severity(self, family: str, captured: Pairs) -> Severity | None:
        """Grade a capture between builds that differ.

        What TensorFlow embeds besides its known components are libraries with public interfaces. A
        caller that gets all of one from TensorFlow mostly works, unless it exists to offer it.
        """
        library = captured.ours
        if family == TOLERANT_FAMILY:
            return Severity.WARNING if self._is_split(captured) else None
        if component_of(family) is Component.OTHER and self.host.package.is_tensorflow:
            if not (library.is_module or self._is_split(captured)):
                return Severity.WARNING
        names = {BUNDLED_HASH.sub("", x.name) for x in (library, captured.theirs)}
        if len(names) == 1 and library not in self.loads.roots.get(library.package, ()):
            # Two builds of one soname promise one interface.
            if not (self._is_split(captured) or captured.difference(Difference.VALUE)[0]):
                return Severity.WARNING
        return Severity.ERROR

    def _harmed(self, library: Library) -> tuple[Side | None, bool]:
        """Return the side that is harmed, and whether it plainly loads the library."""
        package: Installed | None = self._users[library][0][0].second
        if library.package.is_package:
            return Side(library, Remedy.ISOLATE), self.loads.is_plain(library.package, library)
        if package is SYSTEM:
            package = self.drivers.user_of(library, but=self.host.package)
            return Side(library, None, package) if package else None, False
        assert package
        return Side(library, None, package), self.loads.is_plain(package, library)

    def _judge(self, family: str, captured: Pairs) -> Collision | None:
        """Inline code differs with every compiler, so for that only another value is evidence."""
        host, captor, strong = self.host, captured.theirs, captured.strong
        if not (severity := self._severity(family, captured)):
            return None
        difference, proof = captured.difference(Difference.SIZE)
        if not difference:
            difference, proof = (
                strong.difference() if len(strong) else captured.difference(Difference.VALUE)
            )
        has_state = bool(strong.are_state.any())
        # Names that hold their release come from one source, so only sharing its state can harm.
        is_one_source = difference is Difference.CODE and bool(abseil_releases(captured.names))
        if not difference or (is_one_source and not captured.are_state.any()):
            return None
        side, is_plain = self._harmed(captured.ours)
        if not side:
            return None
        # Other flags give other code, and a plugin may mean to use its host's state.
        may_be_meant = (
            difference is Difference.CODE
            and has_state
            and not host.package.is_tensorflow
            and self.loads.uses(side.package, host.package)
        )
        if may_be_meant or not (is_plain and host.is_plain):
            severity = Severity.WARNING
        if severity is Severity.WARNING and side.package is PYTHON:
            return None  # few programs use the module that leads there
        component = component_of(family)
        embedded = embedded_in(captured.names, component)
        is_program = host.package is PYTHON
        when = "In any process" if is_program else f"Once {host.package.name} is imported"
        name = f"the {listed(map(str, embedded))} in " if embedded else ""
        example = short(
            min(strong.names or captured.names, key=lambda n: (not is_cxx(n), len(n), n))
        )
        meant = f"{count(len(captured), 'reference')} meant for {name}{side.library}"
        evidence = [proof, "a program's symbols are global" if is_program else host.cause]
        if side.library not in self.loads.loaded_by:
            evidence.append(f"it is part of a graphics driver, which {side.package} can open")
        is_own = captor.package.is_package and not captor.package.is_tensorflow
        return Collision(
            "exposed-copy" if host.package.is_tensorflow else "captured-symbols",
            severity,
            side,
            Side(captor, Remedy.WITHDRAW) if is_own else Side(captor, None, host.package),
            f"{when}, {side.package.name} can crash or go wrong: {meant},"
            f" such as {example}, {'goes' if len(captured) == 1 else 'go'} to {captor}.",
            tuple(evidence),
            AT_SOURCE,
            40 + 20 * has_state + 10 * (difference is Difference.SIZE) + min(len(strong) // 20, 20),
            frozenset(captured.names),
            duplicates(side.library, captor),
            component,
            safe_first=not is_program,
            embedded=embedded,
            host=host.package,
        )


def duplicates(library: Library, captor: Library) -> frozenset[str]:
    """Return all that both define, so that no half of a body of code is left to the other."""
    names = Pairs.between(library, captor, library.linkage.rows(EXPORT), any_version=True).names
    families = {name: family_of(name) for name in names}
    spaces = {f"N{len(f) - 2}{f[:-2]}" for f in families.values() if f and f.endswith("::")}
    # The standard library's templates go with the types that they were made for.
    return frozenset(
        name
        for name, family in families.items()
        if family is not None or any(space in name for space in spaces)
    )
