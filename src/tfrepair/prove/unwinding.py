"""Whether a library with a C++ runtime of its own could mishandle TensorFlow's exceptions.

After the repair an exception can pass between two runtimes. Each counts the exceptions in flight
for itself, and libgcc's unwinder aborts in a frame if it was not the one to start unwinding
(`dwarf_reg_size_table` in unwind-dw2.c).
"""

from collections import defaultdict
from collections.abc import Callable, Collection

from tfrepair.formats.image import Image
from tfrepair.model.references import Use
from tfrepair.prove.graph import Edge, Graph, Node
from tfrepair.support.errors import UnsafeRepair
from tfrepair.support.patterns import regex
from tfrepair.symbols.names import is_cxx

_REASON = "it has a C++ runtime of its own, which cannot take over its host's exceptions"
_WAY_OUT = "link without -static-libstdc++ and -static-libgcc"
_PERSONALITY, _UNWINDER = "__gxx_personality_v0", "_Unwind_GetLanguageSpecificData"
_THROWS = (
    *("__cxa_throw", "__cxa_rethrow", "__cxa_bad_cast", "__cxa_bad_typeid"),
    *("__cxa_throw_bad_array_new_length", "_Unwind_RaiseException"),
)
_CATCHES = "__cxa_begin_catch"
_UNWINDS = (*_THROWS, _CATCHES, "_Unwind_Resume")
_COUNTS = ("_ZSt19uncaught_exceptionsv", "_ZSt18uncaught_exceptionv")
_ABI_SUPPORT = ("__cxa_", "__gxx_", "_Unwind_", "_Zn", "_Zd")
_STANDARD = regex(r"_Z(?:GTt|T[hv].*?_)?Z?(?:NK?)?(?:S[a-z]|9__gnu_|10__cxxabiv1)")


def runtime_advice(image: Image) -> str:
    """The way out, if the library has an unwinder of its own."""
    return _WAY_OUT if image.definitions.addresses_of([_UNWINDER]) else ""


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

    for node in own:
        if uses(node, _COUNTS):
            raise UnsafeRepair(f"{_REASON}, as {node} would have to", _WAY_OUT)
    if _UNWINDER not in defined:
        return
    handed_on = _with_callees(graph, _address_taken(graph, live))
    by_pointer = [node for node in _reached_by_pointer(graph, live) if node.shared]

    def exposed(is_thrower: Callable[[Edge], bool]) -> set[Node]:
        """Those below which TensorFlow's code may now throw, or lie in the way of a throw."""

        def may_throw(start: list[Node]) -> bool:
            """The copy's code for a function shows what TensorFlow's does."""
            return any(any(map(is_thrower, graph.edges(n))) for n in _with_callees(graph, start))

        indirectly = may_throw(by_pointer)

        def meets_tensorflow(node: Node) -> bool:
            edges = graph.edges(node)
            callees = [e.node for e in edges if e.node and e.node.code and graph.is_shared(e)]
            callers = _with_callees(graph, callees) | ({node} & own) if indirectly else ()
            throws_back = node in own and node in handed_on and uses(node, _THROWS)
            return throws_back or may_throw(callees) or any(map(graph.calls_unknown, callers))

        return _with_callers(graph, functions, meets_tensorflow)

    # A failed allocation that nothing catches ends the process whichever unwinder meets it.
    for is_thrower, handlers in ((_throws, _UNWINDS), (_allocates, (_CATCHES,))):
        found = exposed(is_thrower)
        for node in functions:
            if node in found and uses(node, handlers):
                raise UnsafeRepair(f"{_REASON}, as {node} would have to", _WAY_OUT)


def _allocates(edge: Edge) -> bool:
    return edge.label.startswith("_Zn")


def _throws(edge: Edge) -> bool:
    """Whether it throws, or leads to C++ code in another library, which may."""
    outside = edge.use is Use.BRANCH and not edge.node and is_cxx(edge.label)
    return edge.label in _THROWS or (outside and not edge.label.startswith(("_Zn", "_Zd")))


def _reached_by_pointer(graph: Graph, live: Collection[Node]) -> list[Node]:
    """The functions whose address live code, the copy's code or any data holds."""
    image = graph.image
    places, targets = image.pointer_table()
    pointed = targets[image.code.hold(targets) & ~image.slots.hold(places)].tolist()
    copys = map(graph.node, image.definitions.addresses_of(graph.shared).values())
    return [*map(graph.node, pointed), *_address_taken(graph, [*live, *copys])]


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
