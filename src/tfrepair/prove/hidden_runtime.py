"""Whether the hidden part of a copy can stay in use while the exported part is shared."""

from collections import defaultdict
from collections.abc import Collection

from tfrepair.prove.graph import Graph, Node
from tfrepair.prove.naming import Naming
from tfrepair.support.errors import UnsafeRepair


def check_apart(graph: Graph, naming: Naming, live: Collection[Node]) -> None:
    """Raise UnsafeRepair unless the code around the hidden part never meets TensorFlow.

    Otherwise an object could be made by one runtime and freed by the other. The code around it is
    whatever leads to it, and whatever that leads to.
    """
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in live:
        for edge in graph.edges(node):
            users[edge.node or node].append(node)
    around = [node for node in live if any(map(naming.is_left, node.names))]
    seen = set(around)
    for node in around:
        around += (new := [user for user in dict.fromkeys(users[node]) if user not in seen])
        seen.update(new)
    for node in around:
        for edge in graph.edges(node):
            if graph.is_shared(edge) or (not edge.node and naming.vocabulary.is_api(edge.label)):
                raise UnsafeRepair(f"{node} works with both copies")
            if edge.node and edge.node not in seen:
                seen.add(edge.node)
                around.append(edge.node)
