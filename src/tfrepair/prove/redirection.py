"""Following all code that is not the copy's, and sending each way into the copy to TensorFlow."""

from collections.abc import Container, Iterable, Iterator

from tfrepair.formats.image import THREAD_LOCAL, Holds
from tfrepair.model import Names
from tfrepair.model.references import Reference, Use
from tfrepair.model.relinking import Redirect
from tfrepair.prove.addresses import Addresses
from tfrepair.prove.graph import Edge, Graph, Node
from tfrepair.prove.leaf_calls import Leaves
from tfrepair.prove.naming import Naming
from tfrepair.prove.ownership import Owner, Ownership
from tfrepair.prove.refusals import Refusals
from tfrepair.prove.threads import is_nameless_slot, picks_by_constant, thread_variables
from tfrepair.support.errors import UnsafeRepair
from tfrepair.support.patterns import regex
from tfrepair.symbols.abi import is_structor
from tfrepair.symbols.names import demangle

SHORTEST_JUMP = 5  # x86_64's with a 32-bit displacement
# What tells apart the names that a compiler gives to one function.
_VARIANT = regex(r"(?<=[CD])[0-25](?=[EI])|\.localalias.*|(?<=^\?\?_)[EG]")
_VTABLE = ("_ZTV", "_ZTC", "??_7")
_THREAD_INITIALISER = "_ZTH"
_ADDRESS_POINT = 16  # objects point into a vtable just after its offset and type information


