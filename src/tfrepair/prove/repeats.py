"""Whether a routine that acts on the core does what TensorFlow has done already.

A file of the core may define no export, and only register something. Under another name, or within
a unity file, it shows only by what it registers: TensorFlow has those classes and variables too.
"""

from collections.abc import Iterator

from tfrepair.model import Component
from tfrepair.model.provenance import Provenance
from tfrepair.model.references import Use
from tfrepair.prove.graph import Edge, Graph, Node
from tfrepair.prove.naming import Naming, is_runtime
from tfrepair.prove.reach import reach
from tfrepair.symbols.abi import is_destructor, is_vtable, type_of
from tfrepair.symbols.names import demangle, is_from_header


class Repeats:
    def __init__(self, graph: Graph, naming: Naming, tensorflows: Provenance) -> None:
        self._graph, self._naming, self._tensorflows = graph, naming, tensorflows

    def sign_of_tensorflow(self, routine: Node) -> str | None:
        """What it uses, or has made, that belongs to one of TensorFlow's files."""
        handed_over = []
        for edge in self._of_file(routine):
            if not (node := edge.node):
                continue
            if node.code:
                is_factory = edge.use is not Use.BRANCH and not is_destructor(node.name)
                handed_over += [node] * is_factory
            elif node.internal and (is_vtable(node.name) or not is_from_header(node.name)):
                if self._tensorflows.is_of_one_file(node.name):
                    return str(node)
        # A class that other files can name may be anyone's base, or member. What makes nothing else
        # is that class's factory.
        for function in dict.fromkeys(handed_over):
            classes = set(self._classes(function))
            if classes and all(map(self._is_tensorflows, classes)):
                return demangle(min(classes))
        return None

    def has_own_class(self, routine: Node) -> bool:
        """Whether it makes, or hands over what makes, a class that TensorFlow lacks."""
        return any(map(self._is_own, self._classes(routine)))

    def _of_file(self, routine: Node) -> Iterator[Edge]:
        """The edges of its own file's code, and of the templates that this instantiates."""

        def is_followed(edge: Edge, node: Node) -> bool:
            is_here = node.internal or (node.unit and node.unit == routine.unit)
            is_template = is_from_header(node.name) or is_runtime(node.name)
            return bool(is_here or is_template) and self._is_plain_code(edge, node)

        return (edge for _, edge in reach(self._graph, [routine], is_followed))

    def _is_plain_code(self, edge: Edge, node: Node) -> bool:
        return node.code and edge.label not in self._naming.duplicates

    def _classes(self, function: Node) -> Iterator[str]:
        """The table of each class that it may construct, short of the runtime's and protobuf's."""
        for _, edge in reach(self._graph, [function], self._is_plain_code):
            name = edge.label
            if is_vtable(name) and not (is_runtime(name) or self._naming.is_of_a_library(name)):
                if edge.node or self._naming.may_be_core(name):
                    yield name

    def _is_tensorflows(self, table: str) -> bool:
        """An optimiser may drop the table of a base class, but not its type."""
        names = (table, type_of(table))
        known = (self._naming.is_duplicate(n) or self._tensorflows.has_private(n) for n in names)
        return any(known) or not self._defines(table)

    def _is_own(self, table: str) -> bool:
        if self._is_tensorflows(table):
            return False
        if self._tensorflows.private and self._defines(type_of(table)):
            return True
        return self._naming.component(table) is Component.OTHER

    def _defines(self, name: str) -> bool:
        return bool(self._graph.image.definitions.addresses_of(frozenset([name])))
