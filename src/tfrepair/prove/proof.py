"""Working out how to cut a library off from its copy, and showing that nothing is missed.

Everything that the loader or another library can start is followed, through code and data, up to
the names that TensorFlow will provide. Each way into the copy must be one that can be redirected.
"""

import re

from tfrepair.formats.image import MOST_BIAS, THREAD_LOCAL, Image
from tfrepair.isa.x86_64.tls import thread_offsets
from tfrepair.model import NO_NAMES, Component, Names
from tfrepair.model.references import Reference, Use
from tfrepair.model.relinking import Redirect, Relinking
from tfrepair.prove.graph import Edge, Graph, Node
from tfrepair.prove.ownership import WITH_SYMBOLS, Ownership
from tfrepair.support.errors import UnsafeRepair
from tfrepair.symbols.components import classify

RELINK_AT_SOURCE = (
    "link libtensorflow_framework instead of the copy, or leave the copy's symbols exported"
    " (no -Bsymbolic, hidden visibility, --exclude-libs or version script)"
)
_NOT_AN_ARRAY = re.compile(
    r"^_Z(?:T|GV)|_default_instance_|descriptor_table_|empty_string|ioinit|^\?\?_[7RC]"
)
_SHORTEST_JUMP = 5

Live = dict[Node, Node | None]


def prove(image: Image, shared: Names, strong: Names, roots: Names, *, complete: bool) -> Relinking:
    """Plan the redirection of `shared`, or raise UnsafeRepair.

    `complete` demands that no live code is left with state of the copy. Without it the symbols
    are all exported, and the result is what the loader does with them in global mode.
    """
    if complete and image.stripped:
        raise UnsafeRepair(
            "it has no symbol table, so the references that the linker bound cannot be found",
            WITH_SYMBOLS,
        )
    if complete and image.optimised_whole:
        raise UnsafeRepair(
            "link-time optimisation has merged the copy into the wheel's own code",
            "build without -flto, or link libtensorflow_framework instead of the copy",
        )
    graph = Graph(image, shared)
    ownership = Ownership(graph, strong, complete)
    routines = [graph.node(address) for address in image.routines.values()]
    suspects = [node for node in routines if node.shared or ownership.is_suspect(node)]
    live: Live = {}
    if not image.stripped:
        starts = [address for _, address in sorted(image.definitions.addresses_of(roots).items())]
        graph.reach(map(graph.node, (*starts, *image.entry_points)), live)
        graph.reach((node for node in routines if node not in suspects), live)
    retired: dict[int, str] = {}
    while suspects:
        # Keeping one makes more code live, which can change the verdict on another.
        kept = [n for n in suspects if not n.shared and not ownership.must_retire(n, live)]
        retired = {node.start: str(node) for node in suspects if node not in kept}
        suspects = [node for node in suspects if node not in kept] if kept else []
        if not image.stripped:
            graph.reach(kept, live)
    retired = {place: retired[at] for place, at in image.routines.items() if at in retired}
    if image.stripped:
        return Relinking({}, {}, {}, retired, None)
    return _Redirector(graph, ownership, complete).run(live, retired)


def _is_array(node: Node) -> bool:
    """Whether it could be one: symbols do not say."""
    return bool(node.names) and node.end - node.start > 8 and not _NOT_AN_ARRAY.search(node.name)