class Redirection:
    """Grows with each call of `trace`. Whatever is not `live` in the end is never entered."""

    def __init__(
        self,
        graph: Graph,
        naming: Naming,
        ownership: Ownership,
        addresses: Addresses,
        refusals: Refusals,
    ) -> None:
        self._graph, self._image = graph, graph.image
        self._naming, self._leaves = naming, Leaves(graph, naming)
        self._ownership, self._addresses = ownership, addresses
        self._refusals = refusals
        self.live: dict[Node, None] = {}
        self.code: dict[Reference, Redirect] = {}
        self.data: dict[int, Redirect] = {}
        self.offsets: dict[int, Redirect] = {}
        self.thread_bases: dict[Reference, Redirect] = {}
        self.needed: set[str] = set()
        # Instructions and pointers whose bytes will still seem to lead into the copy, and why not.
        self.excused: set[int] = set()
        self._thread_slots: dict[int, Redirect | None] = {}
        self._checked: set[Node | int] = set()
        self._refused: set[Node] = set()
        self._looked_up: set[int] = set()
        self._aside: dict[Node, set[Node]] = {}  # what its edges mean, other than where they lead
        self.undecided: list[tuple[Node, Edge, set[Node]]] = []  # left, and may mean a constant

    def trace(self, roots: Iterable[Node], *, firm: bool = True) -> None:
        """Add the roots, and whatever of the copy's own code they lead to.

        Code of no known owner that nothing is seen to use is not `firm`: it is the copy's dead code
        as a rule, so it is redirected as far as it can be. The unwinder may still enter it, so what
        cannot be is a refusal unless the code is shown to serve the copy.
        """
        pending = [root for root in dict.fromkeys(roots) if root not in self.live]
        self.live.update(dict.fromkeys(pending))
        while pending:
            user = pending.pop()
            for edge in self._graph.edges(user):
                # Where a lookup or a branch ends does not depend on who makes it.
                if edge.name and edge.pointer and firm:
                    if edge.pointer.place in self._looked_up:
                        continue
                    self._looked_up.add(edge.pointer.place)
                elif edge.use is Use.BRANCH and self._is_live_code(edge):
                    continue
                for node in self._follow(user, edge, firm):
                    if node not in self.live:
                        self.live[node] = None
                        pending.append(node)
            if firm:
                with self._refusals.gathering():
                    self._check_code(user)

    def running(self, entries: Iterable[Node], copys: Container[Node]) -> Iterator[Node]:
        """What these lead to. More is `live`: whatever is not shown to be the copy's.

        An address that lies elsewhere is not taken to mean one of `copys`.
        """
        graph, live = self._graph, self.live
        pending = [node for node in dict.fromkeys(entries) if node in live]
        seen = set(pending)
        for user in pending:
            yield user
            meant = (node for node in self._aside.get(user, ()) if node not in copys)
            aside = sorted(meant, key=lambda node: node.start)
            for node in (*graph.parts(user), *aside, *(edge.node for edge in graph.edges(user))):
                if node and node not in seen and node in live:
                    seen.add(node)
                    pending.append(node)

    def _is_live_code(self, edge: Edge) -> bool:
        node = edge.node
        return bool(node and node.code and not (node.shared or edge.pointer) and node in self.live)

    def redirect_pointers(self, holders: Iterable[Node]) -> None:
        """Redirect the pointers in nameless data that only the runtime reads, as in `catch`."""
        for holder in holders:
            for edge in self._graph.edges(holder) if holder not in self.live else ():
                if self._graph.is_shared(edge):
                    self._follow(holder, edge, firm=False)

    def sent_to(self, edge: Edge) -> str:
        """The name under which it will lead to TensorFlow, if any."""
        if edge.pointer:
            redirect = self.data.get(edge.pointer.place)
        else:
            redirect = self.code.get(edge.reference) if edge.reference else None
        return redirect.name if redirect else edge.name or ""

    def _check_code(self, node: Node) -> None:
        if node.undecoded is not None:
            raise UnsafeRepair(
                f"{node} holds bytes at {node.undecoded:#x} that are no known instruction"
            )
        for name in (name for name in node.names if name.startswith(_THREAD_INITIALISER)):
            variable = "_Z" + name.removeprefix(_THREAD_INITIALISER)
            if variable in self._naming.strong and name not in self._graph.shared:
                reason = f"it would construct the thread-local {demangle(variable)} a second time"
                raise UnsafeRepair(reason)
        if self._image.has_records and node not in self._refused:
            self._check_records(node)

    def _check_records(self, node: Node) -> None:
        """The linker's records name each use of a shared definition, however it is encoded."""
        graph = self._graph
        seen = {name for edge in graph.edges(node) if edge.node for name in edge.node.names}
        for record in self._image.records(node.start, node.end):
            name = record.name
            if name in graph.shared and name not in seen and name not in node.names:
                if name not in self.needed:
                    reason = f"the linker records a use of {demangle(name)} in {node}"
                    raise UnsafeRepair(f"{reason}, in a form that tfrepair does not know")

    def _follow(self, user: Node, edge: Edge, firm: bool) -> list[Node]:
        """Redirect an edge if it is to something shared. Return what it keeps alive instead."""
        try:
            staying = self._resolve(user, edge)
        except UnsafeRepair as refusal:
            if firm or (user.code and not self._ownership.serves_copy(user)):
                self._refusals.add(refusal.reason, *refusal.changes)
                self._refused.add(user)
            self._excuse(edge)
            return []
        for node in staying if firm else ():
            self._check_state(user, node, edge.address if node is edge.node else node.start)
        return staying

    def _resolve(self, user: Node, edge: Edge) -> list[Node]:
        home, pointer = edge.node, edge.pointer
        if edge.name in self._graph.shared:
            self.needed.add(edge.name)
            return []
        if pointer and is_nameless_slot(edge):
            return self._resolve_thread_local(user, edge)
        if home is None:
            return []
        if edge.use is Use.BRANCH and not pointer and edge.address in self._image.stubs:
            if user.start not in self._image.stubs:
                raise UnsafeRepair(f"{user} calls a stub of a kind that no known linker writes")
        meanings = self._addresses.meanings(user, edge, home)
        if home not in meanings or len(meanings) > 1:
            self._excuse(edge)
            self._aside.setdefault(user, set()).update(meanings)
        if not meanings:
            return []
        (node, *others) = sorted(meanings, key=lambda node: node.start)
        name = None if others or edge.name else self._shared_name(user, edge, node)
        if name is None:
            if not edge.name and any(n.shared and not n.code for n in meanings):
                self.undecided.append((user, edge, meanings))
            return self._plausible(user, edge, [node, *others])
        self._redirect(user, edge, node, Redirect(name, edge.address - node.start))
        return []

    def _plausible(self, user: Node, edge: Edge, nodes: list[Node]) -> list[Node]:
        """The copy's statics are out of another file's reach, so the wheel's array is meant.

        What the wheel's code can mean is live already, unless it is shared or a header's.
        """
        ownership = self._ownership
        if len(nodes) > 2 and not self._naming.is_library_code(user.name):
            if ownership.unit_owner(user.unit) in (Owner.WHEEL, Owner.UNKNOWN):
                return [node for node in nodes if node.shared or node is edge.node]
        private, is_static = ownership.is_private_state, self._addresses.variables.is_static
        own = [n for n in nodes if len(nodes) == 1 or not (is_static(n) and private(n, n.start))]
        return own or nodes

    def _shared_name(self, user: Node, edge: Edge, node: Node) -> str | None:
        """The name that takes over this edge, or None if the library's own bytes must serve."""
        if node.shared is None:
            return None
        if not node.code:
            return None if self._may_be_another_constant(node, edge.address) else node.shared
        if node.shared.startswith(_THREAD_INITIALISER):  # one function serves the whole file
            return node.shared
        if self._leaves.must_stay(user, edge, node):
            return None
        if len({_VARIANT.sub("", name) for name in node.names}) == 1:
            return node.shared
        # The linker has folded different functions into one. Any of them does the same work.
        record = self._addresses.record(edge)
        if record:
            return record.name if record.name in self._graph.shared else None
        table = edge.pointer and edge.pointer.holds is Holds.CODE_OFFSET
        # C++ gives no way to take the address of a constructor or destructor, and so to compare it.
        only_called = edge.use is Use.BRANCH or table or all(map(is_structor, node.names))
        if only_called or user.name.startswith(_VTABLE):
            return node.shared if self._graph.shared.issuperset(node.names) else None
        other = next(n for n in node.names if _VARIANT.sub("", n) != _VARIANT.sub("", node.name))
        reason = (
            f"{user} takes an address that the linker gave to both {node} and {demangle(other)}"
        )
        raise UnsafeRepair(reason, "link without folding equal code")

    def _may_be_another_constant(self, node: Node, address: int) -> bool:
        """Without sizes, a nameless constant after a named one seems to be a part of it."""
        image = self._image
        if image.is_state(node.start):
            return False
        if not self._graph.shared.issuperset(node.names) or not node.start <= address <= node.end:
            return True
        if self._graph.has_size(node) or address == node.start:
            return False
        if not node.name.startswith(_VTABLE):
            return True
        before = image.pointers(address - 8, address - 7)
        types = (p.name or self._graph.node(p.address or 0).name for p in before)
        return address - node.start != _ADDRESS_POINT and not any(
            n.startswith("_ZTI") for n in types
        )

    def _redirect(self, user: Node, edge: Edge, node: Node, redirect: Redirect) -> None:
        reference, pointer = edge.reference, edge.pointer
        if node.code and redirect.addend:
            raise UnsafeRepair(f"{user} enters {node} past its start")
        # A vtable is constant, so this is known by now to be its address point.
        is_sure = self._graph.has_size(node) or node.name.startswith(_VTABLE)
        if redirect.addend and not self._image.names_variables and not is_sure:
            reason = f"{user} uses an address past the start of {node}, where a static may lie"
            way_out = "keep the local symbols of every object file, or link with lld for a full map"
            raise UnsafeRepair(f"{reason}: not every static variable has a name", way_out)
        if pointer and pointer.fixed:
            raise UnsafeRepair(pointer.fixed.replace("{}", str(node)))
        self.needed.add(redirect.name)
        if pointer:
            table = self.offsets if pointer.holds is Holds.CODE_OFFSET else self.data
            table[pointer.place] = redirect
        elif reference:
            is_short = reference.size < SHORTEST_JUMP and self._image.arch == "x86_64"
            if reference.use is Use.BRANCH and is_short:
                self._check_short_jump(user, node)
                self._excuse(edge)
            self.code[reference] = redirect

    def _check_short_jump(self, user: Node, node: Node) -> None:
        """It cannot reach a stub, so the function that it reaches is made to jump on."""
        if node.end - node.start < SHORTEST_JUMP:
            reason = f"{user} reaches {node} by a short jump, and neither has room for a long one"
            raise UnsafeRepair(reason, "compile with -ffunction-sections")

    def _excuse(self, edge: Edge) -> None:
        self.excused.update([edge.reference.site] if edge.reference else [])
        self.excused.update([edge.pointer.place] if edge.pointer else [])

    def _check_state(self, user: Node, node: Node, address: int) -> None:
        key = node if node.names else address
        if key not in self._checked:
            self._checked.add(key)
            if self._ownership.is_private_state(node, address):
                what = node if node.names else f"the data at {address:#x}"
                host = self._naming.host.name
                reason = f"{user} uses {what}, state of the copy that {host} does not export"
                is_own = node.internal and self._ownership.unit_owner(node.unit) is Owner.WHEEL
                if is_own and self._naming.is_library_code(node.name):
                    reason = f"{user} uses {what}, which is named like state of the copy"
                    reason += " (if it is the wheel's own, take it out of that namespace)"
                elif node.names and not self._naming.is_library_code(node.name):
                    reason += " (or the wheel's own, in one object file with the copy's)"
                # A static function may be live only because its object file is not known.
                unplaced = user.internal and user.code and user.unit not in self._image.whole_units
                self._refusals.add(reason, self._image.unit_advice if unplaced else "")

    def _resolve_thread_local(self, user: Node, edge: Edge) -> list[Node]:
        """A base that lies a variable's offset before TensorFlow's leaves the code as it is."""
        found = thread_variables(self._graph, self._addresses, user, edge)
        variables = sorted(found, key=lambda node: (not node.shared, node.start))
        redirect = None
        if variables and (name := variables[0].shared):
            if len(variables) > 1:
                reason = f"{user} reaches the thread-local {variables[0]} and {variables[1]}"
                raise UnsafeRepair(f"{reason} from one base", _ONE_BY_ONE[self._image.arch])
            self._addresses.inferred |= picks_by_constant(self._graph, edge)
            base = THREAD_LOCAL if edge.is_thread_base else edge.address
            redirect = Redirect(name, base - variables[0].start)
            self.needed.add(name)
        if edge.reference and edge.is_thread_base:
            self.thread_bases |= {edge.reference: redirect} if redirect else {}
            self._excuse(edge)
        elif edge.pointer:
            if self._thread_slots.setdefault(edge.pointer.place, redirect) != redirect:
                reason = (
                    f"{user} shares one descriptor between thread-local variables of both sides"
                )
                raise UnsafeRepair(reason, _ONE_BY_ONE[self._image.arch])
            self.data |= {edge.pointer.place: redirect} if redirect else {}
            if not redirect:
                self._excuse(edge)
        return [] if redirect else self._plausible(user, edge, variables)

    def kept(self, inline: Names) -> Names:
        """Those of these definitions that live code uses."""
        return inline.intersection(name for node in self.live for name in node.names)


_ONE_BY_ONE = {
    "x86_64": "compile with -mtls-dialect=gnu, and do not declare the copy's variables hidden",
    "aarch64": "compile with -fno-section-anchors",
}
