"""Calls that must stay in the library, because the caller may know which registers they spare.

gcc (-fipa-ra, on from -O2) and MSVC keep values in scratch registers across a call within one
object file, if the callee and all that it calls leave them alone. TensorFlow's build of that
function need not.
"""

from tfrepair.model.references import Use
from tfrepair.prove.graph import Edge, Graph, Node
from tfrepair.prove.naming import Naming
from tfrepair.symbols.names import is_from_header


class Leaves:
    def __init__(self, graph: Graph, naming: Naming) -> None:
        self._graph, self._naming = graph, naming
        self._reached: dict[Node, list[Edge] | None] = {}

    def must_stay(self, user: Node, edge: Edge, callee: Node) -> bool:
        """Whether this edge to a shared function must go on leading to the library's own."""
        if edge.use is not Use.BRANCH or edge.pointer or callee.shared not in self._naming.strong:
            return False
        if user.unit and callee.unit and user.unit != callee.unit:
            return False
        if callee not in self._reached:
            self._reached[callee] = self._data_edges(callee)
        if (data := self._reached[callee]) is None:
            return False
        if (user.unit and callee.unit) or self._is_of_copy(user):
            return True
        # One that refers to no data does the same work on either side, whoever calls it.
        return not data and self._returns_to_user(edge)

    def _returns_to_user(self, edge: Edge) -> bool:
        graph = self._graph
        found = edge.reference and graph.machine.stepper.step(graph.image, edge.reference.site)
        return bool(found and found[1].calls)

    def _data_edges(self, function: Node) -> list[Edge] | None:
        """Those of it and its callees; None if one makes a call that may change any register."""
        pending, found = [function], []
        for node in pending:
            for edge in self._graph.edges(node):
                if edge.use is not Use.BRANCH:
                    found.append(edge)
                elif edge.pointer or not edge.node:
                    return None
                elif edge.node not in pending:
                    pending.append(edge.node)
        return None if any(map(self._graph.calls_unknown, pending)) else found

    def _is_of_copy(self, user: Node) -> bool:
        """Whether one of the copy's source files defines it, and no header."""
        name = user.name
        from_header = is_from_header(name) or self._naming.is_inline(name)
        return not from_header and self._naming.is_library_code(name)
