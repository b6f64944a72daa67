"""What both live code and the replaced files of the core know by its address.

The library had one of it. TensorFlow's code has another, unless it is shared. Nothing here tries to
prevent that, as `ties` does: whatever is left with two addresses that can be told apart is refused.

Every op uses protobuf, abseil and the C++ runtime across such a boundary, so they allow for it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cache

from tfrepair.isa.flow import Act, Handling
from tfrepair.model.references import Use
from tfrepair.prove.addresses import Addresses
from tfrepair.prove.constants import compares
from tfrepair.prove.graph import Edge, Graph, Node
from tfrepair.prove.naming import Naming, is_runtime
from tfrepair.prove.reach import private_edges
from tfrepair.prove.redirection import Redirection
from tfrepair.prove.refusals import Refusals
from tfrepair.prove.threads import is_nameless_slot, thread_variables
from tfrepair.symbols.abi import is_laid_out
from tfrepair.symbols.names import is_from_header

Uses = list[tuple[Node, Edge]]
Object = Node | int  # an address, for what has no name


class Boundary:
    def __init__(self, graph: Graph, naming: Naming, addresses: Addresses, replaced: Uses) -> None:
        """`replaced` holds the edges of the code that goes, and of all that it brings."""
        self._graph, self._image, self._naming = graph, graph.image, naming
        self._addresses = addresses
        self._brought = {user for user, _ in replaced}
        self._theirs = self._by_object(replaced)

    def check(self, entries: Iterable[int], redirection: Redirection, refusals: Refusals) -> None:
        """Refuse what the replaced code, and what runs from these addresses, could tell apart."""
        if not self._theirs:
            return
        graph, stripped, brought = self._graph, self._image.stripped, self._brought
        # Others may call an export too, but each has its own of what a header defines.
        live = {node.start: node for node in redirection.live if node not in brought}
        exports = (
            live[at] for n, at in self._image.exports() if at in live and not is_from_header(n)
        )
        starts = list(map(graph.node, entries))
        nodes = list(redirection.running((*starts, *exports), brought))
        called = cache(lambda: set(redirection.running(starts, brought)))
        way_out, host = stripped.way_out if stripped else "", self._naming.host.name
        staying = (n for n in nodes if n.code and not self._naming.duplicates.isdisjoint(n.names))
        of_files = list(private_edges(graph, *staying))
        in_files = {user for user, _ in of_files}
        uses = ((user, edge) for user in nodes for edge in graph.edges(user))
        for key, ours in self._by_object(uses, self._theirs).items():
            # That two files get one address for equal literals is nothing to rely on.
            if isinstance(key, int) and not (stripped or self._image.is_code(key)):
                ours = [(user, edge) for user, edge in ours if user in in_files]
            elif isinstance(key, Node) and self._is_of_a_dependency(key):
                ours = [(user, edge) for user, edge in ours if user in called()]
            if ours and self._is_told_apart(key, ours, self._theirs[key]):
                what = key if isinstance(key, Node) else f"the address {key:#x}"
                reason = f"{ours[0][0]} and the copy both use {what}, and {host}'s code has its own"
                refusals.add(reason, way_out)
        for function in self._keeping_ends(of_files):
            reason = f"{function} keeps an address that may be of a static of the copy"
            refusals.add(reason, way_out)

    def _is_of_a_dependency(self, node: Node) -> bool:
        """Whether it belongs to some library that the copy calls, such as zlib.

        That library stays whole, so it is no use of it that its functions are exported.
        """
        is_direct = any(user.shared for user, _ in self._theirs[node])
        is_cores = any(is_from_header(n) or self._naming.is_library_code(n) for n in node.names)
        return not is_direct and not is_cores

    def _by_object(
        self, uses: Iterable[tuple[Node, Edge]], among: Collection[Object] | None = None
    ) -> dict[Object, Uses]:
        """Leave out what is shared, and what the source cannot take the address of."""
        found, branch = defaultdict(list), Use.BRANCH
        for user, edge in (use for use in uses if use[1].use is not branch):
            nodes: Iterable[Node | None] = (edge.node,)
            if is_nameless_slot(edge):
                nodes = thread_variables(self._graph, self._addresses, user, edge, plainly=True)
            for node in nodes:
                if node and not node.shared:
                    key = node if node.names else edge.address
                    if among is None or key in among:
                        if not is_laid_out(node.name) and not is_laid_out(user.name):
                            found[key].append((user, edge))
        return found

    def _is_told_apart(self, key: Object, ours: Uses, theirs: Uses) -> bool:
        node, image = key if isinstance(key, Node) else self._graph.node(key), self._image
        allows_for_it = any(is_runtime(n) or self._naming.is_of_a_library(n) for n in node.names)
        if not node.code and image.is_state(node.start):
            # A static, with a name or without, is `Ownership.is_private_state`.
            return not node.internal and not allows_for_it
        here = self._handlings(ours)
        if not here or not (there := self._handlings(theirs)):
            return False
        if any(compares(use) for _, use in here + there):
            return True
        if node.names:
            return not allows_for_it or self._is_tag(node)
        if node.code or image.stripped:  # it may have had a name
            return all(any(use.act is Act.KEEP for _, use in side) for side in (here, there))
        # A compiler puts a literal in the place of a constant pointer to it.
        is_kept = any(use.act is Act.KEEP for _, use in there)
        return is_kept and any(self._addresses.returns(user, use) for user, use in here)

    def _handlings(self, uses: Uses) -> list[tuple[Node, Handling]]:
        pointer_uses = self._addresses.pointer_uses
        return [(user, use) for user, edge in uses for use in pointer_uses(user, edge)]

    def _is_tag(self, node: Node) -> bool:
        """Whether it holds nothing, and so exists for its address. The runtime's pick overloads."""
        is_plain = not node.code and self._addresses.variables.is_plain(node)
        content = self._image.read(node.start, node.end - node.start)
        return is_plain and not any(content) and not is_runtime(node.name)

    def _keeping_ends(self, uses: Uses) -> Iterator[Node]:
        """The users that keep what may be the end of one of the copy's statics."""
        is_static = self._addresses.variables.is_static
        named = (key for key in self._theirs if isinstance(key, Node) and not key.code)
        ends = {node.end for node in named if is_static(node)}
        at_end = [(u, e) for u, e in uses if e.address in ends and e.node and not e.node.names]
        kept = (Act.KEEP, Act.COMPARE)
        return (user for user, use in self._handlings(at_end) if use.act in kept)
