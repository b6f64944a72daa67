"""What is left of a copy after the repair, and can be removed.

The repair needs only that live code no longer enters the copy. Removal needs more: whatever any
export, any pointer of unknown use or any reference that was not redirected leads to must stay.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from tfrepair.formats.descriptors import find_descriptors
from tfrepair.formats.image import THREAD_LOCAL, Holds
from tfrepair.formats.removal import Removal
from tfrepair.formats.spans import Spans, column
from tfrepair.model import Names
from tfrepair.model.references import Use
from tfrepair.prove.addresses import WORD, Addresses
from tfrepair.prove.graph import Edge, Graph, Node
from tfrepair.prove.redirection import SHORTEST_JUMP, Redirection

# The bytes of every `nop` and trap that compilers and linkers put between functions.
_PADDING = bytes.fromhex("00 03 0f 1f 20 2e 40 44 66 80 84 90 cc d4 d5")
_WIDEST_ALIGNMENT = 64
_WIDEST_BIAS = 8 * 128  # a table of pointers, indexed as `table[c - 'z']`
_DESCRIPTOR = "descriptor_table_protodef_"
_READ_BY_UNWINDER = ("_ZTI", "__gxx_personality", "__gcc_personality", "__objc_personality")


class Leftovers:
    def __init__(
        self, graph: Graph, addresses: Addresses, redirection: Redirection, imported: Names
    ) -> None:
        """`imported` holds the definitions that become imports."""
        self._graph, self._image = graph, graph.image
        self._addresses, self._redirection, self._imported = addresses, redirection, imported
        self.kept: dict[Node, None] = {}

    def removal(self, holders: Iterable[Node]) -> Removal:
        """Return what can go. `holders` is the nameless data that has pointers in it."""
        graph, image = self._graph, self._image
        exported = (graph.node(at) for name, at in image.exports() if name not in self._imported)
        self._keep([*self._redirection.live, *exported, *holders])
        starts = (at for at in dict.fromkeys(image.definitions.addresses) if at < THREAD_LOCAL)
        unused = [node for node in map(graph.node, starts) if node not in self.kept]
        self._keep(self._indexed_tables(unused))
        unused = [node for node in unused if node not in self.kept]

        staying = Spans((node.start, node.end) for node in self.kept) | self._forwarding_jumps()
        functions = Spans((node.start, node.end) for node in unused if node.code) & image.code
        code = (functions | self._padding(functions)) - staying
        data = Spans(self._extent(node) for node in unused if not node.code) - staying
        return Removal(code, data - image.slots, self._unused_slots(code))

    def _keep(self, roots: Iterable[Node]) -> None:
        pending = [root for root in dict.fromkeys(roots) if root not in self.kept]
        self.kept.update(dict.fromkeys(pending))
        for user in pending:
            for edge in self._graph.edges(user):
                if not edge.node or (edge.node.code and edge.node in self.kept):
                    continue
                vtable = None if edge.node.code else self._addresses.vtable_ending_at(edge.address)
                for node in (edge.node, vtable):
                    if node and node not in self.kept and not self._is_redirected(edge):
                        self.kept[node] = None
                        pending.append(node)

    def _is_redirected(self, edge: Edge) -> bool:
        done = self._redirection
        if edge.name:
            return edge.name in self._imported
        if edge.pointer:
            return edge.pointer.place in done.data or edge.pointer.place in done.offsets
        return edge.reference in done.code

    def _may_be_indexed(self, node: Node) -> bool:
        """Whether live code could reach it from an address outside it, as in `table[i - 1]`.

        The proof rules that out only for shared variables, and shared constants with pointers.
        """
        settled = node.shared and not self._addresses.is_plain(node)
        return not settled and self._addresses.is_array(node)

    def _indexed_tables(self, unused: Iterable[Node]) -> list[Node]:
        """The tables of functions near which live code takes an address and adds an index."""
        graph = self._graph
        arrays = (node for node in unused if not node.code and self._may_be_indexed(node))
        tables = [n for n in arrays if any(e.node and e.node.code for e in graph.edges(n))]
        near = Spans((node.start - _WIDEST_BIAS, node.end + _WIDEST_BIAS) for node in tables)
        bases = Spans(
            (edge.address - _WIDEST_BIAS, edge.address + _WIDEST_BIAS)
            for user in self.kept
            for edge in graph.edges(user)
            if edge.use is Use.ADDRESS and edge.address in near and not self._is_redirected(edge)
            if edge.reference and not edge.pointer
            if any(handling.is_indexed for handling in graph.handlings(user, edge.reference))
        )
        return [node for node in tables if node.start in bases or node.end in bases]

    def _extent(self, node: Node) -> tuple[int, int]:
        """The part of an unused object that is surely its own. A wrong zero would be no trap."""
        if self._graph.has_size(node):
            return node.start, node.start if self._may_be_reached(node) else node.end
        content = self._image.read(node.start, node.end - node.start) * (_DESCRIPTOR in node.name)
        found = find_descriptors(content, [(0, len(content))])[:1]
        return node.start, node.start + sum(len(file) + len(body) for file, body in found)

    def _may_be_reached(self, node: Node) -> bool:
        """A short string may be the end of a live one, or be in a table of distances."""
        is_short = node.end - node.start <= WORD and self._addresses.is_plain(node)
        return is_short or self._may_be_indexed(node)

    def _forwarding_jumps(self) -> Spans:
        """A short jump still goes to the copy's function, which now starts with a long one."""
        short = (r for r in self._redirection.code if r.use is Use.BRANCH and r.size < 4)
        return Spans((reference.target, reference.target + SHORTEST_JUMP) for reference in short)

    def _padding(self, functions: Spans) -> Spans:
        gaps = ((one.stop, other.start) for one, other in pairwise(functions.ranges()))
        return Spans(
            (start, end)
            for start, end in gaps
            if end - start < _WIDEST_ALIGNMENT
            if not self._image.read(start, end - start).strip(_PADDING)
        )

    def _unused_slots(self, removed: Spans) -> Spans:
        """Those that no remaining byte of code could mean, by the sweep and not by the scan."""
        image, machine = self._image, self._graph.machine
        swept = machine.sweep(image, (image.code - removed - image.stubs).ranges())
        edges = [edge for node in self.kept for edge in self._graph.edges(node)]
        seen = column(edge.pointer.place if edge.pointer else edge.address for edge in edges)
        targets = np.concatenate([*(found for _, found in swept), seen, image.pointer_table()[1]])
        called = np.unique(targets[image.stubs.hold(targets)]).tolist()
        through_stubs = column(filter(None, (machine.stub_slot(image, at) for at in called)))
        used = Spans.of(targets, targets + machine.slack + 1) | Spans.of(
            through_stubs, through_stubs + 1
        )
        places = column(self._plain_slots())
        places = places[~used.hold(places, 7)]
        return Spans.of(places, places + 8)

    def _plain_slots(self) -> Iterator[int]:
        for table in self._image.slots.ranges():
            for pointer in self._image.pointers(table.start, table.stop):
                name = pointer.name or self._graph.node(pointer.address or 0).name
                if pointer.holds is Holds.ADDRESS and not pointer.fixed:
                    if not name.startswith(_READ_BY_UNWINDER):
                        yield pointer.place
