"""Which objects an address may mean.

A load or a store means the object that it touches. An address that is only computed may lie
anywhere about its object. The linker's record decides that, or else what the code first does with
the value:

- An access at a constant offset is in the object.
- A value that is stored or passed on is a pointer of the source: in the object, or just past it.
- A value that is compared is such a pointer, or else the bound of a loop over an array that the
  function itself has the address of.
- A value to which an index is added may mean any array that the index can reach.
"""

from collections.abc import Callable, Iterable

from tfrepair.formats.image import THREAD_LOCAL, Holds, Record
from tfrepair.isa.flow import Act, Handling, Value, walked_from
from tfrepair.isa.indexes import Bounds
from tfrepair.model.references import Use
from tfrepair.prove.graph import Edge, Graph, Node
from tfrepair.prove.variables import AT_EXIT, Variables
from tfrepair.support.errors import UnsafeRepair
from tfrepair.symbols.abi import is_laid_out, is_precompiled, is_type, takes_object

NO_ANCHORS = "compile with -fno-section-anchors, or for clang -mno-global-merge"
_KEPT, _INDEXED = (
    Handling(0, Act.KEEP, Value(), sure=True),
    Handling(0, Act.LOAD, Value(indexed=True, span=Bounds())),
)


class Addresses:
    def __init__(self, graph: Graph, variables: Variables) -> None:
        self._graph, self._image, self.variables = graph, graph.image, variables
        # Whether a variable is a static of the copy, and the code is not of the copy's files.
        self.is_foreign: Callable[[Node, Node], bool] = lambda user, node: False
        self.inferred = False  # whether the code has decided what no record does
        self._taken: dict[Node, list[int]] = {}  # the addresses of shared things that each uses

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

    def meanings(self, user: Node, edge: Edge, home: Node, *, constants: bool = False) -> set[Node]:
        """Return the objects that an edge may mean, of which `home` holds its address.

        Raises UnsafeRepair if a shared one is among several, unless its own bytes will serve. Which
        of the `constants` without pointers it means matters only if some are to be removed.
        """
        if home.code or not _is_computed(edge):
            return {home}
        # Without sizes, a nameless table behind a vtable or a type's seems to be a part of it.
        if is_laid_out(user.name) and (not home.shared or is_laid_out(home.name)):
            vtable = user.name.startswith("_ZTT") and self.variables.vtable_ending_at(edge.address)
            return {vtable or home}
        record = self.record(edge)
        if record and record.name:
            return {self._graph.node(record.symbol)}
        if not constants and not self._is_at_stake(user, edge.address, home):
            return {home}
        found = self._possible(user, edge)
        if len(found) > 1 and any(node.shared for node in found):
            found = {n for n in found if n is home or not self.is_foreign(user, n)}
        if shared := {node for node in found if node.shared}:
            if record and not any(self._may_be_aliased(user, edge, node) for node in shared):
                return found - shared or self._variables_of(user, home)
            self.inferred = True
            if record and found - shared and not self.variables.is_librarys(user):
                found -= {node for node in shared if not self._is_shown(user, edge, node)}
                shared &= found
        elif home.shared and not record:
            self.inferred = True
        if len(found) > 1 and not all(self._serves(user, edge, node) for node in shared):
            unserved = (node for node in shared if not self._serves(user, edge, node))
            raise self.doubt(user, edge, found, unserved)
        return found

    def _may_be_aliased(self, user: Node, edge: Edge, node: Node) -> bool:
        """A record names no symbol only for what the same object file defines, and only in code."""
        apart = user.unit and node.unit and user.unit != node.unit
        return self._image.aliases_variables and bool(edge.reference) and not apart

    def _is_shown(self, user: Node, edge: Edge, shared: Node) -> bool:
        """Whether its file is the user's, or an anchor leads to it by constants alone."""
        uses = self._handlings(user, edge) if self._graph.anchors else ()
        plain = (h for h in uses if not h.is_indexed and (h.is_access or h.reach))
        touched = (self._graph.node(edge.address + use.reach) for use in plain)
        return _of_one_file(user, shared) or shared in touched

    def _variables_of(self, user: Node, home: Node) -> set[Node]:
        arrays = self.variables.arrays(self._graph.section(home.start))
        return {node for node in arrays if self.variables.may_name(user, node)}

    def _serves(self, user: Node, edge: Edge, shared: Node) -> bool:
        """Whether the library's own bytes do as well as TensorFlow's: a constant that is only read.

        A pointer that is kept may be compared with TensorFlow's, unless it is one of many.
        """
        if self._image.is_state(shared.start):
            return False
        if self.variables.is_plain(shared) or (self._image.types_by_name and is_type(shared.name)):
            return True
        uses = self._handlings(user, edge)
        kept = (h for h in uses if not h.is_access and h.sure)
        reads = any(h.is_access or h.is_indexed for h in uses)
        return reads and all(h.is_indexed and h.act is not Act.MIX for h in kept)

    def surely_means(self, user: Node, edge: Edge, span: range) -> bool:
        """Whether the edge is to the variable in `span`, and can be to no other."""
        if not _is_computed(edge):
            return edge.address in span
        if not self._may_reach(edge, span):
            return False
        uses = self._handlings(user, edge)
        touched = [edge.address + h.reach for h in uses if h.is_access and not h.is_indexed]
        if self._graph.anchors and touched:
            sure = (h for h in uses if h.is_access and not h.is_indexed and not h.value.guessed)
            return any(edge.address + h.reach in span for h in sure)
        if touched and len(touched) == len(uses):
            return all(address in span for address in touched)
        if edge.address != span.start:
            return False
        home, found = self._graph.node(span.start), self._possible(user, edge)
        before = self._graph.node(span.start - 1)
        if before.end == span.start and before.names and not before.shared and user.shared:
            found |= (
                {before}
                if self.variables.may_be_walked(before) and not self._is_this(user, uses)
                else set()
            )
        return home in found and all(n is home or _of_one_file(n, home) for n in found)

    def may_mean(self, user: Node, edge: Edge, span: range) -> bool:
        """Whether the edge leads into `span`, and nothing shows that it means something else."""
        if not _is_computed(edge):
            return edge.address in span
        if not self._may_reach(edge, span):
            return False
        uses = self._handlings(user, edge)
        touched = [edge.address + h.reach for h in uses if h.is_access and not h.is_indexed]
        return any(at in span for at in touched) or (
            len(touched) < len(uses) and edge.address in span
        )

    def _may_reach(self, edge: Edge, span: range) -> bool:
        slack = self._graph.machine.slack if self._graph.anchors else 0
        before = span.start - slack <= edge.address < span.start
        return edge.address in span or (before and self._image.is_state(edge.address))

    def _handlings(self, user: Node, edge: Edge) -> list[Handling]:
        if not edge.reference:
            return [_INDEXED if edge.pointer and edge.pointer.holds is Holds.INDEX_BASE else _KEPT]
        # An anchor serves several objects, so its first use does not tell of the later ones.
        first = not self._graph.anchors or self._is_from_slot(edge)
        return self._graph.handlings(user, edge.reference, first=first) or [_KEPT]

    def pointer_uses(self, user: Node, edge: Edge) -> list[Handling]:
        """All that is done with the address that an edge gives, other than to access memory."""
        if edge.use is not Use.ADDRESS:
            return []
        found = self._graph.handlings(user, edge.reference) if edge.reference else []
        return [use for use in found or self._handlings(user, edge) if not use.is_access]

    def returns(self, user: Node, use: Handling) -> bool:
        """Whether this is the function's result, and no leftover in that register."""
        is_kept = user.code and use.act is Act.KEEP and use.value.fresh
        found = self._graph.function(user).step(use.site) if is_kept else None
        return bool(found and not found[1].continues)

    def _is_from_slot(self, edge: Edge) -> bool:
        home = self._graph.node(edge.address)
        return edge.address == home.start and self.variables.is_by_slot(home)

    def _is_at_stake(self, user: Node, address: int, home: Node) -> bool:
        """Whether it could matter. Among constants without pointers, only a shared one can."""
        graph, image = self._graph, self._image
        section = graph.section(address) or graph.section(address - 1)
        if home.shared or image.is_state(address) or not graph.section(address):
            return True
        if address == home.start and graph.node(address - 1).shared:
            return True
        if user not in self._taken:
            edges = (edge for part in graph.parts(user) for edge in graph.edges(part))
            self._taken[user] = [e.address for e in edges if e.node and e.node.shared]
        if any(map(section.__contains__, self._taken[user])):  # it may be a bound of that
            return True
        return image.has_pointers(section.start, section.stop)

    def _possible(self, user: Node, edge: Edge, *, bounds: bool = True) -> set[Node]:
        found: set[Node] = set()
        uses = self._handlings(user, edge)
        for handling in uses:
            if handling.act is Act.COMPARE and not handling.is_indexed:
                walked, only = self._walked(user, edge, handling) if bounds else (set(), True)
                found |= walked
                if only:
                    continue
            found |= self.given(user, edge.address, handling)
        if not found:
            found = self.given(user, edge.address, _INDEXED)
        return self._within_reach(user, edge, found)

    def given(self, user: Node, base: int, handling: Handling) -> set[Node]:
        """What an address may mean, given one thing that is done with it."""
        graph, address = self._graph, base + handling.value.offset
        if handling.act is Act.MIX and graph.node(base).shared and graph.node(base).start == base:
            return self._pointed_to(user, base)  # as a number, such as a hash's seed
        if handling.is_indexed:
            # Constants may be added before the index or after it, and an anchor needs them first.
            starts = [base] * (not graph.anchors and base != THREAD_LOCAL)
            starts += [base + handling.value.first] if handling.value.first is not None else []
            starts += [base + handling.reach, address][:: 1 if base == THREAD_LOCAL else -1]
            span = handling.value.span.scaled(1, base + handling.reach)
            return self._indexed(user, starts, handling.stride, span, handling.is_access)
        if handling.is_access:
            return {graph.node(base + handling.reach)}
        if self._is_this(user, [handling]):
            return {graph.node(address)}
        # Only an anchor, or the base of the thread-local block, leads from one object to another.
        home = graph.node(base)
        if home.shared and (base, address) == (home.start, home.end):
            if not graph.anchors and base != THREAD_LOCAL:
                return {home, *self._pointed_to(user, address)}
        return self._pointed_to(user, address)

    def _is_this(self, user: Node, uses: list[Handling]) -> bool:
        """Whether it is passed as an object, which no pointer past an end is."""
        for use in uses:
            if use.act is Act.PASS and use.value.fresh:
                callee = self._graph.callees(user).get(use.site, "")
                if (takes_object(callee) and not use.argument) or callee == AT_EXIT:
                    return True
        return False

    def _pointed_to(self, user: Node, address: int) -> set[Node]:
        """What a valid pointer with this value may point into, or just past."""
        graph, variables = self._graph, self.variables
        home, before = graph.node(address), graph.node(address - 1)
        if variables.is_padding(home):
            return {before if before.end == address and before.names else home}
        if before.end != address:
            return {home, *self._counted_from_one(user, home)}
        ended = self._is_range(user, before) if before.shared else variables.may_end(user, before)
        return {home, before} if ended else {home}

    def _counted_from_one(self, user: Node, home: Node) -> list[Node]:
        """The array behind a shared variable: old code passes `array - 1`, though C forbids it."""
        graph, variables = self._graph, self.variables
        if not home.shared or is_laid_out(home.name) or variables.is_librarys(user):
            return []
        following = graph.node(home.end)
        if variables.is_padding(following):
            following = graph.node(following.end)
        is_own = following.names and not following.shared and variables.may_name(user, following)
        return [following] if is_own and variables.may_be_array(following) else []

    def _is_range(self, user: Node, shared: Node) -> bool:
        """Whether `user` may want the end of a shared object, by what it does with its start.

        The wheel may take the end alone of what is known to be an array, or holds plain constants.
        """
        graph, variables = self._graph, self.variables
        if is_laid_out(shared.name):
            return variables.vtable_ending_at(shared.end) is not None
        if not variables.may_be_array(shared) or (user.code and variables.is_by_slot(shared)):
            return False
        if graph.has_size(shared) and not variables.is_librarys(user):
            if variables.is_plain(shared) or variables.is_known_array(shared):
                return True
        edges = [e for part in graph.parts(user) for e in graph.edges(part) if _is_computed(e)]
        starts, ends = (
            [h for e in edges if wanted(e) for h in self._handlings(user, e)]
            for wanted in (lambda e: e.node is shared, lambda e: e.address == shared.end)
        )
        calls = {h.site for h in ends if h.act is Act.PASS and h.value.fresh}
        kept = any(h.act is Act.KEEP for h in ends)
        passed = any(h.site in calls and h.value.fresh for h in starts)
        together = passed or (kept and any(h.act is Act.KEEP for h in starts))
        return together and not variables.is_one_object(shared)

    def _indexed(
        self, user: Node, starts: list[int], stride: int, span: Bounds, touches: bool
    ) -> set[Node]:
        """What an index may reach, if with one of these addresses it gives one in `span`."""
        graph, variables = self._graph, self.variables

        def fits(node: Node) -> bool:
            within = span.lowest < node.end + (not touches) and node.start <= span.highest
            return within and node.end - node.start > stride

        homes = [(address, graph.node(address)) for address in starts]
        arrays = [(at, home) for at, home in homes if fits(home) and self._may_hold(user, home, at)]
        for address, home in arrays:
            # The bytes of a shared constant serve for any meaning, so that needs no deciding.
            if address == home.start and home.names:
                state = self._image.is_state(address)
                if not home.shared or (state and variables.is_known_array(home)):
                    return {home}
        section = next(filter(None, map(graph.section, (*starts, starts[0] - 1))), range(0))
        others = filter(fits, (*variables.arrays(section), *variables.shared_arrays(section)))
        if variables.is_from_header(user):
            others = filter(lambda node: not variables.is_static(node), others)
        found = {home for _, home in arrays}.union(n for n in others if variables.may_name(user, n))
        return found or {homes[0][1]}

    def _may_hold(self, user: Node, home: Node, address: int) -> bool:
        """Whether an array that `user` can name may lie at this address of `home`."""
        if self._may_be_nameless(home, address):
            return not self.variables.is_padding(home)
        return self.variables.may_be_array(home) and self.variables.may_name(user, home)

    def _may_be_nameless(self, home: Node, address: int) -> bool:
        """Without sizes, a constant that has no name seems to be a part of the one before it."""
        constant = not self._image.is_state(address)
        return constant and address != home.start and not self._graph.has_size(home)

    def _walked(self, user: Node, edge: Edge, bound: Handling) -> tuple[set[Node], bool]:
        """The arrays whose elements it is compared with, and whether it meets nothing else.

        A compiler makes up the bound of a loop only for an array whose address it has at hand.
        """
        graph, variables = self._graph, self.variables
        edges = {
            other.reference.site: (part, other)
            for part in graph.parts(user)
            for other in graph.edges(part)
            if other.reference and other.node and _is_computed(other) and not other.node.code
        }
        state = self._image.is_state
        section = graph.section(edge.address)

        def may_be_walked(other: Edge) -> bool:
            near = not section or other.address in section or state(other.address)
            return near and not self._is_from_slot(other) and other.address != edge.address

        stepped = any(h.value.offset for h in self._handlings(user, edge))
        if not bound.other or not (stepped or any(may_be_walked(e) for _, e in edges.values())):
            return set(), False
        sites, only = walked_from(graph.function(user), bound.site, bound.other, edges)
        found = (self._possible(*edges[site], bounds=False) for site in sites)
        arrays = {node for nodes in found for node in nodes if variables.may_be_array(node)}
        return arrays, only and bool(arrays)

    def _within_reach(self, user: Node, edge: Edge, found: set[Node]) -> set[Node]:
        """Code finds another file's visible variable in a slot, or at best its start directly."""
        image, variables = self._image, self.variables

        def is_unreachable(node: Node, name: str) -> bool:
            # Under -fno-semantic-interposition the file that defines it addresses it directly.
            inside = node is edge.node and (variables.is_librarys(user) or _of_one_file(user, node))
            direct = node.start == edge.address or inside
            return image.is_looked_up(name) or (variables.is_by_slot(node) and not direct)

        unreachable = {
            n for n in found if edge.reference and n.shared and is_unreachable(n, n.shared)
        }
        unreachable.update(
            node
            for node in found
            if not variables.may_name(user, node)
            and not (node is edge.node and self._may_be_nameless(node, edge.address))
        )
        if user.code and is_precompiled(user.name):
            return found - unreachable
        if found - unreachable or any(h.is_access for h in self._handlings(user, edge)):
            return found - unreachable or found
        # It is kept or compared, and cannot be of what it lies in. So it is of some array.
        if any(node.shared for node in found):
            return self.given(user, edge.address, _INDEXED) - unreachable
        return found

    def doubt(
        self, user: Node, edge: Edge, found: Iterable[Node], at_stake: Iterable[Node]
    ) -> UnsafeRepair:
        """The refusal for an address of several meanings, of which those `at_stake` are shared."""
        address = edge.address
        nearest = sorted(found, key=lambda node: (abs(node.start - address), node.start))
        shared = next(filter(set(at_stake).__contains__, nearest))
        others = (node for node in nearest if node is not shared)
        if not (other := min(others, key=lambda node: bool(node.shared), default=None)):
            return UnsafeRepair(
                f"{user} takes an address that may mean {shared} or what follows it"
            )
        first, second = sorted((shared, other), key=lambda node: node.start)
        taker = str(user)
        if edge.pointer and not edge.reference and not self._graph.has_size(user):
            taker = f"the pointer at {edge.pointer.place:#x}"
        if first.end == second.start == address:
            reason = f"{taker} takes an address that is both {second} and the end of {first}"
        else:
            reason = f"{taker} takes an address that may mean {first} or {second}"
        ways = [] if self.record(edge) else [self._image.record_advice]
        if self._graph.anchors:
            ways.append(NO_ANCHORS)
        if self.record(edge) and not (user.unit and shared.unit):
            ways.append(self._image.unit_advice)
        return UnsafeRepair(reason, *filter(None, ways))


def _is_computed(edge: Edge) -> bool:
    """Whether the bytes hold only an address: no symbol's name, and no slot for one symbol."""
    return edge.use is Use.ADDRESS and not edge.name and not (edge.pointer and edge.reference)


def _of_one_file(one: Node, other: Node) -> bool:
    return bool(one.unit) and one.unit == other.unit
