"""Which functions without state go with the replaced code of the core, for an address's sake.

Either side may compare an address with its own, so what both know by one must not get two.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import starmap

from tfrepair.facts.tensorflow import registers_op
from tfrepair.isa.flow import Act
from tfrepair.model.references import Use
from tfrepair.prove.addresses import Addresses
from tfrepair.prove.graph import Edge, Graph, Node
from tfrepair.prove.naming import Naming
from tfrepair.prove.reach import private_edges, reach
from tfrepair.prove.statics import is_wheels_own, source_of
from tfrepair.symbols.abi import is_laid_out


class Ties:
    def __init__(
        self,
        naming: Naming,
        addresses: Addresses,
        graph: Graph,
        is_of_files: Callable[[str], bool],
    ) -> None:
        """`is_of_files` tells the names of components that are copied file by file."""
        self._graph, self._image, self._naming = graph, graph.image, naming
        self._addresses, self._is_of_files = addresses, is_of_files

    def hands_out_static(self, function: Node) -> bool:
        """Whether it gives away an address in a file that has the name of one of TensorFlow's.

        TensorFlow's version gives away its own, to code and variables that the library cannot see.
        """
        graph, image = self._graph, self._image
        for user, edge in self._addresses_in(function):
            node = edge.node
            if not (node and node.names and self._addresses.variables.is_static(node)):
                continue
            if source_of(image, node) in self._naming.all_sources:
                for use in self._addresses.pointer_uses(user, edge):
                    if use.act is not Act.PASS or graph.callees(user).get(use.site) in graph.shared:
                        return True
        return False

    def brought_by(self, going: Iterable[Node]) -> list[tuple[Node, Edge]]:
        """The edges of these, and of the code and tables that they lead to within the files."""

        def is_followed(_: Edge, node: Node) -> bool:
            if node.shared and not self._is_of_files(node.shared):
                return False
            return node.code or (bool(node.names) and (node.internal or not is_laid_out(node.name)))

        uses = reach(self._graph, going, is_followed)
        return [(user, edge) for user, edge in uses if edge.node or edge.is_thread_base]

    def take_along(
        self, going: set[Node], stateless: set[Node], *, has_variables: bool
    ) -> set[Node]:
        """Add to `going` what has an address that it may compare, and return all that it uses."""
        is_static = self._addresses.variables.is_static

        def is_tied(function: Node, taken: set[Node]) -> bool:
            uses = ((u, e) for u, e in self._addresses_in(function) if e.node in taken)
            statics = ((u, e) for u, e in uses if e.node and e.node.names and is_static(e.node))
            return function in taken or any(starmap(self._addresses.pointer_uses, statics))

        while True:
            edges = [edge for _, edge in self.brought_by(going)]
            taken = {edge.node for edge in edges if edge.node and edge.use is not Use.BRANCH}
            taken.update(self._types_of(units := self._files_of(taken)))
            more = {f for f in stateless - going if is_tied(f, taken)} if taken else set()
            more.update(self._routines_of(units) if units or has_variables else ())
            if more <= going:
                return {edge.node for edge in edges if edge.node}
            going |= more

    def _files_of(self, used: Iterable[Node]) -> set[int]:
        """The object files that have one of these as a static variable."""
        statics = (node for node in used if node.internal and not node.code)
        return {node.unit for node in statics if self._image.is_state(node.start)} - {0}

    def _types_of(self, units: set[int]) -> list[Node]:
        """The types that are local to these files. A `catch` names them where no edge shows it."""
        types = self._image.definitions.containing("_ZTI") if units else ()
        return [node for _, at in types if (node := self._graph.node(at)).unit in units]

    def _routines_of(self, units: set[int]) -> Iterator[Node]:
        """The initialisers of these files, and of others that may be TensorFlow's."""
        graph, naming = self._graph, self._naming

        def is_wheels(edge: Edge) -> bool:
            named = edge.node if edge.node and edge.node.names else None
            return registers_op(edge.label) or bool(named and is_wheels_own(graph, naming, named))

        for routine in map(graph.node, self._image.routines.values()):
            is_named = self._image.sources.get(routine.unit) in naming.all_sources
            if routine.unit in units or (
                is_named and not any(map(is_wheels, graph.edges(routine)))
            ):
                yield routine

    def _addresses_in(self, function: Node) -> Iterator[tuple[Node, Edge]]:
        return ((u, e) for u, e in private_edges(self._graph, function) if e.use is Use.ADDRESS)
