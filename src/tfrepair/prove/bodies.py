"""Which definitions of TensorFlow's names are the copy's, and which the op's own changed versions.

A name alone is no evidence. A function is replaced if its state shows that it is the copy's. What
replaced code can tell by its address goes along, so that it has one address. Any other function
stays, with its references redirected: it then does what it did, whoever wrote it.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, starmap

from tfrepair.isa.flow import Act
from tfrepair.model import Component, Names, Share
from tfrepair.model.references import Use
from tfrepair.prove.addresses import Addresses
from tfrepair.prove.graph import Edge, Graph, Node
from tfrepair.prove.naming import Naming, is_runtime
from tfrepair.prove.reach import reach
from tfrepair.prove.refusals import Refusals
from tfrepair.prove.statics import Static, source_of, whose
from tfrepair.prove.threads import is_nameless_slot, thread_variables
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
        self._whole = set(map(naming.component, strong)).intersection(_WHOLE)
        self._with_state = {naming.component(n) for n in strong if image.is_state(data[n])}
        self._embedded: set[Component] = set()  # it is shown to have some of their files
        self._data = {n: graph.node(at) for n, at in data.items() if self._is_of_files(n)}
        self._variables = {node for node in self._data.values() if image.is_state(node.start)}
        names = () if self._whole >= share.components else naming.strong - data.keys()
        code = (n for n in names if n in defined and image.is_code(defined[n]))
        self._functions = {
            n: graph.node(defined[n]) for n in sorted(filter(self._is_of_files, code))
        }

    def _is_of_files(self, name: str) -> bool:
        return self._naming.component(name) not in self._whole

    def own(self) -> Names:
        """Return the duplicate functions and constants that nothing shows to be the copy's."""
        going = set(self._variables)
        stateless = set[Node]()
        for name, function in self._functions.items():
            if not (verdicts := set(map(self._whose, self._state(function)))):
                stateless.add(function)
            elif self._is_copys(self._naming.component(name), function, verdicts):
                going.add(function)
        has_files = self._embedded or self._variables
        going.update(filter(self._hands_out_static, stateless) if has_files else ())
        used = self._take_along(going, stateless)
        staying = (node for node in self._functions.values() if node not in going)
        own = self._naming.strong.intersection(name for node in staying for name in node.names)
        return own.union(n for n, node in self._data.items() if self._stays(n, node, own, used))

    def _whose(self, variable: Node) -> Static:
        return whose(self._graph, self._naming, self._tensorflows, variable)

    def _is_copys(self, component: Component, function: Node, verdicts: set[Static]) -> bool:
        if Static.TENSORFLOWS in verdicts:
            self._embedded.add(component)
            return True
        if Static.UNKNOWN in verdicts and component in self._with_state:
            return True
        if verdicts != {Static.OWN}:
            host, stripped = self._naming.host.name, self._image.stripped
            reason = f"{function} keeps state, and nothing shows that it is {host}'s code"
            self._refusals.add(reason, stripped.way_out if stripped else _RENAME)
        return False

    def _private_edges(self, function: Node) -> Iterator[tuple[Node, Edge]]:
        """Its edges and those of what it alone brings, short of TensorFlow's exports."""
        graph, is_state = self._graph, self._image.is_state

        def is_followed(edge: Edge, node: Node) -> bool:
            is_table = bool(node.names) and not is_state(edge.address)
            return not graph.is_shared(edge) and (node.code or is_table)

        return (
            pair for pair in reach(graph, [function], is_followed) if not graph.is_shared(pair[1])
        )

    def _state(self, function: Node) -> Iterator[Node]:
        """The variables that it reaches, short of the runtime's."""
        for user, edge in self._private_edges(function):
            found = set()
            if is_nameless_slot(edge):
                found = thread_variables(self._graph, self._addresses, user, edge)
            elif edge.node and not edge.node.code and self._image.is_state(edge.address):
                found = {edge.node}
            yield from (n for n in found if not n.shared and not (n.names and is_runtime(n.name)))

    def _hands_out_static(self, function: Node) -> bool:
        """Whether it gives away an address in a file that has the name of one of TensorFlow's.

        TensorFlow's version gives away its own, to code and variables that the library cannot see.
        """
        graph, image = self._graph, self._image
        for user, edge in self._addresses_in(function):
            node = edge.node
            if not (node and node.names and self._addresses.variables.is_static(node)):
                continue
            if source_of(image, node) in self._tensorflows.sources:
                for use in self._addresses.pointer_uses(user, edge):
                    if use.act is not Act.PASS or graph.callees(user).get(use.site) in graph.shared:
                        return True
        return False

    def _take_along(self, going: set[Node], stateless: set[Node]) -> set[Node]:
        """Add to `going` what has an address that it may compare, and return all that it uses."""
        graph, is_static = self._graph, self._addresses.variables.is_static

        def is_followed(_: Edge, node: Node) -> bool:
            if node.shared and not self._is_of_files(node.shared):
                return False
            return node.code or (bool(node.names) and (node.internal or not is_laid_out(node.name)))

        def is_tied(function: Node, taken: set[Node | None]) -> bool:
            uses = ((u, e) for u, e in self._addresses_in(function) if e.node in taken)
            statics = ((u, e) for u, e in uses if e.node and e.node.names and is_static(e.node))
            return function in taken or any(starmap(self._addresses.pointer_uses, statics))

        while True:
            edges = [edge for _, edge in reach(graph, going, is_followed) if edge.node]
            taken = {edge.node for edge in edges if edge.use is not Use.BRANCH}
            taken.update(self._types_of(taken))
            more = {f for f in stateless - going if is_tied(f, taken)} if taken else set()
            if not (more := more | set(self._routines_of(taken)) - going):
                break
            going |= more
        statics = (node for node in taken if node and node.names and not node.code)
        places = {node.end for node in statics if is_static(node)}
        if self._image.stripped:  # its statics look like literals, which linkers merge
            places.update(edge.address for edge in edges if edge.node and not edge.node.names)
        self._refuse_untold(stateless - going, places)
        return {edge.node for edge in edges if edge.node}

    def _files_of(self, used: Iterable[Node | None]) -> set[int]:
        """The object files that have one of these as a static variable."""
        statics = (node for node in used if node and node.internal and not node.code)
        return {node.unit for node in statics if self._image.is_state(node.start)} - {0}

    def _types_of(self, used: Iterable[Node | None]) -> list[Node]:
        """The types that are local to those files. A `catch` names them where no edge shows it."""
        units = self._files_of(used)
        types = self._image.definitions.containing("_ZTI") if units else ()
        return [node for _, at in types if (node := self._graph.node(at)).unit in units]

    def _routines_of(self, used: Iterable[Node | None]) -> Iterator[Node]:
        """The initialisers of those files, and of others that have the name of TensorFlow's."""
        image, units = self._image, self._files_of(used)
        for routine in (
            map(self._graph.node, image.routines.values()) if units or self._variables else ()
        ):
            if (
                routine.unit in units
                or image.sources.get(routine.unit) in self._tensorflows.sources
            ):
                yield routine

    def _refuse_untold(self, staying: set[Node], places: set[int]) -> None:
        """Each place may be a constant of a function's own, or belong to a static of the copy."""
        stripped = self._image.stripped
        for function in sorted(staying, key=lambda node: node.start) if places else ():
            uses = ((u, e) for u, e in self._addresses_in(function) if e.address in places)
            nameless = ((u, e) for u, e in uses if e.node and not (e.node.names or e.node.code))
            handlings = chain.from_iterable(starmap(self._addresses.pointer_uses, nameless))
            if any(use.act in (Act.KEEP, Act.COMPARE) for use in handlings):
                reason = f"{function} keeps an address that may be of a static constant of the copy"
                self._refusals.add(reason, stripped.way_out if stripped else "")

    def _addresses_in(self, function: Node) -> Iterator[tuple[Node, Edge]]:
        return ((u, e) for u, e in self._private_edges(function) if e.use is Use.ADDRESS)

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
