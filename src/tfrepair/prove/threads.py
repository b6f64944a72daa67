"""Which thread-local variables a reference is used for.

One call can find the library's whole block, or one variable that serves as an anchor. Constants in
the code then pick the variables, and no relocation is left to say which.
"""

from collections.abc import Container, Iterable

from tfrepair.formats.image import THREAD_LOCAL, Holds
from tfrepair.isa.flow import Act, Handling
from tfrepair.prove.addresses import NEAR, Addresses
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
        by_call = pointer.holds is not Holds.THREAD_OFFSET
        follow = function.handlings_after_call if by_call else function.handlings
        offsets = {_reach(h) for h in follow(reference.site) if not h.value.stepped or _is_first(h)}
        found = {graph.node(edge.address + offset) for offset in offsets if offset >= 0}
        return home | {node for node in found if node.names}
    # x86_64's descriptor of the whole block looks like that of the first variable in it.
    descriptor = pointer.holds is Holds.THREAD_DESCRIPTOR and edge.address == THREAD_LOCAL
    if not edge.is_thread_base and not descriptor:
        return home
    variables: set[Node] = set()
    indexed: list[tuple[int, int]] = []
    for handling in function.handlings_after_call(reference.site):
        first = handling.value.first
        if first is None and not handling.is_access:
            continue  # the base itself, on its way
        address = THREAD_LOCAL + (handling.displacement if first is None else first)
        # A descriptor gives a distance, and adding the thread's own address to it is no index.
        if handling.stride > descriptor or (handling.value.indexed and not descriptor):
            indexed.append((address, handling.stride))
        elif handling.is_access:
            variables.add(
                graph.node(THREAD_LOCAL + _reach(handling) if _is_first(handling) else address)
            )
        else:
            variables |= addresses.when_kept(user, address)
    certain = set(variables)
    for address, stride in indexed:
        found = addresses.when_indexed(user, address, stride)
        variables |= found - {graph.node(address)} if _is_bias(graph, address, certain) else found
    return {node for node in variables if node.start >= THREAD_LOCAL} or home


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
                    f"{reason}, and TensorFlow's has none",
                    "compile without -ftls-model=initial-exec",
                )
    return places


def _is_bias(graph: Graph, address: int, certain: set[Node]) -> bool:
    """Whether this is `array - 1` for an array that the function uses, and not its neighbour.

    Compilers reach a variable of default visibility by its own slot, and not from the block's base.
    """
    home = graph.node(address)
    if not home.shared or not graph.image.is_default_visibility(home.shared) or home in certain:
        return False
    return address > home.start and any(0 < node.start - address <= NEAR for node in certain)


def _reach(handling: Handling) -> int:
    return handling.value.offset + handling.displacement


def _is_first(handling: Handling) -> bool:
    return handling.value.offset == (handling.value.first or 0) and handling.act is not Act.COMPARE
