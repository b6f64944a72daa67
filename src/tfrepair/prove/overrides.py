"""Functions that have the copy's names, and show by what they do that they are the wheel's."""

from itertools import filterfalse

from tfrepair.model import Names, Share
from tfrepair.prove.graph import Edge, Graph, Node
from tfrepair.prove.naming import Naming, is_runtime
from tfrepair.prove.reach import reached_by_code
from tfrepair.prove.refusals import Refusals
from tfrepair.prove.statics import Static, is_wheels_own, source_of, whose
from tfrepair.symbols.names import is_from_header


def changed_bodies(graph: Graph, naming: Naming, used: Names) -> Names:
    """Return those of these shared functions that refer to the wheel, as the copy's cannot."""
    image, changed = graph.image, set[str]()
    for function in map(graph.node, image.definitions.addresses_of(used & naming.strong).values()):
        edges = graph.edges(function) if function.code else ()
        if any(e.node and e.node.names and is_wheels_own(graph, naming, e.node) for e in edges):
            changed.update(function.names)
    return naming.strong & changed


def check_overrides(graph: Graph, naming: Naming, share: Share, refusals: Refusals) -> None:
    """Refuse if the copy uses the wheel's version of a weak definition, as the host's would not.

    A linker forgets whether what it hid was weak. Then only what it refers to can tell.
    """
    image, known = graph.image, graph.image.definitions
    names = filter(naming.is_of_a_library, filterfalse(naming.is_generated, share.replaceable))
    places = known.addresses_of(frozenset(filterfalse(is_from_header, names))).values()
    functions = map(graph.node, filter(image.is_code, places))
    own = {f for f in functions if not f.internal and _uses_wheels(graph, naming, share, f)}
    variables = map(graph.node, filter(image.is_state, places))
    own.update(v for v in variables if _points_to_wheels(graph, naming, v))
    own.update(map(graph.node, known.addresses_of(share.overriding).values()))
    if not own:
        return
    callers = filter(image.is_code, known.addresses_of(naming.strong).values())
    for node in sorted(own.intersection(reached_by_code(graph, callers)), key=str):
        verb = "calls" if node.code else "uses"
        reason = f"the copy {verb} the wheel's own {node}, and {naming.host.name}'s would not"
        refusals.add(reason, "leave out the wheel's own version of it")


def _uses_wheels(graph: Graph, naming: Naming, share: Share, function: Node) -> bool:
    """Whether it refers to a definition of the wheel's, or to a static that the host lacks."""
    for edge in graph.edges(function):
        node = edge.node
        if not node or not node.names:
            continue
        if is_wheels_own(graph, naming, node):
            return True
        if node.internal and not node.code and graph.image.is_state(edge.address):
            if not is_from_header(node.name) and not is_runtime(node.name):
                if whose(graph, naming, share.provenance, node) is Static.OWN:
                    return True
    return False


def _points_to_wheels(graph: Graph, naming: Naming, variable: Node) -> bool:
    """Whether it starts as the address of a function that is not shown to be the copy's."""

    def is_copys(edge: Edge) -> bool:
        name, node = edge.label, edge.node
        if naming.is_duplicate(name) or is_runtime(name):
            return True
        if not naming.is_library_code(name):
            return False
        if not node or is_from_header(name):
            return True
        source = source_of(graph.image, node) if naming.all_sources else ".o"
        return node.internal and (source.endswith(".o") or source in naming.all_sources)

    edges = graph.edges(variable)
    return not all(is_copys(e) for e in edges if e.label and (not e.node or e.node.code))
