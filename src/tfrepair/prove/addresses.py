"""Which object an address means.

A load or a store means the object that it touches. An address that is only computed may instead be
the end of the array before it, or lie before an array that a loop counts into. The linker's record
decides that; else what the code does with the value; else it is a refusal.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from tfrepair.formats.image import THREAD_LOCAL, Holds, Record
from tfrepair.isa.flow import Act, Doubt, Handling, Value
from tfrepair.model.references import Use
from tfrepair.prove.graph import Edge, Graph, Node
from tfrepair.prove.naming import Naming, is_runtime
from tfrepair.prove.users import Users
from tfrepair.support.errors import UnsafeRepair

# Objects of a class, and tables that the ABI lays out: C++ has no pointer to just past them,
# but for the vptr of `vtable_ending_at`.
_NOT_AN_ARRAY = re.compile(
    r"^_Z(?:T|GV)|_default_instance_|descriptor_table_|empty_string|ioinit|^\?\?_[7RC]"
    r"|(?:7_table_|_class_data_)E$"
)
# Tables that the compiler or protoc fills, whose pointers mean what they point at.
_GENERATED_TABLE = re.compile(r"^(?:_ZT|\?\?_[7R]|DW\.ref\.)|(?:7_table_|_class_data_)E$")
_VTABLES, _VPTR_TABLE = ("_ZTV", "_ZTC"), "_ZTT"
WORD = 8
# An address inside one array is taken to mean another only if that starts this near, or within its
# own size: the bias of `array[i - 2]`, or the overshoot of a loop that takes a vector at a time.
NEAR, _OVERSHOOT = 2 * WORD, 64
_KEPT, _INDEXED = Handling(0, Act.KEEP, Value()), Handling(0, Act.LOAD, Value(indexed=True))


class Addresses:
    def __init__(self, graph: Graph, naming: Naming) -> None:
        self._graph, self._image, self._naming = graph, graph.image, naming
        self._in_section: dict[range, tuple[list[Node], list[Node]]] = {}

    @cached_property
    def users(self) -> Users:
        return Users(self._graph)

    def record(self, edge: Edge) -> Record | None:
        """The linker's record of a reference, if there is one that agrees with the bytes."""
        if edge.reference and not edge.pointer:
            place, size = edge.reference.site, edge.reference.size
        elif edge.pointer and not edge.reference:
            place, size = edge.pointer.place, 1
        else:
            return None
        for record in self._image.records(place, place + size):
            # On x86_64 the addend also makes up for the distance to the instruction's end.
            lead = place + size - record.place if edge.reference and record.place != place else 0
            if record.symbol + record.addend + lead == edge.address:
                return record
        return None

    def meanings(self, user: Node, edge: Edge, home: Node) -> set[Node]:
        """Return the objects that an edge may mean, of which `home` holds its address.

        Raises UnsafeRepair if a shared one is among several, unless its own bytes will serve.
        """
        exact = edge.name or home.code or (edge.pointer and edge.reference)
        if exact or edge.use is not Use.ADDRESS:
            return {home}
        if _GENERATED_TABLE.search(user.name):
            vtable = user.name.startswith(_VPTR_TABLE) and self.vtable_ending_at(edge.address)
            return {vtable or home}
        record = self.record(edge)
        if record and record.name:
            return {self._graph.node(record.symbol)}
        if (
            record
            and home.shared
            and edge.address == home.start
            and not self._graph.machine.anchors
        ):
            # The linker records a use of a shared definition by its name.
            if (before := self._graph.node(home.start - 1)).end == home.start and not before.shared:
                return {before}
        if not self._is_at_stake(edge.address, home):
            return {home}
        handlings = self._handlings(user, edge)
        found = self._meanings(user, edge, handlings)
        if record and (local := {node for node in found if not node.shared}):
            return local if self._decided(user, edge, handlings) is None else found
        if len(found) > 1 and any(node.shared and not self.is_plain(node) for node in found):
            if self._is_only_use(user, edge, home):
                return {home}
            raise self._doubt(user, edge.address, found)
        return found

    def vtable_ending_at(self, address: int) -> Node | None:
        """Return the vtable that an object's vptr means if it has this value, just past its end.

        A vptr points behind the type information, at the first function. A class that has virtual
        bases needs a vtable even if it has no function to put there (Itanium C++ ABI, 2.5.2).
        """
        graph = self._graph
        vtable = graph.node(address - 1)
        if vtable.end != address or not vtable.name.startswith(_VTABLES):
            return None
        slots = {e.pointer.place: e.label for e in graph.edges(vtable) if e.pointer}
        types = [place for place, name in slots.items() if name.startswith("_ZTI")]
        last = address - WORD
        return vtable if last in types or not (types or last in slots) else None  # or -fno-rtti

    def _is_only_use(self, user: Node, edge: Edge, home: Node) -> bool:
        """Whether nothing else leads to this static of the same file.

        An optimising compiler drops a static that has no use, so this edge is its use.
        """
        own = home.internal and home.names and home.unit and user.unit in (0, home.unit)
        if not own or edge.address != home.start or self._graph.machine.anchors:
            return False

        def is_other(_: Node, other: Edge, span: range) -> bool:
            return other is not edge and other.address in span

        span = range(home.start, home.end)
        return not self.users.find(span, lambda _: True, lambda _: False, is_other)

    def surely_means(self, user: Node, edge: Edge, span: range) -> bool:
        """Whether the edge is to the variable in `span`, and can be to no other."""
        if edge.use is not Use.ADDRESS or edge.name or (edge.pointer and edge.reference):
            return edge.address in span
        if not self._may_reach(edge, span):
            return False
        handlings = self._handlings(user, edge)
        if (touched := self._decided(user, edge, handlings)) is not None:
            return any(address in span for address in touched)
        before = self._graph.node(span.start - 1)
        borders = before.end == span.start and self.is_array(before)
        return (
            edge.address == span.start and not borders and not any(h.is_indexed for h in handlings)
        )

    def may_mean(self, user: Node, edge: Edge, span: range) -> bool:
        """Whether the edge leads into `span`, and nothing shows that it means something else."""
        if edge.use is not Use.ADDRESS or edge.name or (edge.pointer and edge.reference):
            return edge.address in span
        if not self._may_reach(edge, span):
            return False
        touched = self._decided(user, edge, self._handlings(user, edge))
        return edge.address in span if touched is None else any(at in span for at in touched)

    def _may_reach(self, edge: Edge, span: range) -> bool:
        slack = self._graph.machine.slack if self._graph.machine.anchors else 0
        before = span.start - slack <= edge.address < span.start
        return edge.address in span or (before and self._image.is_state(edge.address))

    def _handlings(self, user: Node, edge: Edge) -> list[Handling]:
        if edge.pointer and edge.pointer.holds is Holds.INDEX_BASE:
            return [_INDEXED]
        return (edge.reference and self._graph.handlings(user, edge.reference)) or [_KEPT]

    def _is_at_stake(self, address: int, home: Node) -> bool:
        """Whether it could matter: among constants, only beside a shared one."""
        return bool(
            home.shared
            or self._image.is_state(address)
            or self._graph.node(address - 1).shared
            or self._graph.machine.anchors
            or self._has_shared_arrays(self._graph.section(address))
        )

    def _has_shared_arrays(self, section: range) -> bool:
        """Constants without pointers need no redirecting."""
        may_have = section in self._with_pointers or self._image.is_state(section.stop - 1)
        return may_have and bool(self._arrays(section)[1])

    @cached_property
    def _with_pointers(self) -> set[range]:
        return {s for s in self._image.sections if self._image.has_pointers(s.start, s.stop)}

    def _arrays(self, section: range) -> tuple[list[Node], list[Node]]:
        if section not in self._in_section:
            self._in_section[section] = self._find_arrays(section)
        return self._in_section[section]

    def _decided(self, user: Node, edge: Edge, handlings: list[Handling]) -> list[int] | None:
        """The addresses that are read or written at a constant offset, if any are.

        One address serves one object, so the first access tells. An anchor serves several.
        """
        home, anchors = self._graph.node(edge.address), self._graph.machine.anchors
        touched: list[int] = []
        for handling in handlings:
            value = handling.value
            if not handling.is_access or handling.is_indexed or value.doubt is Doubt.GUESS:
                continue
            address = edge.address + value.offset + handling.displacement
            plausible = value.doubt is Doubt.NONE or home.start <= address < home.end
            if (anchors and not value.stepped) or (plausible and not touched):
                touched.append(address)
        return touched or None

    def _meanings(self, user: Node, edge: Edge, handlings: list[Handling]) -> set[Node]:
        graph, anchors = self._graph, self._graph.machine.anchors
        if (touched := self._decided(user, edge, handlings)) is not None:
            return set(map(graph.node, touched)).union(self._also_meant(edge, handlings))
        if all(
            h.act is Act.COMPARE or h.value.doubt is not Doubt.NONE or h.act is Act.PASS
            for h in handlings
        ):
            if partner := self._walked_array(user, edge, handlings):
                return {partner}
        found = set()
        for offset, indexed, stride, compared in {
            (
                h.value.offset if anchors and not h.value.stepped else 0,
                h.is_indexed,
                h.stride,
                h.act is Act.COMPARE,
            )
            for h in handlings
        }:
            address = edge.address + offset
            if indexed:
                found |= self.when_indexed(user, address, stride)
            else:
                found |= self.when_kept(user, address, compared=compared)
        return self._without_unreachable(
            user, edge, found.union(self._counted_back(edge, handlings))
        )

    def _counted_back(self, edge: Edge, handlings: list[Handling]) -> Iterator[Node]:
        """The object that ends at this address, if the code works out a pointer into it."""
        before = self._graph.node(edge.address - 1)
        if before.end == edge.address and self._may_be_array(before):
            values = (h.value for h in handlings if h.value.doubt is not Doubt.GUESS)
            if any(before.start <= edge.address + value.offset < before.end for value in values):
                yield before

    def _also_meant(self, edge: Edge, handlings: list[Handling]) -> Iterator[Node]:
        """The objects whose start is used in another way than by the access that decided.

        An anchor serves several, and the path to an access may be one that is never taken.
        """
        graph = self._graph
        for handling in handlings:
            value = handling.value
            offset = value.offset if graph.machine.anchors and not value.stepped else 0
            node = graph.node(address := edge.address + offset)
            if node.start != address or self._is_padding(node) or handling.act is Act.COMPARE:
                continue
            if handling.is_indexed:
                meant = value.doubt is not Doubt.GUESS and (self.is_array(node) or not node.names)
            elif handling.is_access:
                reach = value.offset - offset + handling.displacement
                meant = value.doubt is not Doubt.GUESS and 0 <= reach < node.end - address
            else:
                used = bool(offset) or (handling.act is Act.KEEP and not value.offset)
                meant = used and not self.is_array(graph.node(address - 1))
            if meant:
                yield node

    def _walked_array(self, user: Node, edge: Edge, handlings: list[Handling]) -> Node | None:
        """The array that a loop walks until it meets this address, if one does."""
        compared = {h.site for h in handlings if h.act is Act.COMPARE and not h.is_indexed}
        for other in self._graph.edges(user) if compared else ():
            node, reference = other.node, other.reference
            if not node or not reference or other.use is not Use.ADDRESS or other is edge:
                continue
            if not node.start - _OVERSHOOT <= edge.address <= node.end + _OVERSHOOT:
                continue
            theirs = self._graph.handlings(user, reference)
            walks = (h for h in theirs if h.act is Act.COMPARE and h.site in compared)
            if any(h.value.stepped for h in walks):
                if touched := self._decided(user, other, theirs):
                    return self._graph.node(touched[0])
        return None

    def when_kept(self, user: Node, address: int, *, compared: bool = False) -> set[Node]:
        """What a valid pointer with this value may point into, or just past."""
        graph = self._graph
        home, before = graph.node(address), graph.node(address - 1)
        found = {home}
        if before.end == address and self._may_end(user, before):
            found.add(before)
        # `array - 1`, where a loop that counts down stops, or from which Fortran's indices count.
        after = graph.node(home.end)
        reach = NEAR if address > home.start else WORD * compared
        if home.end - address <= reach and self.is_array(after) and self._may_name(user, after):
            found.add(after)
        return (found - {home} or found) if self._is_padding(home) else found

    def _may_end(self, user: Node, before: Node) -> bool:
        """Whether `user` may want the end of this object."""
        if not self._may_name(user, before) or self._is_padding(before):
            return False
        if before.names and not self._may_be_array(before):
            return self.vtable_ending_at(before.end) is not None
        is_short = before.end - before.start <= WORD
        if before.names and not is_short and not (user.code and self._is_librarys(before)):
            return True
        if before.names and is_short and self._is_librarys(before):
            return False
        # Short arrays, the copy's and nameless constants are walked from their start, if at all.
        taken = (e for e in self._graph.edges(user) if e.use is Use.ADDRESS and not e.name)
        if any(edge.node is before and not (user.code and edge.pointer) for edge in taken):
            return True
        return not user.code and not before.names and self._image.is_state(before.start)

    def when_indexed(self, user: Node, address: int, stride: int) -> set[Node]:
        """What this address plus an index may reach."""
        home = self._graph.node(address)
        own, shared = self._arrays(self._graph.section(address))
        holds = not self._is_padding(home) and home.end - home.start > max(stride, 1)
        found = {home} if holds else set()
        adjoins = any(0 < array.start - address <= NEAR for array in own)
        if adjoins or (holds and (self.is_array(home) or not home.names)):
            shared = [a for a in shared if 0 < a.start - address <= max(a.end - a.start, NEAR)]
        if not holds or self._is_librarys(home):
            found.update(array for array in own if array.end + _OVERSHOOT >= address)
        found.update(shared)
        fitting = (n for n in found if n is home or (n.start - address) % max(stride, 1) == 0)
        return {node for node in fitting if node is home or self._may_name(user, node)} or {home}

    def _without_unreachable(self, user: Node, edge: Edge, found: set[Node]) -> set[Node]:
        """Code finds another file's visible variable in a slot, or at best its start directly."""
        image = self._image

        def is_unreachable(node: Node, name: str) -> bool:
            # Under -fno-semantic-interposition the file that defines it addresses it directly.
            inside = node is edge.node and self._is_librarys(user)
            direct = node.start == edge.address or inside
            return image.is_looked_up(name) or (image.is_default_visibility(name) and not direct)

        unreachable = {
            n for n in found if edge.reference and n.shared and is_unreachable(n, n.shared)
        }
        return found - unreachable or found

    def _find_arrays(self, section: range) -> tuple[list[Node], list[Node]]:
        """The wheel's possible arrays in a section, and the shared ones that need redirecting."""
        graph, known = self._graph, self._image.definitions
        starts = [known.addresses[row] for row in known.starting(section)]
        starts += [at for at in self._image.boundaries if at in section]
        nodes = dict.fromkeys(map(graph.node, starts))
        nodes |= dict.fromkeys(graph.node(node.end) for node in list(nodes) if node.end in section)
        arrays = [n for n in nodes if self.is_array(n) or not (n.names or self._is_padding(n))]
        own = [node for node in arrays if not self._is_librarys(node)]
        return own, [node for node in arrays if node.shared and not self.is_plain(node)]

    def is_array(self, node: Node) -> bool:
        """Whether it could be one, or end in one: symbols do not say."""
        return node.end - node.start > WORD and self._may_be_array(node)

    def _may_be_array(self, node: Node) -> bool:
        """The same, at any size."""
        named = bool(node.names) and not node.code
        return named and not _NOT_AN_ARRAY.search(node.name) and not is_runtime(node.name)

    def _is_padding(self, node: Node) -> bool:
        """Every variable has a symbol, though not every constant."""
        image = self._image
        state = image.is_state(node.start) or not self._graph.section(node.start)
        return not node.names and ((image.sized and state) or node.start in image.padding)

    def _is_librarys(self, node: Node) -> bool:
        return bool(node.names) and all(map(self._naming.is_library_code, node.names))

    def _may_name(self, user: Node, node: Node) -> bool:
        if node.internal and node.unit and user.unit and node.unit != user.unit:
            return False
        if self._is_librarys(user) and not user.internal:
            return self._is_librarys(node) or not node.names
        return not (node.internal and self._is_librarys(node))

    def is_plain(self, node: Node) -> bool:
        """Whether it is a constant without pointers, whose bytes are the same on both sides."""
        image = self._image
        return not image.is_state(node.start) and not image.has_pointers(node.start, node.end)

    def _doubt(self, user: Node, address: int, found: Iterable[Node]) -> UnsafeRepair:
        nearest = sorted(found, key=lambda node: abs(node.start - address))
        shared = next(node for node in nearest if node.shared)
        other = next(node for node in nearest if node is not shared)
        first, second = sorted((shared, other), key=lambda node: node.start)
        if (
            self._graph.machine.anchors
            and address < THREAD_LOCAL
            and self._is_anchor(user, address, found)
        ):
            reason = f"{user} reaches {first} and {second} from one address (a section anchor)"
            return UnsafeRepair(reason, "compile with -fno-section-anchors")
        if first.end == second.start == address:
            reason = f"{user} takes an address that is both {second} and the end of {first}"
        else:
            reason = f"{user} takes an address that may mean {first} or {second}"
        return UnsafeRepair(reason, self._image.record_advice)

    def _is_anchor(self, user: Node, address: int, found: Iterable[Node]) -> bool:
        edges = (e for e in self._graph.edges(user) if e.address == address and e.reference)
        return any(self._decided(user, edge, self._handlings(user, edge)) for edge in edges)
