"""Whether a library with a C++ runtime of its own could mishandle TensorFlow's exceptions.

After the repair an exception can pass between two runtimes. Each counts the exceptions in flight
for itself, and libgcc's unwinder aborts in a frame if it was not the one to start unwinding
(`dwarf_reg_size_table` in unwind-dw2.c).
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection

from tfrepair.model.references import Use
from tfrepair.prove.graph import Graph, Node
from tfrepair.support.errors import UnsafeRepair

_REASON = "it has a C++ runtime of its own, which cannot take over TensorFlow's exceptions"
_WAY_OUT = "link without -static-libstdc++ and -static-libgcc"
_PERSONALITY, _UNWINDER = "__gxx_personality_v0", "_Unwind_GetLanguageSpecificData"
_THROWS = ("__cxa_throw", "__cxa_rethrow")
_UNWINDS = (*_THROWS, "__cxa_begin_catch", "_Unwind_Resume")
_COUNTS = ("_ZSt19uncaught_exceptionsv", "_ZSt18uncaught_exceptionv")
_ABI_SUPPORT = ("__cxa_", "__gxx_", "_Unwind_", "_Zn", "_Zd")
_STANDARD = re.compile(r"_Z(?:GTt|T[hv].*?_)?Z?(?:NK?)?(?:S[a-z]|9__gnu_|10__cxxabiv1)")


def check_unwinding(graph: Graph, live: Collection[Node]) -> None:
    """Raise UnsafeRepair if live code handles an exception that TensorFlow's runtime may too."""
    image = graph.image
    defined = image.definitions.addresses_of((_PERSONALITY, _UNWINDER))
    if _PERSONALITY not in defined and not image.hides_personality:
        return
    if image.stripped or _PERSONALITY not in defined:
        raise UnsafeRepair(_REASON, _WAY_OUT)
    functions = [node for node in live if node.code and not node.name.startswith(_ABI_SUPPORT)]
    own = {node for node in functions if not _STANDARD.match(node.name)}

    def uses(node: Node, names: Collection[str]) -> bool:
        return any(edge.label in names for edge in graph.edges(node))

    handed_on = _with_callees(graph, _address_taken(graph, live))

    def meets_tensorflow(node: Node) -> bool:
        """Whether TensorFlow's code may throw below it, or lie in the way of what it throws."""
        callees = (e.node for e in graph.edges(node) if e.node and graph.is_shared(e))
        if any(callee.code and _may_throw(graph, callee) for callee in callees):
            return True
        throws_back = node in handed_on and uses(node, _THROWS)
        return node in own and (throws_back or graph.calls_unknown(node))

    exposed = _with_callers(graph, functions, meets_tensorflow) if _UNWINDER in defined else ()
    for node in functions:
        if (node in own and uses(node, _COUNTS)) or (node in exposed and uses(node, _UNWINDS)):
            raise UnsafeRepair(f"{_REASON}, as {node} would have to", _WAY_OUT)


def _may_throw(graph: Graph, function: Node) -> bool:
    """The copy's code for a function shows what TensorFlow's does."""
    for node in _with_callees(graph, [function]):
        outside = any(e.use is Use.BRANCH and not e.node for e in graph.edges(node))
        if outside or node.name.startswith(_ABI_SUPPORT) or graph.calls_unknown(node):
            return True
    return False


def _address_taken(graph: Graph, live: Collection[Node]) -> list[Node]:
    edges = (edge for node in live for edge in graph.edges(node) if edge.use is Use.ADDRESS)
    return [edge.node for edge in edges if edge.node and edge.node.code]


def _with_callees(graph: Graph, functions: list[Node]) -> set[Node]:
    pending, found = list(functions), set(functions)
    for node in pending:
        if not node.name.startswith(_ABI_SUPPORT):
            new = {edge.node for edge in graph.edges(node) if edge.node and edge.node.code} - found
            pending += new
            found |= new
    return found


def _with_callers(graph: Graph, functions: list[Node], wanted: Callable[[Node], bool]) -> set[Node]:
    callers: dict[Node | None, list[Node]] = defaultdict(list)
    for node in functions:
        for edge in graph.edges(node):
            callers[edge.node].append(node)
            if edge.node and ".cold" in edge.node.name:  # its landing pads lie there
                callers[node].append(edge.node)
    pending = list(filter(wanted, functions))
    found = set(pending)
    for node in pending:
        pending += (new := set(callers[node]) - found)
        found |= new
    return found
