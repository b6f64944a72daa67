"""Which initialisers and finalisers to retire.

The copy's would run a second time on TensorFlow's objects, and the wheel's must still run. So one
is retired only on evidence that it is the copy's, and one that acts on the copy is kept only on
evidence that it is the wheel's. Anything between is a refusal.
"""

from collections.abc import Container, Iterator
from dataclasses import dataclass

from tfrepair.facts.initialisers import adds_file, is_effectless, is_repeatable
from tfrepair.facts.tensorflow import registers_op
from tfrepair.isa.flow import Act, Handling
from tfrepair.model.provenance import Provenance
from tfrepair.model.references import Use
from tfrepair.prove.graph import Edge, Graph, Node
from tfrepair.prove.naming import Naming, is_runtime
from tfrepair.prove.ownership import Owner, Ownership
from tfrepair.prove.redirection import Redirection
from tfrepair.prove.refusals import Refusals
from tfrepair.prove.variables import AT_EXIT, is_object
from tfrepair.support.errors import UnsafeRepair
from tfrepair.symbols.abi import is_destructor, is_laid_out, is_precompiled, is_structor
from tfrepair.symbols.components import proto_file
from tfrepair.symbols.names import demangle, is_cxx, is_from_header

_NEW_AND_DELETE = ("_Zn", "_Zd", "??2", "??3", "??_U", "??_V")
_UNFOLD = "link without folding equal code"
_SEPARATE = "compile the wheel's own code apart from the copy"


@dataclass
class _Routine:
    node: Node
    uses: list[tuple[Node, Edge]]  # of itself and of the statics that it calls, each with its user


