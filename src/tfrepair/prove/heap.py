"""Once a copy is shared, the host frees what the library allocates, and the reverse.

So both must use one heap. A library's own `operator delete` shows that they do if it only hands
its argument to the C library's `free`, as that of a static C++ runtime does.
"""

from tfrepair.isa.function import CALLER
from tfrepair.prove.graph import Graph, Node
from tfrepair.support.errors import UnsafeRepair
from tfrepair.support.patterns import regex

# The forms that a program may replace (C++17, [new.delete]), also under the linker's --wrap.
_DELETE = regex(
    r"(?:__wrap_)?_Zd[la]Pvm?(?:St11align_val_t)?(?:RKSt9nothrow_t)?"
    r"|\?\?(?:3|_V)@YAXPEAX(?:_K)?(?:W4align_val_t@std@@)?(?:AEBUnothrow_t@(?:std@|1)@)?@Z"
)
_STEMS = ("_ZdlPv", "_ZdaPv", "??3@", "??_V@")
_FREE = ("free", "_aligned_free")
_ADDED = ("__stack_chk_", "__cyg_profile_", "mcount", "_mcount")  # by a compiler, to any function


def check_heap(graph: Graph, host: str) -> None:
    definitions = graph.image.definitions
    found = (pair for stem in _STEMS for pair in definitions.containing(stem))
    for name, address in found:
        if _DELETE.fullmatch(name) and not _only_frees(graph, graph.node(address), frozenset()):
            raise UnsafeRepair(
                f"it has an operator delete of its own, so it and {host} cannot free each other's"
                " objects",
                "link it without an allocator of its own",
            )


def _only_frees(graph: Graph, code: Node, callers: frozenset[Node]) -> bool:
    edges = [edge for edge in graph.edges(code) if not edge.label.startswith(_ADDED)]
    for edge in edges:
        if not edge.node:
            if edge.label not in _FREE and not _DELETE.fullmatch(edge.label):
                return False
        elif edge.node is not code:
            inner = edge.node.code and edge.node not in callers
            if not (inner and _only_frees(graph, edge.node, callers | {code})):
                return False
    function, callees = graph.function(code), graph.callees(code)
    calls = [site for site, _ in function.calls() if not callees.get(site, "").startswith(_ADDED)]
    first = function.convention.arguments[0]
    return bool(edges and calls) and all(function.origins(at, first) == {CALLER} for at in calls)
