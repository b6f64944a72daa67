"""What some code refers to, directly or through other definitions."""

from collections.abc import Callable, Iterable, Iterator

from tfrepair.prove.graph import Edge, Graph, Node


def reach(
    graph: Graph, starts: Iterable[Node], through: Callable[[Edge, Node], bool]
) -> Iterator[tuple[Node, Edge]]:
    """Yield each edge of these, and of what they lead to `through` others, with its user."""
    pending = list(dict.fromkeys(starts))
    seen = set(pending)
    for user in pending:
        for edge in graph.edges(user):
            yield user, edge
            if edge.node and edge.node not in seen and through(edge, edge.node):
                seen.add(edge.node)
                pending.append(edge.node)


def reached_by_code(graph: Graph, starts: Iterable[int]) -> Iterator[Node]:
    """Yield what the definitions at these addresses refer to, directly or through functions."""
    edges = reach(graph, map(graph.node, starts), lambda _, node: node.code)
    return (edge.node for _, edge in edges if edge.node)


def private_edges(graph: Graph, *functions: Node) -> Iterator[tuple[Node, Edge]]:
    """Yield their edges and those of the code and tables they bring, short of what is shared."""

    def is_followed(edge: Edge, node: Node) -> bool:
        is_table = bool(node.names) and not graph.image.is_state(edge.address)
        return not graph.is_shared(edge) and (node.code or is_table)

    edges = reach(graph, functions, is_followed)
    return ((user, edge) for user, edge in edges if not graph.is_shared(edge))
