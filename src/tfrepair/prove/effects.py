"""What an initialiser or a finaliser does, as far as its references show."""

from collections.abc import Iterator
from dataclasses import dataclass

from tfrepair.facts.initialisers import adds_file, is_confined, is_piece, is_private, is_repeatable
from tfrepair.isa.flow import Act, Handling
from tfrepair.model.provenance import Provenance
from tfrepair.model.references import Use
from tfrepair.prove.graph import Edge, Graph, Node
from tfrepair.prove.naming import Naming, is_runtime
from tfrepair.prove.variables import AT_EXIT
from tfrepair.symbols.abi import is_destructor, is_laid_out, is_precompiled, is_structor
from tfrepair.symbols.components import proto_file
from tfrepair.symbols.names import demangle, is_from_header


@dataclass
class Routine:
    node: Node
    uses: list[tuple[Node, Edge]]  # of itself and of the statics that it calls, each with its user


class Effects:
    def __init__(self, graph: Graph, naming: Naming, tensorflows: Provenance) -> None:
        self._graph, self._image = graph, graph.image
        self._naming, self._tensorflows = naming, tensorflows

    def uses(self, routine: Node, *, deep: bool, runtime: bool = True) -> list[tuple[Node, Edge]]:
        """Follow the code of its own file; if `deep`, any that TensorFlow's does not replace.

        Without `runtime`, stop at those functions of the runtime that are known to be confined.
        """
        parts, uses = {routine: None}, []
        pending = [routine]
        for part in pending:
            for edge in self._graph.edges(part):
                uses.append((part, edge))
                node = edge.node
                if node and node.code and node not in parts and not self._graph.is_shared(edge):
                    beyond = deep and (runtime or not is_confined(node.name))
                    if beyond or (node.internal and not edge.name and self._is_helper(part, edge)):
                        parts[node] = None
                        pending.append(node)
        return uses

    def _is_helper(self, user: Node, edge: Edge) -> bool:
        """Whether `user` calls it or hands it to `atexit`, and does not just keep its address."""
        return edge.use is Use.BRANCH or any(
            "atexit" in name for name, _ in self.passes(user, edge)
        )

    def _handlings(self, user: Node, edge: Edge) -> list[Handling]:
        if edge.reference is None or edge.use is not Use.ADDRESS:
            return []
        return self._graph.handlings(user, edge.reference)

    def passes(self, user: Node, edge: Edge) -> Iterator[tuple[str, int]]:
        """The functions that are given this very address, each with the argument's number."""
        passed = [h for h in self._handlings(user, edge) if h.act is Act.PASS and not h.is_indexed]
        calls = self._graph.callees(user) if passed else {}
        return ((calls.get(h.site, ""), h.argument) for h in passed if not h.value.offset)

    def constructed(self, routine: Routine) -> set[Node]:
        """The copy's variables that it sets up. C++ leaves that to the file that defines them."""
        found = set()
        for user, edge in routine.uses:
            node, name = edge.node, edge.label
            if not node or node.code or edge.address != node.start or node.internal:
                continue
            stray = self._naming.is_stray(name) and not is_from_header(name)
            if name in self._naming.strong or stray:
                if any(self._sets_up(node, name, *call) for call in self.passes(user, edge)):
                    found.add(node)
        return found

    def _sets_up(self, variable: Node, name: str, callee: str, argument: int) -> bool:
        """Whether passing it so registers its destructor or its .proto, or constructs it."""
        if callee == AT_EXIT:
            return argument == 1
        if adds_file(callee):
            return proto_file(name) is not None
        constructs = is_structor(callee) and not is_destructor(callee)
        return argument == 0 and constructs and self._image.is_state(variable.start)

    def has_namesake(self, routine: Node) -> bool:
        """Whether TensorFlow has an initialiser of this name and size."""
        return (routine.name, routine.end - routine.start) in self._tensorflows.initialisers

    def _is_tensorflows(self, routine: Node) -> bool:
        """Whether TensorFlow has run the same. Its size says nothing of a separate piece."""
        delegates = any(is_piece(edge.label) for edge in self._graph.edges(routine))
        return bool(routine.shared) or (self.has_namesake(routine) and not delegates)

    def unexplained(self, routine: Routine) -> str | None:
        """What it does that the wheel's code could have, since one file may hold both.

        It may set up the copy's variables. In a file that may be TensorFlow's, it may also use what
        protobuf and abseil keep for themselves. No name of a file excuses more than that.
        """
        image, node, sources = self._image, routine.node, self._tensorflows.sources
        if self._is_tensorflows(node):
            return None
        source = image.sources.get(node.unit, ".o")
        unnamed = not image.stripped and (not sources or source.endswith(".o"))
        inside = unnamed or source in sources or self._naming.is_library_code(node.name)
        constructed = self.constructed(routine)
        tables = sum(proto_file(variable.name) is not None for variable in constructed)
        for user, edge in self.uses(node, deep=True, runtime=False):
            name, target = edge.label, edge.node
            is_call = edge.use is Use.BRANCH
            if is_call and adds_file(name) and (tables := tables - 1) < 0 and not inside:
                return "registers a .proto file that is not the copy's"
            if (not name and not target) or is_confined(name) or target in constructed:
                continue
            if is_call:
                leaves = not target or self._graph.is_shared(edge)  # code that stays is followed
                if leaves and not self._is_harmless(name, inside):
                    return f"calls {target or demangle(name)}"
            elif target and target.code:
                known = self._naming.is_library_code(name) or is_runtime(name)
                if not (known or is_destructor(name) or self._is_helper(user, edge)):
                    if user is node:
                        return f"hands on {target}"
            elif act := self._act_on_variable(user, edge, inside):
                return f"{act} {target or demangle(name)}"
        return None

    def _is_harmless(self, function: str, inside: bool) -> bool:
        """Whether it does no more than make or destroy its object, or is not for others to call."""
        return is_repeatable(function) or (
            self._naming.is_of_a_library(function)
            and (is_structor(function) or (inside and is_private(function)))
        )

    def _act_on_variable(self, user: Node, edge: Edge, inside: bool) -> str | None:
        name, variable, naming = edge.label, edge.node, self._naming
        if is_laid_out(name) or is_repeatable(name):
            return None
        if variable and not self._image.is_state(edge.address):
            return None
        if variable and not self._graph.is_shared(edge):
            if is_precompiled(name):  # as std::cout is, in a runtime that was linked statically
                return "uses"
            if not name or naming.is_library_code(name) or self._tensorflows.has_static("", name):
                return None
            makers = (callee for callee, argument in self.passes(user, edge) if argument == 0)
            public = (callee for callee in makers if is_structor(callee) and not is_private(callee))
            return "makes" if any(map(naming.is_of_a_library, public)) else None
        if not naming.is_of_a_library(name):
            return "uses"
        return "changes" if not inside and self.changes(user, edge) else None

    def changes(self, user: Node, edge: Edge) -> bool:
        if not self._image.is_state(edge.address):
            return False
        return edge.use is Use.STORE or any(h.act is Act.STORE for h in self._handlings(user, edge))

    def act_on_copy(self, routine: Routine, *, sparing: bool) -> str | None:
        """What it does that could change TensorFlow's state; if `sparing`, on a second run."""
        for user, edge in self.uses(routine.node, deep=True):
            node = edge.node
            if not node or not self._graph.is_shared(edge):
                continue
            if node.code:
                # What it destroys is judged by itself.
                if not (sparing and (is_repeatable(edge.label) or is_destructor(edge.label))):
                    return f"calls {node}"
            elif self._image.is_state(edge.address):
                if self.changes(user, edge):
                    return f"changes {node}"
                callees = (name for name, _ in self.passes(user, edge))
                if any(name == AT_EXIT or not is_runtime(name) for name in callees):
                    return f"passes on {node}"
        return None
