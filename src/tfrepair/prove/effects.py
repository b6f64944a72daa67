"""What an initialiser or a finaliser does, as far as its references show."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass

from tfrepair.facts.initialisers import (
    adds_file,
    is_confined,
    is_piece,
    is_private,
    is_repeatable,
)
from tfrepair.isa.flow import Act, Handling
from tfrepair.model.provenance import Provenance
from tfrepair.model.references import Use
from tfrepair.prove.graph import Edge, Graph, Node
from tfrepair.prove.naming import Naming, is_runtime
from tfrepair.prove.ownership import Ownership
from tfrepair.prove.reach import reach
from tfrepair.prove.variables import AT_EXIT
from tfrepair.symbols.abi import VTABLES, is_destructor, is_laid_out, is_precompiled, is_structor
from tfrepair.symbols.components import proto_file
from tfrepair.symbols.names import demangle, is_cxx, is_from_header


@dataclass
class Routine:
    node: Node
    uses: list[tuple[Node, Edge]]  # of itself and of the statics that it calls, each with its user


class Effects:
    def __init__(
        self, graph: Graph, naming: Naming, ownership: Ownership, tensorflows: Provenance
    ) -> None:
        self._graph, self._image = graph, graph.image
        self._naming, self._ownership, self._tensorflows = naming, ownership, tensorflows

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
        """The first thing that it refers to which is not shown to be the copy's.

        One file may hold code of both sides. In one that may be TensorFlow's, a routine may also
        use what protobuf and abseil keep for themselves. No name of a file excuses more than that.
        """
        image, node, sources = self._image, routine.node, self._tensorflows.sources
        if self._is_tensorflows(node):
            return None
        source = image.sources.get(node.unit, ".o")
        unnamed = not image.stripped and (not sources or source.endswith(".o"))
        inside = unnamed or source in sources or self._naming.is_library_code(node.name)
        constructed, uses = self.constructed(routine), self.uses(node, deep=True, runtime=False)
        if core := [v for v in constructed if not (inside or self._naming.is_of_a_library(v.name))]:
            return f"gives {min(map(str, core))} a value of its own"
        parts = self._code(node, uses)
        tables = sum(proto_file(variable.name) is not None for variable in constructed)
        for user, edge in uses:
            name, target = edge.label, edge.node
            if edge.use is Use.BRANCH and adds_file(name):
                if (tables := tables - 1) < 0 and not inside:
                    return "registers a .proto file that is not the copy's"
            if edge.is_thread_base:
                return "uses a thread-local variable"
            if is_confined(name) or target in constructed or not (name or target):
                continue
            if not target or self._graph.is_shared(edge):
                act = self._act_outside(user, edge, inside)
            elif target.code:  # it is followed
                act = "hands on" if user is node and self._hands_on(user, edge) else None
            else:
                is_known = self._is_copys(target, edge.address, source)
                act = None if is_known or self._is_inert(user, edge, target, parts) else "uses"
            if act:
                return f"{act} {target or demangle(name)}"
        for code in parts:
            if code is node or not self._naming.is_library_code(code.name):
                if self._graph.function(code).controls():
                    return "sets a mode of the processor, or calls the kernel"
                if self._calls_blindly(code):
                    return "calls through a pointer"
        return None

    def _code(self, routine: Node, uses: list[tuple[Node, Edge]]) -> dict[Node, None]:
        """The routine, and the functions that run for it and are not replaced."""
        edges = (e for _, e in uses if not self._graph.is_shared(e) and not is_confined(e.label))
        return dict.fromkeys((routine, *(e.node for e in edges if e.node and e.node.code)))

    def _act_outside(self, user: Node, edge: Edge, inside: bool) -> str | None:
        """What it does with an import, or with something that will be TensorFlow's."""
        name, target = edge.label, edge.node
        is_librarys = self._naming.is_of_a_library(name)
        if is_laid_out(name) or is_repeatable(name):
            return None
        if target.code if target else (edge.use is Use.BRANCH or demangle(name).count("(")):
            is_harmless = is_librarys and (is_structor(name) or (inside and is_private(name)))
            return None if is_harmless else "calls"
        if target and not self._image.is_state(edge.address):
            return None
        if not is_librarys:
            return "uses"
        return "changes" if not inside and self.changes(user, edge) else None

    def _hands_on(self, user: Node, edge: Edge) -> bool:
        name = edge.label
        known = self._naming.is_library_code(name) or is_runtime(name) or is_destructor(name)
        return not (known or self._is_helper(user, edge))

    def _is_copys(self, data: Node, address: int, source: str) -> bool:
        """Whether its name shows that a variable or a table is the copy's, or the compiler's."""
        naming, tensorflows, name = self._naming, self._tensorflows, data.name
        if is_precompiled(name):  # as std::cout is, in a runtime that was linked statically
            return not self._image.is_state(address)
        return bool(name) and (
            naming.is_library_code(name)
            or naming.stays(name)
            or (is_runtime(name) and not is_cxx(name))
            or (is_laid_out(name) and not name.startswith((*VTABLES, "_ZGV", "??_7")))
            or tensorflows.has_static(source if source in tensorflows.sources else "", name)
        )

    def _is_inert(self, user: Node, edge: Edge, data: Node, parts: Container[Node]) -> bool:
        """Whether it leads to no code, and nothing that stays can tell what was written to it."""
        image = self._image
        if data.names and image.has_pointers(data.start, data.end):
            return False
        if not image.is_state(edge.address):
            return True
        if not data.names:
            return not self._ownership.serves_others(range(edge.address, edge.address + 1), parts)
        makers = (callee for callee, argument in self.passes(user, edge) if argument == 0)
        if any(self._naming.is_of_a_library(name) and not is_private(name) for name in makers):
            return False  # the object may be there for what its constructor does
        span = range(data.start, data.end)
        return data.internal and not self._ownership.serves_others(span, parts)

    def _calls_blindly(self, code: Node) -> bool:
        """Whether it calls what no reference shows. Without a PLT, an address is fetched first."""
        if not self._graph.calls_unknown(code):
            return False
        edges = (edge for part in self._graph.parts(code) for edge in self._graph.edges(part))
        named = (edge for edge in edges if edge.pointer or (edge.node and edge.node.code))
        known = {edge.reference.site for edge in named if edge.reference}
        function = self._graph.function(code)
        computed = ((site, step.through) for site, step in function.calls() if step.target is None)
        origins = (function.origins(site, held) if held else {site} for site, held in computed)
        return not all(map(known.issuperset, origins))

    def changes(self, user: Node, edge: Edge) -> bool:
        if not self._image.is_state(edge.address):
            return False
        return edge.use is Use.STORE or any(h.act is Act.STORE for h in self._handlings(user, edge))

    def act_on_copy(self, routine: Routine, *, sparing: bool) -> str | None:
        """What it does that could change TensorFlow's state; if `sparing`, on a second run."""
        return self._first_act(self.uses(routine.node, deep=True), sparing=sparing)

    def act_on_core(self, routine: Routine, *, directly: bool = False) -> str | None:
        """The same for a second run, and the core alone; if `directly`, by calls alone."""

        def is_followed(edge: Edge, node: Node) -> bool:
            runs = edge.use is Use.BRANCH or not directly
            return runs and node.code and not self._graph.is_shared(edge)

        uses = reach(self._graph, [routine.node] * self._naming.has_core, is_followed)
        of_core = (use for use in uses if not self._naming.is_of_a_library(use[1].label))
        return self._first_act(of_core, sparing=True)

    def _first_act(self, uses: Iterable[tuple[Node, Edge]], *, sparing: bool) -> str | None:
        for user, edge in uses:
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
                if not self._naming.is_of_a_library(edge.label):  # it may free what that points to
                    return f"uses {node}"
        return None
