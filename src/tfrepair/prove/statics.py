"""What names and symbol tables say of whose a variable or a function is."""

from enum import Enum, auto

from tfrepair.formats.image import Image
from tfrepair.model.provenance import Provenance
from tfrepair.prove.graph import Graph, Node
from tfrepair.prove.naming import Naming
from tfrepair.symbols.abi import is_functions_own


class Static(Enum):
    """What TensorFlow's symbol table says of a variable that it does not export."""

    TENSORFLOWS = auto()  # it has it, in a source file of the same name
    ELSEWHERE = auto()  # it has it in another file: one of the two was renamed, or rewritten
    OWN = auto()
    UNKNOWN = auto()


def is_wheels_own(graph: Graph, naming: Naming, node: Node) -> bool:
    """Only a mangled name shows that. The copy may bring C functions of its own."""
    if node.internal or any(graph.image.may_be_internal(node.start, n) for n in node.names):
        return False
    return all(naming.is_wheels_own(name) for name in node.names)


def whose(graph: Graph, naming: Naming, tensorflows: Provenance, variable: Node) -> Static:
    image = graph.image
    if variable.names and is_wheels_own(graph, naming, variable):
        return Static.OWN
    if not variable.names or not tensorflows.statics:
        return Static.UNKNOWN
    if not any(tensorflows.has_static("", name) for name in variable.names):
        return Static.OWN
    source = source_of(image, variable)
    if any(tensorflows.has_static(source, name) for name in variable.names):
        return Static.TENSORFLOWS
    # The linker lists what it hid under any file.
    is_placed = (variable.internal or is_functions_own(variable.name)) and not source.endswith(".o")
    return Static.ELSEWHERE if is_placed else Static.UNKNOWN


def source_of(image: Image, named: Node) -> str:
    """The file under which the symbol table lists it. GNU ld calls a nameless one by its object."""
    rows = image.definitions.starting(range(named.start, named.start + 1))
    return image.sources.get(image.definitions.units.item(rows[-1]), ".o")
