"""A shared constant's own bytes serve only while no pointer to them meets one to TensorFlow's."""

from collections.abc import Callable

from tfrepair.isa.flow import Act, Handling
from tfrepair.prove.addresses import Addresses
from tfrepair.prove.graph import Edge, Graph, Node
from tfrepair.prove.redirection import Redirection
from tfrepair.prove.refusals import Refusals
from tfrepair.symbols.abi import is_laid_out


def check_constants(
    graph: Graph, addresses: Addresses, redirection: Redirection, refusals: Refusals
) -> None:
    """Refuse each address that stayed in the library and could meet one that did not."""

    def is_theirs(user: Node, edge: Edge, constant: Node, how: Callable[[Handling], bool]) -> bool:
        if edge.node is not constant or (
            user in redirection.live and not redirection.sent_to(edge)
        ):
            return False
        return any(map(how, addresses.pointer_uses(user, edge)))

    def anywhere(constant: Node, how: Callable[[Handling], bool]) -> bool:
        def refers(user: Node, edge: Edge, _: range) -> bool:
            return is_theirs(user, edge, constant, how)

        span = range(constant.start, constant.end)
        return bool(addresses.variables.users.find(span, bool, lambda _: False, refers))

    def is_split(user: Node, edge: Edge, constant: Node, uses: list[Handling]) -> bool:
        exact = {edge.address + use.value.offset for use in uses if not use.is_indexed}
        if constant.end in exact and graph.has_size(constant):  # an end is there to be compared
            return anywhere(constant, bool)
        if constant.start in exact and anywhere(constant, compares):
            return True
        edges = ((part, other) for part in graph.parts(user) for other in graph.edges(part))
        return any(map(_is_sure, uses)) and any(is_theirs(*e, constant, _is_sure) for e in edges)

    for user, edge, meanings in redirection.undecided:
        if uses := addresses.pointer_uses(user, edge):
            shared = (node for node in meanings if node.shared and not is_laid_out(node.shared))
            if split := [node for node in shared if is_split(user, edge, node, uses)]:
                refusal = addresses.doubt(user, edge, meanings, split)
                refusals.add(refusal.reason, *refusal.changes)


def _is_sure(use: Handling) -> bool:
    return use.sure


def compares(use: Handling) -> bool:
    """Whether it tests for this very address, as against the steps of a loop that starts there."""
    return use.act is Act.COMPARE and not (use.is_indexed or use.value.used or use.value.offset)