class _Redirector:
    def __init__(self, graph: Graph, ownership: Ownership, complete: bool) -> None:
        self.graph, self.image, self.ownership = graph, graph.image, ownership
        self.complete = complete
        self.code: dict[Reference, Redirect] = {}
        self.data: dict[int, Redirect] = {}
        self.thread_bases: dict[Reference, Redirect] = {}
        self.needed: set[str] = set()

    def run(self, live: Live, retired: dict[int, str]) -> Relinking:
        for node, user in live.items():
            if self.complete:
                self._check(node, user)
            for edge in self.graph.edges(node):
                self._follow(node, edge)
        # Exception tables reach type information through pointers that no code names.
        for _, address in self.image.definitions.containing("DW.ref._ZTI"):
            holder = self.graph.node(address)
            for edge in self.graph.edges(holder):
                self._follow(holder, edge)
        sites = [reference.site for reference in self.code]
        if len(sites) != len(set(sites)):
            raise UnsafeRepair("one instruction reaches two objects of the copy", RELINK_AT_SOURCE)
        return Relinking(self.code, self.data, self.thread_bases, retired, frozenset(self.needed))

    def _check(self, node: Node, user: Node | None) -> None:
        if node.undecoded is not None:
            reason = f"{node} holds bytes at {node.undecoded:#x} that are no known instruction"
            raise UnsafeRepair(reason, RELINK_AT_SOURCE)
        if user and node.names and (self.ownership.is_copy_variable(node) or self._is_stray(node)):
            reason = f"{user} uses {node}, state of the copy that TensorFlow does not export"
            raise UnsafeRepair(reason, RELINK_AT_SOURCE)

    def _is_stray(self, node: Node) -> bool:
        """A variable at protobuf's namespace scope that TensorFlow's protobuf does not have."""
        return (
            node.name.startswith("_ZN6google8protobuf")
            and self.image.is_state(node.start)
            and classify(node.name, NO_NAMES) is Component.PROTOBUF
            and self._shares_protobuf
        )

    @property
    def _shares_protobuf(self) -> bool:
        return any(name.startswith("_ZN6google8protobuf") for name in self.ownership.strong)

    def _follow(self, user: Node, edge: Edge) -> None:
        reference, pointer, node = edge.reference, edge.pointer, edge.node
        if reference and pointer and pointer.module and not (node or edge.name):
            self._follow_thread_base(user, reference)
            return
        if reference and reference.derived and reference.base is not None:
            origin = self.graph.node(reference.base)
            if node and origin is not node and (node.shared or origin.shared) and self.complete:
                reason = f"{user} reaches {node} by an offset from {origin} (a section anchor)"
                raise UnsafeRepair(
                    reason, "compile with -fno-section-anchors, or " + RELINK_AT_SOURCE
                )
            return
        if reference and node and not pointer and self.complete:
            self._check_bias(user, node, reference)
        if not self.graph.is_shared(edge):
            return
        self.needed.add(edge.label)
        if edge.name or node is None or node.shared is None:
            return
        redirect = Redirect(node.shared, edge.address - node.start)
        if node.code and redirect.addend:
            raise UnsafeRepair(f"{user} enters {node} past its start", RELINK_AT_SOURCE)
        if pointer:
            self.data[pointer.place] = redirect
        elif reference:
            self._check_instruction(user, node, reference)
            self.code[reference] = redirect

    def _check_bias(self, user: Node, node: Node, reference: Reference) -> None:
        """For `array[i - 1]` a compiler may compute an address just before the array."""
        near_end = node.start < reference.target and node.end - reference.target <= MOST_BIAS
        if reference.use is not Use.ADDRESS or not near_end or not self.image.is_state(node.start):
            return
        after = self.graph.node(node.end)
        if (
            _is_array(after)
            and (node.shared or after.shared)
            and not _NOT_AN_ARRAY.search(node.name)
        ):
            reason = f"{user} takes an address that may mean {node} or {after}"
            raise UnsafeRepair(reason, RELINK_AT_SOURCE)

    def _check_instruction(self, user: Node, node: Node, reference: Reference) -> None:
        short = reference.use is Use.BRANCH and reference.size < _SHORTEST_JUMP
        if short and self.image.arch == "x86_64" and node.end - node.start < _SHORTEST_JUMP:
            reason = f"{user} reaches {node} by a short jump, and neither has room for a long one"
            raise UnsafeRepair(reason, RELINK_AT_SOURCE)
        if reference.use is not Use.ADDRESS or node.code:
            return
        # The address just past an array is also the address of whatever follows it.
        for edge in self.graph.edges(user):
            other = edge.node
            if not other or edge.use is not Use.ADDRESS or edge.pointer or not other.names:
                continue
            for before, after, address in (
                (other, node, reference.target),
                (node, other, edge.address),
            ):
                if _is_array(before) and before.end == after.start == address:
                    reason = f"{user} takes an address that is both {after} and the end of {before}"
                    raise UnsafeRepair(reason, RELINK_AT_SOURCE)

    def _follow_thread_base(self, user: Node, reference: Reference) -> None:
        """One call finds the library's thread-local block, and offsets in the code do the rest."""
        offsets = thread_offsets(self.image, user.start, user.end, reference)
        exact = {self.graph.node(THREAD_LOCAL + at) for at, indexed in offsets if not indexed}
        nodes = set(exact)
        for offset, _ in offsets:
            # In `array[i - 1]` the constant lies just before the array.
            node = self.graph.node(THREAD_LOCAL + offset)
            biased = node.start != THREAD_LOCAL + offset and self.graph.node(node.end) in exact
            nodes.update([] if biased else [node])
        variables = sorted((n for n in nodes if n.names), key=lambda n: (not n.shared, n.start))
        for variable in variables:
            if self.complete and not variable.shared:
                self._check(variable, user)
        if not variables or not variables[0].shared:
            return
        if len(variables) > 1:
            reason = (
                f"{user} reaches the thread-local {variables[0]} and {variables[1]} from one base"
            )
            raise UnsafeRepair(reason, RELINK_AT_SOURCE)
        # A base that lies that offset before TensorFlow's variable leaves the code as it is.
        name = variables[0].shared
        self.needed.add(name)
        self.thread_bases[reference] = Redirect(name, THREAD_LOCAL - variables[0].start)