class Routines:
    def __init__(
        self,
        graph: Graph,
        naming: Naming,
        ownership: Ownership,
        tensorflows: Provenance,
        refusals: Refusals,
    ) -> None:
        self._refusals = refusals
        self._graph, self._image = graph, graph.image
        self._naming, self._ownership = naming, ownership
        self._tensorflows, self._sources = tensorflows, tensorflows.sources
        nodes = dict.fromkeys(map(graph.node, graph.image.routines.values()))
        self._all = [_Routine(node, self._uses(node, deep=False)) for node in nodes]
        # The others stay whoever owns them, and most do no more than set up iostream.
        self._candidates = [routine for routine in self._all if self._touches_copy(routine)]
        self._owners: dict[Node, Owner] = {}
        copys = (routine for routine in self._candidates if Owner.COPY in self._owner(routine))
        self._parts = {*nodes, *(user for routine in copys for user, _ in routine.uses)}

    def holds(self, node: Node) -> bool:
        """Whether this is a routine, or a static that one calls and that may have to go with it."""
        return node in self._parts

    def settle(self, redirection: Redirection) -> dict[int, str]:
        """Trace those that stay, and return the others by their place in the loader's list."""
        going, refused = [], set()
        for routine in self._candidates:
            refused.add(routine.node)
            with self._refusals.gathering():
                going += [routine] * self._must_go(routine)
                refused.remove(routine.node)
        while True:
            leaving = refused.union(routine.node for routine in going)
            kept = [routine for routine in self._all if routine.node not in leaving]
            redirection.trace(routine.node for routine in kept)
            # Keeping one makes more code live, which may need what another sets up.
            guards = {edge.label for routine in kept for _, edge in routine.uses}
            needed = [r for r in going if self._is_needed(r, redirection.live, guards)]
            if not needed:
                break
            going = [routine for routine in going if routine not in needed]
        names = {routine.node.start: str(routine.node) for routine in going}
        retired = {place: names[at] for place, at in self._image.routines.items() if at in names}
        if len(retired) > len(going):
            listed = list(retired.values())
            reason = (
                f"the linker has folded {max(listed, key=listed.count)} with another initialiser"
            )
            self._refusals.add(reason, _UNFOLD)
        return retired

    def _uses(self, routine: Node, *, deep: bool, runtime: bool = True) -> list[tuple[Node, Edge]]:
        """Follow the code of its own file; if `deep`, any that TensorFlow's does not replace."""
        parts, uses = {routine: None}, []
        pending = [routine]
        for part in pending:
            for edge in self._graph.edges(part):
                uses.append((part, edge))
                node = edge.node
                if node and node.code and node not in parts and not self._graph.is_shared(edge):
                    beyond = deep and (runtime or not _is_runtime_code(node.name))
                    if beyond or (node.internal and not edge.name and self._is_helper(part, edge)):
                        parts[node] = None
                        pending.append(node)
        return uses

    def _is_helper(self, user: Node, edge: Edge) -> bool:
        """Whether `user` calls it or hands it to `atexit`, and does not just keep its address."""
        return edge.use is Use.BRANCH or any(
            "atexit" in name for name, _ in self._passes(user, edge)
        )

    def _handlings(self, user: Node, edge: Edge) -> list[Handling]:
        if edge.reference is None or edge.use is not Use.ADDRESS:
            return []
        return self._graph.handlings(user, edge.reference)

    def _passes(self, user: Node, edge: Edge) -> Iterator[tuple[str, int]]:
        """The functions that are given this very address, each with the argument's number."""
        passed = [h for h in self._handlings(user, edge) if h.act is Act.PASS and not h.is_indexed]
        calls = self._graph.callees(user) if passed else {}
        return ((calls.get(h.site, ""), h.argument) for h in passed if not h.value.offset)

    def _constructed(self, routine: _Routine) -> set[Node]:
        """The copy's variables that it sets up. C++ leaves that to the file that defines them."""
        found = set()
        for user, edge in routine.uses:
            node, name = edge.node, edge.label
            if not node or node.code or edge.address != node.start or node.internal:
                continue
            stray = self._naming.is_stray(name) and not is_from_header(name)
            if name in self._naming.strong or stray:
                if any(self._sets_up(node, name, *call) for call in self._passes(user, edge)):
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

    def _owner(self, routine: _Routine) -> Owner:
        if routine.node not in self._owners:
            self._owners[routine.node] = self._find_owner(routine)
        return self._owners[routine.node]

    def _find_owner(self, routine: _Routine) -> Owner:
        node, ownership = routine.node, self._ownership
        if node.shared:
            return Owner.COPY
        owner = ownership.unit_owner(node.unit) | ownership.named_owner(node)
        if node.unit in self._image.whole_units and owner is Owner.WHEEL:
            return owner
        if self._constructed(routine):
            owner |= Owner.COPY
        if owner is Owner.UNKNOWN:
            owner = ownership.owner_of_statics(self._statics(routine))
        if owner is Owner.UNKNOWN and self._has_twin(routine):
            return Owner.COPY
        return owner

    def _has_twin(self, routine: _Routine) -> bool:
        """Whether TensorFlow has this very routine, as for a file that defines nothing else.

        It has the same name and size, and the two files have the same statics.
        """
        node, tensorflows = routine.node, self._tensorflows
        if (node.name, node.end - node.start) not in tensorflows.initialisers:
            return False
        source = self._image.sources.get(node.unit, "")
        if names := [self._graph.node(span.start).name for span in self._statics(routine)]:
            return all(tensorflows.has_static(source, name) for name in names)
        return source in self._sources and not tensorflows.has_static(source, "")

    def _statics(self, routine: _Routine) -> Iterator[range]:
        for user, edge in routine.uses:
            node = edge.node
            if node and node.internal and not node.code and self._image.is_state(edge.address):
                whole = edge.use is not Use.ADDRESS or edge.address == node.start
                made = (is_object(*call) for call in self._passes(user, edge))
                if not node.names and (edge.use is Use.STORE or any(made)):
                    yield range(edge.address, edge.address + 1)
                elif node.names and whole and not is_runtime(node.name):
                    yield range(node.start, node.end)

    def _must_go(self, routine: _Routine) -> bool:
        """Whether it is the copy's alone. Raises UnsafeRepair if it can neither go nor stay."""
        node, owner = routine.node, self._owner(routine)
        work = self._own_work(routine)
        if Owner.COPY in owner:
            work = work or self._unexplained(routine)
            if owner is Owner.COPY and not work:
                return True
            if self._act_on_copy(routine, sparing=False):
                work = work or "lies in one object file with the wheel's own code"
                way_out = self._image.stripped.way_out if self._image.stripped else _SEPARATE
                raise UnsafeRepair(f"{node} initialises the copy, and also {work}", way_out)
            return False
        if owner is Owner.WHEEL or work or not (act := self._act_on_copy(routine, sparing=True)):
            return False
        if self._is_new_to_tensorflow(node) or self._is_guarded(routine):
            return False
        if len({name.partition(".")[0] for name in node.names}) > 1:
            raise UnsafeRepair(f"the linker has folded {node} with other code", _UNFOLD)
        stripped = self._image.stripped
        raise UnsafeRepair(
            f"{node} {act} at start-up or exit, and nothing shows whether that initialiser is the"
            " copy's or the wheel's" + (f": {stripped.reason}" if stripped else ""),
            stripped.way_out if stripped else self._image.unit_advice,
        )

    def _touches_copy(self, routine: _Routine) -> bool:
        """Whether there is any reason to retire it. One that is left to run does as it did."""
        if routine.node.shared or any(self._is_copys(edge) for _, edge in routine.uses):
            return True
        return any(self._graph.is_shared(edge) for _, edge in self._uses(routine.node, deep=True))

    def _is_copys(self, edge: Edge) -> bool:
        if self._graph.is_shared(edge):
            return True
        if not edge.node or is_runtime(edge.label):
            return False
        by_name = self._naming.is_library_code(edge.label)
        return by_name or self._ownership.is_private_state(edge.node, edge.address)

    def _own_work(self, routine: _Routine) -> str | None:
        """What it does that no file of the copy could."""
        for _, edge in routine.uses:
            node = edge.node
            if registers_op(edge.label) or self._naming.host.is_op_definition(edge.label):
                return "registers an op or a kernel"
            if node and not self._graph.is_shared(edge) and self._ownership.is_wheels(node):
                return f"uses {node}"
        return None

    def _unexplained(self, routine: _Routine) -> str | None:
        """What it does that is not shown to be the copy's, since its file may hold other code too.

        One of a source file that TensorFlow has may do anything within C++. Any other may only set
        up the copy's variables. Where TensorFlow names no file, it may also work within the copy.
        """
        image, node = self._image, routine.node
        source = image.sources.get(node.unit, ".o")
        if node.shared:
            return None
        if source in self._sources or self._naming.is_library_code(node.name):
            return self._foreign_call(routine)
        within = not image.stripped and (not self._sources or source.endswith(".o"))
        constructed = self._constructed(routine)
        tables = sum(proto_file(variable.name) is not None for variable in constructed)
        for user, edge in self._uses(node, deep=True, runtime=False):
            name, target = edge.label, edge.node
            if edge.use is Use.BRANCH:
                if adds_file(name) and (tables := tables - 1) < 0 and not within:
                    return "registers a .proto file that is not the copy's"
                if not self._is_harmless_call(edge, within):
                    return f"calls {demangle(name)}"
            elif not target:
                if name and not is_laid_out(name) and not self._is_harmless_call(edge, within):
                    if not self._naming.is_library_code(name):
                        return f"uses {demangle(name)}"
            elif target.code:
                known = self._is_copys(edge) or is_runtime(name) or is_destructor(name)
                if not known and user is node and not self._is_helper(user, edge):
                    return f"hands on {target}"
            elif not within and target.shared and target not in constructed:
                if self._changes(user, edge):
                    return f"changes {target}"
        return None

    def _foreign_call(self, routine: _Routine) -> str | None:
        """A call out of the library and of TensorFlow, whose effect TensorFlow's may not have."""
        node = routine.node
        if (node.name, node.end - node.start) in self._tensorflows.initialisers:
            return None
        imports = (e.label for _, e in routine.uses if e.use is Use.BRANCH and not e.node)
        foreign = (n for n in imports if n and not (is_cxx(n) or is_runtime(n) or is_effectless(n)))
        return next((f"calls {name}" for name in foreign), None)

    def _is_harmless_call(self, edge: Edge, within: bool) -> bool:
        """Whether it does no more than make or destroy its object. Code that stays is followed."""
        name = edge.label
        if edge.node and not self._graph.is_shared(edge):
            return True
        if is_runtime(name) or name.startswith(_NEW_AND_DELETE) or is_repeatable(name):
            return True
        return (within and bool(edge.node)) or (
            is_structor(name) and self._naming.is_of_a_library(name)
        )

    def _changes(self, user: Node, edge: Edge) -> bool:
        if not self._image.is_state(edge.address):
            return False
        return edge.use is Use.STORE or any(h.act is Act.STORE for h in self._handlings(user, edge))

    def _act_on_copy(self, routine: _Routine, *, sparing: bool) -> str | None:
        """What it does that could change TensorFlow's state; if `sparing`, on a second run."""
        for user, edge in self._uses(routine.node, deep=True):
            node = edge.node
            if not node or not self._graph.is_shared(edge):
                continue
            if node.code:
                # What it destroys is judged by itself.
                if not (sparing and (is_repeatable(edge.label) or is_destructor(edge.label))):
                    return f"calls {node}"
            elif self._image.is_state(edge.address):
                if self._changes(user, edge):
                    return f"changes {node}"
                callees = (name for name, _ in self._passes(user, edge))
                if any(name == AT_EXIT or not is_runtime(name) for name in callees):
                    return f"passes on {node}"
        return None

    def _is_new_to_tensorflow(self, node: Node) -> bool:
        """Whether TensorFlow has no source file of its name left over, and so cannot have run it.

        That counts only if it does have the names of the files that are shown to be the copy's.
        """
        sources = self._image.sources
        name = sources.get(node.unit, ".o")  # GNU ld calls a file that has no name by its object
        if not self._sources or name.endswith(".o"):
            return False
        units = {other.node.unit for other in self._all if Owner.COPY in self._owner(other)}
        known = [sources[unit] for unit in units if unit in sources]
        if known and self._sources.keys().isdisjoint(known):
            return False
        return known.count(name) >= self._sources.get(name, 0)

    def _is_guarded(self, routine: _Routine) -> bool:
        """Whether it is clang's routine for one inline variable, which a rebuild has too."""
        labels = (edge.label for _, edge in routine.uses)
        guards = [name for name in labels if name.startswith("_ZGV") and name[4:5] != "Z"]
        return bool(guards) and routine.node.name.startswith("__cxx_global_var_init")

    def _is_needed(self, routine: _Routine, live: Container[Node], guards: Container[str]) -> bool:
        """Whether one of the copy's must stay after all. Raises UnsafeRepair if it cannot."""
        # Whoever needs the C++ runtime's own state, such as std::cout, sets it up for itself.
        for user, edge in self._uses(routine.node, deep=True, runtime=False):
            node = edge.node
            if not node or node.code or node.shared or not self._image.is_state(edge.address):
                continue
            used = self._is_used(user, edge, node, live)
            guard = node.name if node.name.startswith("_ZGV") else "_ZGV" + node.name[2:]
            if not used or guard in guards or guard.startswith("_ZGVZ"):
                continue  # every user of an inline variable sets it up, under a guard
            if self._is_guarded(routine) or not self._act_on_copy(routine, sparing=False):
                return True
            reason = f"{routine.node} initialises the copy, and also sets up {node}"
            self._refusals.add(f"{reason}, which the wheel's code uses", _SEPARATE)
            break
        return False

    def _is_used(self, user: Node, edge: Edge, variable: Node, live: Container[Node]) -> bool:
        """Whether this edge may set up a variable that live code uses."""
        if not variable.names:
            if not self._changes(user, edge):
                return False
            span = range(edge.address, edge.address + 1)
            return Owner.WHEEL in self._ownership.owner_of_statics([span])
        if variable not in live or is_runtime(variable.name) or edge.use is Use.LOAD:
            return False
        stays = self._naming.stays(variable.name)
        return variable.internal or not stays or self._changes(user, edge)


def _is_runtime_code(name: str) -> bool:
    return is_precompiled(name) or name.startswith(_NEW_AND_DELETE)
