"""Which definitions of TensorFlow's names are the copy's, and which the op's own changed versions.

A name alone is no evidence. A function that keeps no state can always stay, with its references
redirected: it then does what it did, whoever wrote it.
"""

from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from itertools import filterfalse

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
    examined: set[str] = set()
    embedded = set(whole)  # the components of which it is shown to have some of TensorFlow's files
    for name in naming.strong - data.keys() if not whole.issuperset(share.components) else ():
        component = naming.component(name)
        if component in whole or name not in defined or not image.is_code(defined[name]):
            continue
        function = graph.node(defined[name])
        verdicts = {_whose(graph, naming, share, state) for state in _state(graph, function)}
        examined.add(name)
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

    def is_of_files(name: str) -> bool:
        return naming.component(name) not in whole

    def is_followed(code: Node) -> bool:
        return not code.shared or is_of_files(code.shared)

    places = (defined[n] for n in examined.union(filter(is_of_files, data)) - own)
    users = (at for at in places if image.is_code(at) or image.is_state(at))
    used = set(_reached(graph, users, is_followed))
    for name, address in data.items():
        if not is_of_files(name):
            continue
        if image.is_state(address):
            is_shown = naming.component(name) in embedded or name not in naming.strong
            if doubt := _doubt_of_value(
                graph, naming, share, graph.node(address), is_shown=is_shown
            ):
                refusals.add(f"its {graph.node(address)} {doubt} {naming.host.name}'s", _RENAME)
            continue
        # A class's table goes with its methods, and a constant with replaced code that uses it,
        # which may compare its address. Any other may be a changed one.
        if name.startswith(VTABLES):
            if any(edge.label in own for edge in graph.edges(graph.node(address))):
                own.add(name)
        elif is_from_header(name):
            continue
        elif (constant := graph.node(address)) not in used:
            own.add(name)
        elif doubt := _doubt_of_value(graph, naming, share, constant, is_shown=True):
            refusals.add(f"its {constant} {doubt} {naming.host.name}'s", _RENAME)
    return frozenset(own)


def _doubt_of_value(
    graph: Graph, naming: Naming, share: Share, variable: Node, *, is_shown: bool
) -> str | None:
    """A first value that tells nothing takes other evidence that the variable is the copy's."""
    image, tensorflows, start, end = graph.image, share.provenance, variable.start, variable.end
    if tensorflows.values is None or (start < THREAD_LOCAL and not graph.has_size(variable)):
        return None
    is_shown = is_shown or image.sources.get(variable.unit) in tensorflows.sources
    if start >= THREAD_LOCAL or image.has_pointers(start, end):
        doubt = "has a first value that cannot be compared, and nothing else shows that it is"
        return None if is_shown else doubt
    content = image.read(start, end - start)
    if tensorflows.starts_otherwise(variable.name, content):
        return "starts with another value than"
    # So does every variable that is set at start-up.
    if any(content) or is_shown or _is_used_by_copy(graph, naming, variable):
        return None
    return "starts as zeros, and nothing else shows that it is"


def _is_used_by_copy(graph: Graph, naming: Naming, variable: Node) -> bool:
    """Whether a duplicate refers to it, or an initialiser, which is judged for itself."""
    image = graph.image
    starts = (*image.routines.values(), *image.definitions.addresses_of(naming.strong).values())
    return any(node is variable for node in _reached(graph, starts))


def _reached(
    graph: Graph, starts: Iterable[int], through: Callable[[Node], bool] = bool
) -> Iterator[Node]:
    """What these refer to, directly or `through` other code."""
    pending = [*map(graph.node, starts)]
    seen = set(pending)
    for node in (edge.node for user in pending for edge in graph.edges(user)):
        if node:
            yield node
            if node.code and node not in seen and through(node):
                seen.add(node)
                pending.append(node)


def changed_bodies(graph: Graph, naming: Naming, used: Names) -> Names:
    """Return those of these shared functions that refer to the wheel, as the copy's cannot."""
    image, changed = graph.image, set[str]()
    for function in map(graph.node, image.definitions.addresses_of(used & naming.strong).values()):
        edges = graph.edges(function) if function.code else ()
        if any(e.node and e.node.names and _is_wheels(graph, naming, e.node) for e in edges):
            changed.update(function.names)
    return naming.strong & changed


def check_overrides(graph: Graph, naming: Naming, share: Share, refusals: Refusals) -> None:
    """Refuse if the copy calls the wheel's version of a weak function, as the host's would not.

    A linker forgets whether what it hid was weak. Then only what the function refers to can tell.
    """
    image, known = graph.image, graph.image.definitions
    names = filter(naming.is_of_a_library, set(known.names.strings()) - graph.shared)
    places = known.addresses_of(frozenset(filterfalse(is_from_header, names))).values()
    functions = map(graph.node, filter(image.is_code, places))
    own = {f for f in functions if not f.internal and _uses_wheels(graph, naming, share, f)}
    own.update(map(graph.node, known.addresses_of(share.overriding).values()))
    if not own:
        return
    callers = filter(image.is_code, known.addresses_of(naming.strong).values())
    for name in sorted(map(str, own.intersection(_reached(graph, callers)))):
        reason = f"the copy calls the wheel's own {name}, and {naming.host.name}'s would not"
        refusals.add(reason, "leave out the wheel's own version of it")


def _uses_wheels(graph: Graph, naming: Naming, share: Share, function: Node) -> bool:
    """Whether it refers to a definition of the wheel's, or to a static that the host lacks."""
    for edge in graph.edges(function):
        node = edge.node
        if not node or not node.names:
            continue
        if _is_wheels(graph, naming, node):
            return True
        if node.internal and not node.code and graph.image.is_state(edge.address):
            if not is_from_header(node.name) and not is_runtime(node.name):
                if _whose(graph, naming, share, node) is _Static.OWN:
                    return True
    return False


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
