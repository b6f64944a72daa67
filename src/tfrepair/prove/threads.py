"""Which thread-local variables a reference is used for.

One call can find the library's whole block, or one variable that serves as an anchor. Constants in
the code then pick the variables, and no relocation is left to say which.
"""

from collections.abc import Container, Iterable

from tfrepair.formats.image import THREAD_LOCAL, Holds
from tfrepair.isa.flow import handlings, handlings_after_call
from tfrepair.isa.indexes import Bounds
from tfrepair.prove.addresses import Addresses
from tfrepair.prove.graph import Edge, Graph, Node
from tfrepair.support.errors import UnsafeRepair


def thread_variables(graph: Graph, addresses: Addresses, user: Node, edge: Edge) -> set[Node]:
    """Return the variables that `user` may reach from a slot that names no symbol."""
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
    # x86_64's descriptor of the whole block looks like that of the first variable in it.
    descriptor = pointer.holds is Holds.THREAD_DESCRIPTOR and edge.address == THREAD_LOCAL
    if not edge.is_thread_base and not descriptor:
        return home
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
        variables |= addresses.given(user, THREAD_LOCAL, handling)
    variables = {node for node in variables if node.start >= THREAD_LOCAL}
    addresses.inferred |= any(node.shared for node in variables)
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
