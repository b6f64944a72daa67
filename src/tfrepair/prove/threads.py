"""Which thread-local variables a reference is used for.

One call can find the library's whole block, or one variable that serves as an anchor. Constants in
the code then pick the variables, and no relocation is left to say which.
"""

from collections.abc import Container, Iterable

from tfrepair.formats.image import THREAD_KINDS, THREAD_LOCAL, Holds
from tfrepair.isa.flow import handlings, handlings_after_call
from tfrepair.isa.indexes import Bounds
from tfrepair.prove.addresses import Addresses
from tfrepair.prove.graph import Edge, Graph, Node
from tfrepair.support.errors import UnsafeRepair


def is_nameless_slot(edge: Edge) -> bool:
    """Whether it finds thread-local variables of this library without naming one."""
    return bool(edge.pointer and edge.pointer.holds in THREAD_KINDS and not edge.name)


def picks_by_constant(graph: Graph, edge: Edge) -> bool:
    """Whether it may find the whole block, on x86_64.

    A descriptor of that looks like one of the first variable in it.
    """
    if graph.machine.anchors or not (edge.reference and edge.pointer):
        return False
    descriptor = edge.pointer.holds is Holds.THREAD_DESCRIPTOR and edge.address == THREAD_LOCAL
    return edge.is_thread_base or descriptor


def thread_variables(
    graph: Graph, addresses: Addresses, user: Node, edge: Edge, *, plainly: bool = False
) -> set[Node]:
    """Return the variables that `user` may reach from a slot that names no symbol.

    `plainly` gives those in which its addresses lie, and none that they may end or be an index of.
    """
    reference, pointer = edge.reference, edge.pointer
    home = {edge.node} if edge.node else set()
    if reference is None or pointer is None:
        return home
    function = graph.function(user)
    if graph.machine.anchors:
        if pointer.holds is Holds.THREAD_OFFSET:
            uses = handlings(function, reference.site, first=False)
        else:
            uses = handlings_after_call(function, reference.site)
        # The thread's own address is added to it, which looks like an index.
        found = {graph.node(edge.address + h.reach) for h in uses if h.reach >= 0}
        return home | {node for node in found if node.names}
    if not picks_by_constant(graph, edge):
        return home
    descriptor = not edge.is_thread_base
    variables: set[Node] = set()
    for handling in handlings_after_call(function, reference.site):
        value = handling.value
        if value.first is None and not handling.is_access:
            continue  # the base itself, on its way
        # A descriptor gives a distance, and adding the thread's own address to it is no index.
        if descriptor and handling.stride <= 1:
            handling = handling._replace(
                value=value._replace(indexed=False, span=Bounds(0, 0)), stride=0
            )
        plain = {graph.node(THREAD_LOCAL + handling.reach)}
        variables |= plain if plainly else addresses.given(user, THREAD_LOCAL, handling)
    variables = {node for node in variables if node.start >= THREAD_LOCAL}
    return variables or home


def unused_fixed_slots(
    graph: Graph, live: Iterable[Node], redirected: Container[int]
) -> frozenset[int]:
    """Return the initial-exec slots for shared variables. Raises UnsafeRepair if one is in use.

    glibc cannot fill one once a thread has used the other library's variables
    (`_dl_try_allocate_static_tls` in dl-reloc.c), and importing TensorFlow does that.
    """
    slots = graph.image.fixed_thread_slots()
    places = frozenset(p.place for p in slots if p.name in graph.shared or p.place in redirected)
    for user in live if places else ():
        for edge in graph.edges(user):
            if edge.pointer and edge.pointer.place in places:
                reason = f"{user} expects the thread-local {edge.node} at a fixed offset"
                raise UnsafeRepair(
                    f"{reason}, and the host's has none",
                    "compile without -ftls-model=initial-exec",
                )
    return places
