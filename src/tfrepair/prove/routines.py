"""Which initialisers and finalisers to retire.

The copy's would run a second time on TensorFlow's objects, and the wheel's must still run. So one
is retired only on evidence that it is the copy's, and one that acts on the copy is kept only on
evidence that it is the wheel's. Anything between is a refusal.
"""

from collections.abc import Container, Iterator

from tfrepair.facts.tensorflow import registers_op
from tfrepair.model.provenance import Provenance
from tfrepair.model.references import Use
from tfrepair.prove.effects import Effects, Routine
from tfrepair.prove.graph import Edge, Graph, Node
from tfrepair.prove.naming import Naming, is_runtime
from tfrepair.prove.ownership import Owner, Ownership
from tfrepair.prove.redirection import Redirection
from tfrepair.prove.refusals import Refusals
from tfrepair.prove.repeats import Repeats
from tfrepair.prove.variables import is_object
from tfrepair.support.errors import UnsafeRepair

_UNFOLD = "link without folding equal code"
_BESIDE_OWN = (
    "leave that file out if it is the host's, or else move its code to a file that defines"
    " a function in a namespace of the wheel's own"
)
_LEAVE_OUT = "leave out the host's file that has it, or rename it if it is the wheel's own"
_REGISTERS_OP = "registers an op or a kernel"
_SEPARATE = "compile the wheel's own code apart from the copy"
_PLAIN = f"{_SEPARATE}, and the copy without instrumentation such as -fprofile-generate"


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
        self._effects = Effects(graph, naming, ownership, tensorflows)
        self._repeats = Repeats(graph, naming, tensorflows)
        nodes = dict.fromkeys(map(graph.node, graph.image.routines.values()))
        self._all = [Routine(node, self._effects.uses(node, deep=False)) for node in nodes]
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

    def _owner(self, routine: Routine) -> Owner:
        if routine.node not in self._owners:
            self._owners[routine.node] = self._find_owner(routine)
        return self._owners[routine.node]

    def _find_owner(self, routine: Routine) -> Owner:
        node, ownership = routine.node, self._ownership
        if node.shared:
            return Owner.COPY
        owner = ownership.unit_owner(node.unit) | ownership.named_owner(node)
        if node.unit in self._image.whole_units and owner is Owner.WHEEL:
            if not ownership.may_be_cores(node.unit):
                return owner
            owner = Owner.UNKNOWN
        if self._effects.constructed(routine):
            owner |= Owner.COPY
        if owner is Owner.UNKNOWN:
            owner = ownership.owner_of_statics(self._statics(routine))
        if owner is Owner.UNKNOWN and self._has_twin(routine):
            return Owner.COPY
        return owner

    def _has_twin(self, routine: Routine) -> bool:
        """Whether TensorFlow has this very routine, as for a file that defines nothing else.

        It has the same name and size, and the two files have the same statics. That says nothing of
        the key under which one registers something with the core.
        """
        node, tensorflows = routine.node, self._tensorflows
        if not self._effects.has_namesake(node) or self._effects.act_on_core(
            routine, directly=True
        ):
            return False
        source = self._image.sources.get(node.unit, "")
        if names := [self._graph.node(span.start).name for span in self._statics(routine)]:
            return all(tensorflows.has_static(source, name) for name in names)
        return source in self._sources and not tensorflows.has_static(source, "")

    def _statics(self, routine: Routine) -> Iterator[range]:
        for user, edge in routine.uses:
            node = edge.node
            if node and node.internal and not node.code and self._image.is_state(edge.address):
                whole = edge.use is not Use.ADDRESS or edge.address == node.start
                made = (is_object(*call) for call in self._effects.passes(user, edge))
                if not node.names and (edge.use is Use.STORE or any(made)):
                    yield range(edge.address, edge.address + 1)
                elif node.names and whole and not is_runtime(node.name):
                    yield range(node.start, node.end)

    def _must_go(self, routine: Routine) -> bool:
        """Whether it is the copy's alone. Raises UnsafeRepair if it can neither go nor stay."""
        node, owner = routine.node, self._owner(routine)
        work = self._own_work(routine)
        if Owner.COPY in owner:
            change = _SEPARATE if work or owner is Owner.BOTH else _PLAIN
            work = work or self._effects.unexplained(routine)
            if owner is Owner.COPY and not work:
                return True
            if self._effects.act_on_copy(routine, sparing=False):
                work = work or "lies in one object file with the wheel's own code"
                way_out = self._image.stripped.way_out if self._image.stripped else change
                raise UnsafeRepair(
                    f"{node} acts on the copy at start-up or exit, and also {work}", way_out
                )
            return False
        if act := self._effects.act_on_core(routine):
            if self._is_guarded(routine) or self._is_wheels_alone(routine, act):
                return False
        elif (
            owner is Owner.WHEEL
            or work
            or not (act := self._effects.act_on_copy(routine, sparing=True))
            or self._is_new_to_tensorflow(node)
            or self._is_guarded(routine)
        ):
            return False
        if len({name.partition(".")[0] for name in node.names}) > 1:
            raise UnsafeRepair(f"the linker has folded {node} with other code", _UNFOLD)
        stripped, is_placed = self._image.stripped, node.unit in self._image.whole_units
        ways_out = [self._image.unit_advice] * (not is_placed)
        if is_placed or self._naming.has_core:
            ways_out.append(_BESIDE_OWN)
        raise UnsafeRepair(
            f"{node} {act} at start-up or exit, and nothing shows whether that initialiser is the"
            " copy's or the wheel's" + (f": {stripped.reason}" if stripped else ""),
            *([stripped.way_out] if stripped else ways_out),
        )

    def _is_wheels_alone(self, routine: Routine, act: str) -> bool:
        """Whether one that acts on the core is shown to be. The name of its file does not show it.

        Raises UnsafeRepair if a part of it is TensorFlow's.
        """
        node, ownership = routine.node, self._ownership
        if sign := self._repeats.sign_of_tensorflow(node):
            reason = f"{node} {act} at start-up or exit, and uses {sign}"
            raise UnsafeRepair(f"{reason}, which {self._naming.host.name} has too", _LEAVE_OUT)
        if any(self._is_wheels(edge) for _, edge in routine.uses):
            return True
        if ownership.defines_own(node.unit) or self._repeats.has_own_class(node):
            return True
        if ownership.owner_of_statics(self._statics(routine)) is Owner.WHEEL:
            return True
        # TensorFlow has files of ops too. One that calls its registry would have failed before.
        is_named_so = self._image.sources.get(node.unit) in self._sources
        return self._own_work(routine) == _REGISTERS_OP and not (
            is_named_so and self._effects.act_on_core(routine, directly=True)
        )

    def _touches_copy(self, routine: Routine) -> bool:
        """Whether there is any reason to retire it. One that is left to run does as it did."""
        if routine.node.shared or any(self._is_copys(edge) for _, edge in routine.uses):
            return True
        return any(
            self._graph.is_shared(edge) for _, edge in self._effects.uses(routine.node, deep=True)
        )

    def _is_copys(self, edge: Edge) -> bool:
        if self._graph.is_shared(edge):
            return True
        if not edge.node or is_runtime(edge.label):
            return False
        by_name = self._naming.is_library_code(edge.label)
        return by_name or self._ownership.is_private_state(edge.node, edge.address)

    def _own_work(self, routine: Routine) -> str | None:
        """What it does that no file of the copy could."""
        for _, edge in routine.uses:
            if registers_op(edge.label) or self._naming.host.is_op_definition(edge.label):
                return _REGISTERS_OP
            if self._is_wheels(edge):
                return f"uses {edge.node}"
        return None

    def _is_wheels(self, edge: Edge) -> bool:
        node = edge.node
        return bool(node and not self._graph.is_shared(edge) and self._ownership.is_wheels(node))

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

    def _is_guarded(self, routine: Routine) -> bool:
        """Whether it is clang's routine for one inline variable, which a rebuild has too."""
        labels = (edge.label for _, edge in routine.uses)
        guards = [name for name in labels if name.startswith("_ZGV") and name[4:5] != "Z"]
        return bool(guards) and routine.node.name.startswith("__cxx_global_var_init")

    def _is_needed(self, routine: Routine, live: Container[Node], guards: Container[str]) -> bool:
        """Whether one of the copy's must stay after all. Raises UnsafeRepair if it cannot."""
        # Whoever needs the C++ runtime's own state, such as std::cout, sets it up for itself.
        for user, edge in self._effects.uses(routine.node, deep=True, runtime=False):
            node = edge.node
            if not node or node.code or node.shared or not self._image.is_state(edge.address):
                continue
            used = self._is_used(user, edge, node, live)
            guard = node.name if node.name.startswith("_ZGV") else "_ZGV" + node.name[2:]
            is_inline = guard in guards or guard.startswith("_ZGVZ")
            of_duplicate = self._naming.is_part_of(node.name, self._naming.duplicates)
            is_files = guard.startswith("_ZGVZ") and (node.internal or of_duplicate)
            if not used or (is_inline and not is_files):
                continue  # every user of an inline variable sets it up, under a guard
            if self._is_guarded(routine) or not self._effects.act_on_copy(routine, sparing=False):
                return True
            reason = f"{routine.node} acts on the copy at start-up or exit, and also sets up {node}"
            self._refusals.add(f"{reason}, which the wheel's code uses", _SEPARATE)
            break
        return False

    def _is_used(self, user: Node, edge: Edge, variable: Node, live: Container[Node]) -> bool:
        """Whether this edge may set up a variable that live code uses."""
        if not variable.names:
            if not self._effects.changes(user, edge):
                return False
            span = range(edge.address, edge.address + 1)
            return Owner.WHEEL in self._ownership.owner_of_statics([span])
        if variable not in live or is_runtime(variable.name) or edge.use is Use.LOAD:
            return False
        stays = self._naming.stays(variable.name)
        return variable.internal or not stays or self._effects.changes(user, edge)
