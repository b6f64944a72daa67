"""Which functions of TensorFlow's names are the copy's, and which the op's own changed versions.

A name alone is no evidence. A function that keeps no state can always stay, with its references
redirected: it then does what it did, whoever wrote it.
"""

from collections.abc import Iterator

from tfrepair.model import Component, Names, Share
from tfrepair.prove.graph import Graph, Node
from tfrepair.prove.naming import Naming, is_runtime
from tfrepair.prove.refusals import Refusals
from tfrepair.symbols.abi import is_laid_out

# These are linked as whole libraries, or generated. TensorFlow's core is copied file by file.
_WHOLE = (Component.PROTOBUF, Component.MESSAGES, Component.ABSEIL)
_RENAME = "give the wheel's own version of it another name"


def own_bodies(graph: Graph, naming: Naming, share: Share, refusals: Refusals) -> Names:
    """Return the strong duplicates that nothing shows to be the copy's."""
    image = graph.image
    defined = image.definitions.addresses_of(naming.strong)
    data = [name for name, at in defined.items() if not image.is_code(at) and not is_laid_out(name)]
    embedded = set(map(naming.component, data))
    whole = embedded.intersection(_WHOLE)
    own: set[str] = set()
    for name, address in defined.items() if not whole.issuperset(share.components) else ():
        component = naming.component(name)
        if component in whole or not image.is_code(address):
            continue
        function = graph.node(address)
        state = list(_state(graph, function))
        verdicts = {_is_tensorflows(graph, naming, share, variable) for variable in state}
        if True in verdicts or (None in verdicts and component in embedded):
            continue
        if None in verdicts:
            reason = f"{function} keeps state, and nothing shows that it is TensorFlow's own code"
            refusals.add(reason, image.stripped.way_out if image.stripped else _RENAME)
        own.update(function.names)
    return naming.strong & own


def changed_bodies(graph: Graph, naming: Naming, used: Names) -> Names:
    """Return those of these shared functions that refer to the wheel, as the copy's cannot."""
    image, changed = graph.image, set[str]()
    for function in map(graph.node, image.definitions.addresses_of(used & naming.strong).values()):
        edges = graph.edges(function) if function.code else ()
        if any(e.node and e.node.names and _is_wheels(graph, naming, e.node) for e in edges):
            changed.update(function.names)
    return naming.strong & changed


def _is_wheels(graph: Graph, naming: Naming, node: Node) -> bool:
    """Only a mangled name shows that. The copy may bring C functions of its own."""
    if node.internal or any(graph.image.may_be_internal(node.start, n) for n in node.names):
        return False
    return all(naming.is_wheels_own(name) for name in node.names)


def _state(graph: Graph, function: Node) -> Iterator[Node]:
    """The variables that it reaches, short of TensorFlow's exports and the runtime's."""
    pending, seen = [function], {function}
    for user in pending:
        for edge in graph.edges(user):
            node = edge.node
            if not node or node in seen or graph.is_shared(edge):
                continue
            seen.add(node)
            if not node.code and graph.image.is_state(edge.address):
                yield from [node] * (not node.names or not is_runtime(node.name))
            elif node.code or node.names:
                pending.append(node)


def _is_tensorflows(graph: Graph, naming: Naming, share: Share, variable: Node) -> bool | None:
    """Whether TensorFlow has this variable, in a source file of the same name; None if unknown."""
    image, tensorflows = graph.image, share.provenance
    if not variable.names:
        return None
    if _is_wheels(graph, naming, variable):
        return False
    if not tensorflows.statics:
        return None
    rows = image.definitions.starting(range(variable.start, variable.start + 1))
    source = image.sources.get(image.definitions.units.item(rows[-1]), "")
    if source and any(tensorflows.has_static(source, name) for name in variable.names):
        return True
    return None if any(tensorflows.has_static("", name) for name in variable.names) else False
