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
from tfrepair.prove.addresses import Addresses
from tfrepair.prove.graph import Edge, Graph, Node
from tfrepair.prove.redirection import SHORTEST_JUMP, Redirection
from tfrepair.prove.variables import WORD
from tfrepair.support.errors import UnsafeRepair

# The bytes of every `nop` and trap that compilers and linkers put between functions.
_PADDING = bytes.fromhex("00 03 0f 1f 20 2e 40 44 66 80 84 90 cc d4 d5")
_READ_BY_UNWINDER = ("_ZTI", "__gxx_personality", "__gcc_personality", "__objc_personality")


class Leftovers:
    def __init__(
        self, graph: Graph, addresses: Addresses, redirection: Redirection, imported: Names
    ) -> None:
        """`imported` holds the definitions that become imports."""
        self._graph, self._image = graph, graph.image
        self._variables, self._redirection, self._imported = (
            addresses.variables,
            redirection,
            imported,
        )
        self._addresses = addresses
        self._descriptors: dict[Node, int] = {}
        self.kept: dict[Node, None] = {}

    def removal(self, holders: Iterable[Node]) -> Removal:
        """Return what can go. `holders` is the nameless data that has pointers in it."""
        graph, image = self._graph, self._image
        exported = (graph.node(at) for name, at in image.exports() if name not in self._imported)
        self._keep([*self._redirection.live, *exported, *holders])
        starts = (at for at in dict.fromkeys(image.definitions.addresses) if at < THREAD_LOCAL)
        unused = [node for node in map(graph.node, starts) if node not in self.kept]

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
                if not self._is_redirected(edge):
                    new = [n for n in self._meanings(user, edge, edge.node) if n not in self.kept]
                    self.kept.update(dict.fromkeys(new))
                    pending += new

    def _meanings(self, user: Node, edge: Edge, home: Node) -> set[Node]:
        """All that it may mean. A descriptor is reached only by a pointer to its start."""
        try:
            found = self._addresses.meanings(user, edge, home, constants=True)
        except UnsafeRepair:  # in code that nothing is seen to run
            section = self._graph.section(home.start)
            found = {*self._variables.arrays(section), *self._variables.shared_arrays(section)}
        named = (node for node in found if not self._addresses.is_foreign(user, node))
        return {home, *(node for node in named if not self._descriptor(node))}

    def _descriptor(self, node: Node) -> int:
        """The size of the serialized descriptor that it starts with, or 0."""
        if node not in self._descriptors:
            content = self._image.read(node.start, node.end - node.start) if node.names else b""
            found = find_descriptors(content, [(0, len(content))])[:1]
            sizes = (
                len(file) + len(body)
                for file, body in found
                if file.encode() in content[: len(file) + 3]
            )
            self._descriptors[node] = sum(sizes)
        return self._descriptors[node]

    def _is_redirected(self, edge: Edge) -> bool:
        done = self._redirection
        if edge.name:
            return edge.name in self._imported
        if edge.pointer:
            return edge.pointer.place in done.data or edge.pointer.place in done.offsets
        return edge.reference in done.code

    def _extent(self, node: Node) -> tuple[int, int]:
        """The part of an unused object that is surely its own. A wrong zero would be no trap."""
        if not self._graph.has_size(node):
            return node.start, node.start + self._descriptor(node)
        # A short string may be the end of a live one.
        is_short = node.end - node.start <= WORD and self._variables.is_plain(node)
        return node.start, node.start if is_short else node.end

    def _forwarding_jumps(self) -> Spans:
        """A short jump still goes to the copy's function, which now starts with a long one."""
        short = (r for r in self._redirection.code if r.use is Use.BRANCH and r.size < 4)
        return Spans((reference.target, reference.target + SHORTEST_JUMP) for reference in short)

    def _padding(self, functions: Spans) -> Spans:
        gaps = ((one.stop, other.start) for one, other in pairwise(functions.ranges()))
        return Spans(
            (start, end)
            for start, end in gaps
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
