"""Whose each function and variable is: the copy's, the wheel's, or unknown.

An object file is the copy's if it defines a strong duplicate. A linker map shows that directly. A
symbol table shows only each file's statics, but only code of the same file can use those. Lying
near the copy is no evidence.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from enum import Flag, auto
from functools import cached_property
from itertools import compress

import numpy as np

from tfrepair.formats.image import THREAD_LOCAL
from tfrepair.prove.addresses import Addresses
from tfrepair.prove.graph import Edge, Graph, Node
from tfrepair.prove.naming import Naming, is_runtime
from tfrepair.prove.threads import is_nameless_slot, thread_variables
from tfrepair.prove.variables import Variables
from tfrepair.symbols.names import is_from_header

# gcc names a file's initialiser after its first global definition.
_NAMED_AFTER = ("_GLOBAL__sub_I_", "_GLOBAL__sub_D_")
_IOSTREAM = "_ZStL8__ioinit"


class Owner(Flag):
    UNKNOWN = 0
    COPY = auto()
    WHEEL = auto()
    BOTH = COPY | WHEEL  # one file holds both, as in a unity build


class Ownership:
    def __init__(
        self, graph: Graph, naming: Naming, addresses: Addresses, variables: Variables
    ) -> None:
        self._graph, self._image, self._naming = graph, graph.image, naming
        self._addresses, self._variables = addresses, variables
        self._strong = naming.duplicates - graph.image.maybe_inline
        self._libraries: dict[int, bool] = {}
        self._units: dict[int, Owner] = {0: Owner.UNKNOWN}

    @cached_property
    def _rows(self) -> dict[int, list[int]]:
        rows, units = defaultdict(list), self._image.definitions.units
        for row in np.flatnonzero(units).tolist():
            rows[units.item(row)].append(row)
        return rows

    def roots(self, settled: Callable[[Node], bool]) -> list[Node]:
        """Every named function and variable that is not `settled`, nor shown to be the copy's."""
        graph, known = self._graph, self._image.definitions
        names = known.names.strings()
        own = self._naming.without_library_code(names)
        starts = dict.fromkeys(compress(known.addresses, map(own.__contains__, names)))
        return [n for n in map(graph.node, starts) if not settled(n) and not self._is_copys(n)]

    def _is_copys(self, node: Node) -> bool:
        if node.name == _IOSTREAM:  # one byte in every object file, which leads nowhere
            return False
        if node.internal and node.unit in self._image.whole_units and self._is_library(node.unit):
            return True
        return self.unit_owner(node.unit) is Owner.COPY and not self.is_wheels(node)

    def _is_library(self, unit: int) -> bool:
        """Whether other files can call only library code in it, so that it runs only if called."""
        if unit not in self._libraries:
            known = self._image.definitions
            nodes = (self._graph.node(known.addresses[row]) for row in self._rows.get(unit, ()))
            external = [n for n in nodes if not n.internal and not is_runtime(n.name)]
            self._libraries[unit] = bool(external) and all(
                map(self._variables.is_librarys, external)
            )
        return self._libraries[unit]

    def unit_owner(self, unit: int) -> Owner:
        if unit not in self._units:
            self._units[unit] = self._by_members(unit)
        return self._units[unit]

    def _by_members(self, unit: int) -> Owner:
        known, naming = self._image.definitions, self._naming
        members = [(known.addresses[row], known.names[row]) for row in self._rows.get(unit, ())]
        states = (self._graph.node(at) for at, _ in members if self._image.is_state(at))
        statics = [node for node in states if node.unit == unit]
        # Where the linker dropped the code that used them, TensorFlow's file of this name tells.
        source = self._image.sources.get(unit, "")
        named_copy = any(naming.is_protobufs_static(source, node.name) for node in statics)
        if unit in self._image.whole_units:
            return self._by_externals(unit, members, named_copy)
        named_copy |= any(naming.is_part_of(name, self._strong) for _, name in members)
        spans = (range(node.start, node.end) for node in statics)
        return self.owner_of_statics(spans, Owner.COPY if named_copy else Owner.UNKNOWN)

    def _by_externals(self, unit: int, members: list[tuple[int, str]], named_copy: bool) -> Owner:
        image, naming = self._image, self._naming
        external = [(at, name) for at, name in members if not image.is_internal(at, name)]
        # A body that stays is a sign of the copy only in a file that may be TensorFlow's.
        source = image.sources.get(unit, ".o")
        if naming.all_sources and not (source in naming.all_sources or source.endswith(".o")):
            external = [(at, name) for at, name in external if not naming.is_inline(name)]
        signs = [self._graph.node(at) for at, name in external if self._shows_copy(at, name)]
        own = (n for at, n in external if not (is_from_header(n) or image.may_be_internal(at, n)))
        if not (signs or named_copy):
            return Owner.WHEEL
        if not any(naming.is_wheels(name, surely=True) for name in own):
            return Owner.COPY
        # A duplicate that the linker folded with other code may have come from any file.
        is_sure = named_copy or any(map(self._variables.is_librarys, signs))
        return Owner.BOTH if is_sure else Owner.WHEEL

    def may_be_cores(self, unit: int) -> bool:
        """Whether it may be a file of the core that defines no duplicate, and only registers."""
        image, naming = self._image, self._naming
        if not naming.has_core or image.sources.get(unit) not in naming.all_sources:
            return False
        return not self.defines_own(unit)

    def defines_own(self, unit: int) -> bool:
        """Whether it is shown to define what none of the copy's files can."""
        image = self._image
        rows = self._rows.get(unit, ()) if unit in image.whole_units else ()
        nodes = (self._graph.node(image.definitions.addresses[row]) for row in rows)
        own = (node for node in nodes if not any(map(is_from_header, node.names)))
        return any(self.is_wheels(node, surely=True) for node in own)

    def _shows_copy(self, address: int, name: str) -> bool:
        if name in self._strong:
            return len(self._graph.node(address).names) == 1 or self._graph.node(address).unit > 0
        stray = self._image.is_state(address) and self._naming.is_stray(name)
        return stray and not is_from_header(name)

    def owner_of_statics(self, spans: Iterable[range], known: Owner = Owner.UNKNOWN) -> Owner:
        """Whose code uses these variables, which are local to one object file.

        Linkers merge equal functions and constants across files, but never variables.
        """
        spans = list(spans)

        def used_by(wanted: Callable[[Node], bool]) -> bool:
            refers = self._addresses.surely_means
            return any(self._variables.users.find(s, wanted, _is_local, refers) for s in spans)

        if Owner.COPY in known or used_by(lambda user: not self._strong.isdisjoint(user.names)):
            mixed = used_by(lambda user: self.is_wheels(user, surely=True))
            return Owner.BOTH if mixed else Owner.COPY
        return Owner.WHEEL if used_by(self.is_wheels) else Owner.UNKNOWN

    def is_wheels(self, node: Node, *, surely: bool = False) -> bool:
        """Whether it has an external name that none of the copy's object files can define."""
        if node.internal or any(self._image.may_be_internal(node.start, n) for n in node.names):
            return False
        return all(self._naming.is_wheels(name, surely=surely) for name in node.names)

    def named_owner(self, routine: Node) -> Owner:
        """What the name of a file's initialiser says."""
        for name in routine.names:
            if name.startswith(_NAMED_AFTER) and name[len(_NAMED_AFTER[0]) :] in self._strong:
                return Owner.COPY
        return Owner.UNKNOWN

    def is_foreign(self, user: Node, node: Node) -> bool:
        """Whether `node` is a static of one of the copy's files, and `user` is of none of them."""
        if not node.internal or self.unit_owner(node.unit) is not Owner.COPY:
            return False
        return Owner.COPY not in self.unit_owner(user.unit) and not self._variables.is_librarys(
            user
        )

    def is_private_state(self, node: Node, address: int) -> bool:
        """Whether this is a variable of the copy that TensorFlow's cannot stand in for."""
        naming = self._naming
        if node.shared or node.code or not self._image.is_state(address):
            return False
        strays = [*filter(naming.is_stray, node.names)]
        if any(naming.is_part_of(name, naming.strong) for name in node.names):
            return True
        if strays:
            # The wheel may be alone in instantiating a template. On Windows its users do not tell,
            # since TensorFlow exports only some of the copy's functions.
            if self._image.windows or not all(map(is_from_header, strays)):
                return True
            span, refers = range(node.start, node.end), self._addresses.may_mean
            return bool(self._variables.users.find(span, _is_shared, self._is_helper, refers))
        if any(map(is_runtime, node.names)) or self._image.is_slot(address):
            return False
        if not node.names and self._variables.is_handle(address):
            return False
        if not node.internal and any(map(is_from_header, node.names)):
            return False  # a correct rebuild has one of its own too
        if node.unit in self._image.whole_units and self.unit_owner(node.unit) is Owner.COPY:
            return not self.is_wheels(node) and (bool(node.names) or not self._image.sized)
        span = range(node.start, node.end) if node.names else range(address, address + 1)
        find = self._variables.users.find
        if node.start >= THREAD_LOCAL and node.internal and node in self._copys_thread_locals:
            return True
        if not node.internal and not any(map(naming.is_library_code, node.names)):
            return bool(find(span, self._is_duplicate, _is_local, self._addresses.surely_means))
        return bool(find(span, _is_shared, self._is_helper, self._addresses.may_mean))

    @cached_property
    def _copys_thread_locals(self) -> set[Node]:
        """Those that replaced code reaches from a base, which is no reference to any of them."""
        graph, users, found = self._graph, self._variables.users, set[Node]()

        def enters(_: Node, edge: Edge, span: range) -> bool:
            return edge.address == span.start

        for user in users.of_thread_block():
            edges = [edge for edge in graph.edges(user) if is_nameless_slot(edge)]
            span = range(user.start, user.end)
            is_helper = edges and not user.shared and _is_local(user)
            if user.shared or (is_helper and users.find(span, _is_shared, _is_local, enters)):
                found.update(*(thread_variables(graph, self._addresses, user, e) for e in edges))
        return found

    def serves_others(self, span: range, parts: Container[Node]) -> bool:
        """Whether a variable is used beyond these functions, and not by the copy alone."""

        def is_other(user: Node) -> bool:
            is_own = user in parts or self._variables.is_librarys(user)
            return not is_own and bool(user.code or user.names)

        def refers(user: Node, edge: Edge, _: range) -> bool:
            if not user.code:
                return span.start <= edge.address <= span.stop
            # The second is a search of its own, so it comes last.
            means = self._addresses.surely_means(user, edge, span)
            return means and not (user.internal and self.serves_copy(user))

        with_end = range(span.start, span.stop + 1)
        return not self._variables.is_handle(span.start) and bool(
            self._variables.users.find(with_end, is_other, lambda _: False, refers)
        )

    def serves_copy(self, code: Node) -> bool:
        """Whether this code is part of a shared function, or is used by what is shared."""
        for edge in self._graph.edges(code):
            if (
                edge.node
                and edge.node.shared
                and edge.node.code
                and edge.address != edge.node.start
            ):
                return True

        def enters(_: Node, edge: Edge, span: range) -> bool:
            return edge.address in span

        span = range(code.start, code.end)
        return bool(self._variables.users.find(span, _is_shared, lambda _: True, enters))

    def _is_duplicate(self, node: Node) -> bool:
        return bool(node.names) and self._strong.issuperset(node.names)

    def _is_helper(self, node: Node) -> bool:
        return _is_local(node) or any(map(self._naming.is_library_code, node.names))


def _is_shared(node: Node) -> bool:
    return node.shared is not None


def _is_local(node: Node) -> bool:
    """Nameless data is left out: it may be of several object files."""
    return node.internal and bool(node.code or node.names)
