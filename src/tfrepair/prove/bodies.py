"""Which definitions of TensorFlow's names are the copy's, and which the op's own changed versions.

A name alone is no evidence. A function is replaced if its state shows that it is the copy's. What
replaced code can tell by its address goes along, so that it has one address. Any other function
stays, with its references redirected: it then does what it did, whoever wrote it.
"""

from collections.abc import Container, Iterator

from tfrepair.model import Component, Names, Share
from tfrepair.prove.addresses import Addresses
from tfrepair.prove.graph import Edge, Graph, Node
from tfrepair.prove.namesakes import namesakes_of_messages
from tfrepair.prove.naming import Naming, is_runtime
from tfrepair.prove.reach import private_edges
from tfrepair.prove.refusals import Refusals
from tfrepair.prove.statics import Static, whose
from tfrepair.prove.threads import is_nameless_slot, thread_variables
from tfrepair.prove.ties import Ties
from tfrepair.prove.values import doubt_of_value, is_equal
from tfrepair.symbols.abi import VTABLES, is_laid_out, is_type
from tfrepair.symbols.names import is_from_header

# These are linked as whole libraries, or generated. TensorFlow's core is copied file by file.
_WHOLE = (Component.PROTOBUF, Component.MESSAGES, Component.ABSEIL)
_RENAME = "give the wheel's own version of it another name"


class Bodies:
    def __init__(
        self, graph: Graph, naming: Naming, addresses: Addresses, share: Share, refusals: Refusals
    ) -> None:
        self._graph, self._image, self._naming = graph, graph.image, naming
        self._addresses, self._tensorflows, self._refusals = addresses, share.provenance, refusals
        image = graph.image
        defined = image.definitions.addresses_of(graph.shared)
        data = {n: at for n, at in defined.items() if not image.is_code(at) and not is_type(n)}
        strong = [name for name in data if name in naming.strong and not is_laid_out(name)]
        whole = set(map(naming.component, strong)).intersection(_WHOLE)

        self._namesakes = namesakes = namesakes_of_messages(graph, naming, share.messages, defined)

        def is_of_files(name: str) -> bool:
            return name in namesakes or naming.component(name) not in whole

        self._types = {n: at for n, at in defined.items() if is_type(n) and is_of_files(n)}
        self._with_state = {naming.component(n) for n in strong if image.is_state(data[n])}
        self._embedded: set[Component] = set()  # it is shown to have some of their files
        self._data = {n: graph.node(at) for n, at in data.items() if is_of_files(n)}
        self._ties = Ties(naming, addresses, graph, is_of_files)
        self._going: set[Node] = set()
        self._variables = {node for node in self._data.values() if image.is_state(node.start)}
        names = (namesakes if whole >= share.components else naming.strong) - data.keys()
        code = (n for n in names & naming.strong if n in defined and image.is_code(defined[n]))
        self._functions = {n: graph.node(defined[n]) for n in sorted(filter(is_of_files, code))}

    def own(self) -> Names:
        """Return the duplicate functions and constants that nothing shows to be the copy's."""
        going = self._going = set(self._variables)
        stateless = set[Node]()
        for name, function in self._functions.items():
            if not (verdicts := set(map(self._whose, self._state(function)))):
                stateless.add(function)
            elif self._is_copys(name, function, verdicts):
                going.add(function)
        ties, has_files = self._ties, self._embedded or self._variables
        going.update(filter(ties.hands_out_static, stateless) if has_files else ())
        used = ties.take_along(going, stateless, has_variables=bool(self._variables))
        staying = (node for node in self._functions.values() if node not in going)
        own = self._naming.strong.intersection(name for node in staying for name in node.names)
        data = (n for n, node in self._data.items() if self._stays(n, node, own, used))
        return own.union(data, filter(self._is_own_type, self._types))

    def _is_own_type(self, name: str) -> bool:
        """Whether its class is no message here, or has a base that TensorFlow lacks."""
        bases = (edge.node for edge in self._graph.edges(self._graph.node(self._types[name])))
        return name in self._namesakes or any(
            not (self._naming.is_duplicate(base.name) or self._tensorflows.has_private(base.name))
            for base in bases
            if base and is_type(base.name) and not is_runtime(base.name)
        )

    def replaced(self, live: Container[Node]) -> list[tuple[Node, Edge]]:
        """The edges of what goes of the core's files, once it is known what is live."""
        going = (node for node in self._going if node.shared or node not in live)
        return self._ties.brought_by(sorted(going, key=lambda node: node.start))

    def _whose(self, variable: Node) -> Static:
        return whose(self._graph, self._naming, self._tensorflows, variable)

    def _is_copys(self, name: str, function: Node, verdicts: set[Static]) -> bool:
        component = self._naming.component(name)
        if Static.TENSORFLOWS in verdicts:
            self._embedded.add(component)
            return True
        if (
            Static.UNKNOWN in verdicts
            and component in self._with_state
            and name not in self._namesakes
        ):
            return True
        if verdicts != {Static.OWN}:
            host, stripped = self._naming.host.name, self._image.stripped
            reason = f"{function} keeps state, and nothing shows that it is {host}'s code"
            self._refusals.add(reason, stripped.way_out if stripped else _RENAME)
        return False

    def _state(self, function: Node) -> Iterator[Node]:
        """The variables that it reaches, short of the runtime's."""
        for user, edge in private_edges(self._graph, function):
            found = set()
            if is_nameless_slot(edge):
                found = thread_variables(self._graph, self._addresses, user, edge)
            elif edge.node and not edge.node.code and self._image.is_state(edge.address):
                found = {edge.node}
            yield from (n for n in found if not n.shared and not (n.names and is_runtime(n.name)))

    def _stays(self, name: str, node: Node, own: Names, used: set[Node]) -> bool:
        """A class's table goes with its methods, and a constant if it is equal or must be."""
        graph, naming, is_shown = self._graph, self._naming, True
        if self._image.is_state(node.start):
            is_shown = naming.component(name) in self._embedded or name not in naming.strong
        elif name.startswith(VTABLES):
            return any(edge.label in own for edge in graph.edges(node))
        elif is_from_header(name):
            return False
        elif node not in used:
            return not is_equal(graph, self._tensorflows, node)
        if doubt := doubt_of_value(graph, naming, self._tensorflows, node, is_shown=is_shown):
            self._refusals.add(f"its {node} {doubt} {naming.host.name}'s", _RENAME)
        return False
