"""Whether a variable or a constant of the core starts as TensorFlow's of that name does."""

from tfrepair.formats.image import THREAD_LOCAL
from tfrepair.model.provenance import Provenance
from tfrepair.prove.graph import Graph, Node
from tfrepair.prove.naming import Naming
from tfrepair.prove.reach import reached_by_code


def doubt_of_value(
    graph: Graph, naming: Naming, tensorflows: Provenance, variable: Node, *, is_shown: bool
) -> str | None:
    """A first value that tells nothing takes other evidence that the variable is the copy's."""
    image, start, end = graph.image, variable.start, variable.end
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


def is_equal(graph: Graph, tensorflows: Provenance, constant: Node) -> bool:
    """Whether it is known to have the bytes of TensorFlow's."""
    image, start, end = graph.image, constant.start, constant.end
    if tensorflows.values is None or not graph.has_size(constant) or image.has_pointers(start, end):
        return False
    content = image.read(start, end - start)
    return any(content) and not tensorflows.starts_otherwise(constant.name, content)


def _is_used_by_copy(graph: Graph, naming: Naming, variable: Node) -> bool:
    """Whether a duplicate refers to it, or an initialiser, which is judged for itself."""
    image = graph.image
    starts = (*image.routines.values(), *image.definitions.addresses_of(naming.strong).values())
    return any(node is variable for node in reached_by_code(graph, starts))
