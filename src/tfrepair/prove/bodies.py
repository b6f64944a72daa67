"""Which definitions of TensorFlow's names are the copy's, and which the op's own changed versions.

A name alone is no evidence. A function that keeps no state can always stay, with its references
redirected: it then does what it did, whoever wrote it.
"""

from collections.abc import Iterator
from enum import Enum, auto

from tfrepair.formats.image import THREAD_LOCAL
from tfrepair.model import Component, Names, Share
from tfrepair.prove.graph import Graph, Node
from tfrepair.prove.naming import Naming, is_runtime
from tfrepair.prove.refusals import Refusals
from tfrepair.symbols.abi import VTABLES, is_functions_own, is_laid_out, is_type
from tfrepair.symbols.names import is_from_header

# These are linked as whole libraries, or generated. TensorFlow's core is copied file by file.
_WHOLE = (Component.PROTOBUF, Component.MESSAGES, Component.ABSEIL)
_RENAME = "give the wheel's own version of it another name"


class _Static(Enum):
    """What TensorFlow's symbol table says of a variable that it does not export."""

    TENSORFLOWS = auto()  # it has it, in a source file of the same name
    ELSEWHERE = auto()  # it has it in another file: one of the two was renamed, or rewritten
    OWN = auto()
    UNKNOWN = auto()


def own_bodies(graph: Graph, naming: Naming, share: Share, refusals: Refusals) -> Names:
    """Return the duplicate functions and constants that nothing shows to be the copy's."""
    image = graph.image
    defined = image.definitions.addresses_of(graph.shared)
    data = {n: at for n, at in defined.items() if not image.is_code(at) and not is_type(n)}
    strong = [name for name in data if name in naming.strong and not is_laid_out(name)]
    whole = set(map(naming.component, strong)).intersection(_WHOLE)
    with_state = {naming.component(name) for name in strong if image.is_state(data[name])}
    own: set[str] = set()
    embedded = set(whole)  # the components of which it is shown to have some of TensorFlow's files
    for name in naming.strong - data.keys() if not whole.issuperset(share.components) else ():
        component = naming.component(name)
        if component in whole or name not in defined or not image.is_code(defined[name]):
            continue
        function = graph.node(defined[name])
        verdicts = {_whose(graph, naming, share, state) for state in _state(graph, function)}
        if _Static.TENSORFLOWS in verdicts:
            embedded.add(component)
            continue
        if _Static.UNKNOWN in verdicts and component in with_state:
            continue
        if verdicts - {_Static.OWN}:
            reason = (
                f"{function} keeps state, and nothing shows that it is {naming.host.name}'s code"
            )
            refusals.add(reason, image.stripped.way_out if image.stripped else _RENAME)
        own.update(function.names)
    own &= naming.strong
    for name, address in data.items():
        if naming.component(name) in whole:
            continue
        if image.is_state(address):
            is_shown = naming.component(name) in embedded or name not in naming.strong
            if doubt := _doubt_of_value(graph, share, name, graph.node(address), is_shown=is_shown):
                refusals.add(f"its {graph.node(address)} {doubt} {naming.host.name}'s", _RENAME)
            continue
        # A class's table goes with its methods. Any other constant may be a changed one.
        if name.startswith(VTABLES):
            if any(edge.label in own for edge in graph.edges(graph.node(address))):
                own.add(name)
        elif not is_from_header(name):
            own.add(name)
    return frozenset(own)


def _doubt_of_value(
    graph: Graph, share: Share, name: str, variable: Node, *, is_shown: bool
) -> str | None:
    """A first value that cannot be compared takes other evidence that it is the copy's."""
    image, tensorflows, start, end = graph.image, share.provenance, variable.start, variable.end
    if tensorflows.values is None:
        return None
    if start < THREAD_LOCAL and graph.has_size(variable) and not image.has_pointers(start, end):
        differs = tensorflows.starts_otherwise(name, image.read(start, end - start))
        return "starts with another value than" if differs else None
    is_unsized = start < THREAD_LOCAL and not graph.has_size(variable)
    if is_shown or is_unsized or image.sources.get(variable.unit) in tensorflows.sources:
        return None
    return "has a first value that cannot be compared, and nothing else shows that it is"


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


def _whose(graph: Graph, naming: Naming, share: Share, variable: Node) -> _Static:
    image, tensorflows = graph.image, share.provenance
    if variable.names and _is_wheels(graph, naming, variable):
        return _Static.OWN
    if not variable.names or not tensorflows.statics:
        return _Static.UNKNOWN
    if not any(tensorflows.has_static("", name) for name in variable.names):
        return _Static.OWN
    rows = image.definitions.starting(range(variable.start, variable.start + 1))
    source = image.sources.get(image.definitions.units.item(rows[-1]), ".o")
    if any(tensorflows.has_static(source, name) for name in variable.names):
        return _Static.TENSORFLOWS
    # The linker lists what it hid under any file.
    is_placed = (variable.internal or is_functions_own(variable.name)) and not source.endswith(".o")
    return _Static.ELSEWHERE if is_placed else _Static.UNKNOWN
