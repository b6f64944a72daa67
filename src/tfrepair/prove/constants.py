"""A shared constant's own bytes serve only while no pointer to them meets one to TensorFlow's."""

from collections.abc import Callable
from functools import cache

from tfrepair.isa.flow import Act, Handling
from tfrepair.prove.addresses import Addresses
from tfrepair.prove.graph import Edge, Graph, Node
from tfrepair.prove.naming import Naming
from tfrepair.prove.redirection import Redirection
from tfrepair.prove.refusals import Refusals
from tfrepair.symbols.abi import is_laid_out

How = Callable[[Node, Handling], bool]


def check_constants(
    graph: Graph, naming: Naming, addresses: Addresses, redirection: Redirection, refusals: Refusals
) -> None:
    """Refuse each address that stayed in the library and could meet one that did not."""

    def is_theirs(user: Node, edge: Edge, constant: Node, how: How) -> bool:
        if edge.node is not constant or (
            user in redirection.live and not redirection.sent_to(edge)
        ):
            return False
        return any(how(user, use) for use in addresses.pointer_uses(user, edge))

    @cache
    def anywhere(constant: Node, how: How) -> bool:
        def refers(user: Node, edge: Edge, _: range) -> bool:
            return is_theirs(user, edge, constant, how)

        span = range(constant.start, constant.end)
        return bool(addresses.variables.users.find(span, bool, lambda _: False, refers))

    def lets_go(user: Node, use: Handling) -> bool:
        if use.act is Act.PASS:
            return use.value.fresh
        return use.act is Act.KEEP and (use.sure or addresses.returns(user, use))

    def picks(user: Node, use: Handling) -> bool:
        """Whether it hands out an element."""
        return use.act is Act.KEEP and use.is_indexed and lets_go(user, use)

    def is_split(user: Node, edge: Edge, constant: Node, uses: list[Handling]) -> bool:
        exact = {edge.address + use.value.offset for use in uses if not use.is_indexed}
        if constant.end in exact and graph.has_size(constant):  # an end is there to be compared
            return anywhere(constant, _at_all)
        if constant.start in exact and anywhere(constant, _compares):
            return True
        is_tested = any(use.act is Act.COMPARE and not use.value.used for use in uses)
        if is_tested or any(lets_go(user, use) for use in uses):
            # protobuf and abseil start their empty objects at a constant, and never ask for it.
            is_asked = any(map(compares, uses)) or not naming.is_of_a_library(constant.name)
            if anywhere(constant, lets_go if is_asked and edge.node is constant else picks):
                return True
        edges = ((part, other) for part in graph.parts(user) for other in graph.edges(part))
        is_sure = any(use.sure for use in uses)
        return is_sure and any(is_theirs(*e, constant, _is_sure) for e in edges)

    for user, edge, meanings in redirection.undecided:
        if uses := addresses.pointer_uses(user, edge):
            shared = (node for node in meanings if node.shared and not is_laid_out(node.shared))
            if split := [node for node in shared if is_split(user, edge, node, uses)]:
                refusal = addresses.doubt(user, edge, meanings, split)
                refusals.add(refusal.reason, *refusal.changes)


def _at_all(_: Node, use: Handling) -> bool:
    return True


def _is_sure(_: Node, use: Handling) -> bool:
    return use.sure


def _compares(_: Node, use: Handling) -> bool:
    return compares(use)


def compares(use: Handling) -> bool:
    """Whether it tests for this very address, as against the steps of a loop that starts there."""
    return use.act is Act.COMPARE and not (use.is_indexed or use.value.used or use.value.offset)
