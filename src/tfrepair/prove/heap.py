"""Once a copy is shared, the host frees what the library allocates, and the reverse.

So both must use one heap. A library's own `operator delete` shows that they do if it only hands
its argument to the C library's `free`, as that of a static C++ runtime does. On Windows each C
library, static or not, uses the heap of the process.
"""

from tfrepair.facts.allocators import DELETE, DELETE_STEMS, NEW, WITHOUT
from tfrepair.isa.function import CALLER
from tfrepair.prove.graph import Graph, Node
from tfrepair.support.errors import UnsafeRepair

_FREE = ("free", "_aligned_free")
_ADDED = ("__stack_chk_", "__cyg_profile_", "mcount", "_mcount")  # by a compiler, to any function


def check_heap(graph: Graph, host: str) -> None:
    definitions = graph.image.definitions
    found = (pair for stem in DELETE_STEMS for pair in definitions.containing(stem))
    for name, address in found:
        if DELETE.fullmatch(name) and not _only_frees(graph, graph.node(address), frozenset()):
            reason = f"so it and {host} cannot free each other's objects"
            raise UnsafeRepair(f"it has an operator delete of its own, {reason}", WITHOUT)
    for address in definitions.addresses_of(frozenset(NEW)).values():
        if not _calls_malloc(graph, graph.node(address)):
            reason = f"it has an operator new of its own, which {host}'s code would not call"
            raise UnsafeRepair(reason, WITHOUT)


def _calls_malloc(graph: Graph, code: Node) -> bool:
    pending = [code]
    for edge in (edge for function in pending for edge in graph.edges(function)):
        if edge.label in ("malloc", "HeapAlloc") and not edge.node:
            return True
        if edge.node and edge.node.code and edge.node not in pending:
            pending.append(edge.node)
    return False


def _only_frees(graph: Graph, code: Node, callers: frozenset[Node]) -> bool:
    function, callees = graph.function(code), graph.callees(code)
    first, _, third, *_ = function.convention.arguments
    if frees := [site for site, callee in callees.items() if callee == "HeapFree"]:
        return all(function.origins(site, third) == {CALLER} for site in frees)
    edges = [edge for edge in graph.edges(code) if not edge.label.startswith(_ADDED)]
    for edge in edges:
        if not edge.node:
            if edge.label not in _FREE and not DELETE.fullmatch(edge.label):
                return False
        elif edge.node is not code:
            inner = edge.node.code and edge.node not in callers
            if not (inner and _only_frees(graph, edge.node, callers | {code})):
                return False
    calls = [site for site, _ in function.calls() if not callees.get(site, "").startswith(_ADDED)]
    return bool(edges and calls) and all(function.origins(at, first) == {CALLER} for at in calls)
