"""What a function may do with a variable: name it at all, take its end, or index it."""

from collections.abc import Callable

from tfrepair.isa.flow import Act
from tfrepair.model.references import Use
from tfrepair.prove.graph import Edge, Graph, Node
from tfrepair.prove.naming import Naming, is_runtime
from tfrepair.prove.users import Users
from tfrepair.symbols.abi import (
    VTABLES,
    is_array,
    is_functions_own,
    is_laid_out,
    is_number,
    is_of_class,
    is_precompiled,
    is_structor,
)

WORD = 8
AT_EXIT = "__cxa_atexit"  # it takes a destructor, its object, and the library's handle


class Variables:
    def __init__(self, graph: Graph, naming: Naming, users: Users) -> None:
        self._graph, self._image, self._naming = graph, graph.image, naming
        self.users = users
        self._in_section: dict[range, list[Node]] = {}
        self._addressable: dict[range, list[Node]] = {}
        self._padding: dict[Node, bool] = {}
        self._constructed: dict[Node, bool] = {}
        self._indexed: dict[Node, bool] = {}
        self._handles: dict[int, bool] = {}
        self._in_place: dict[Node, bool] = {}

    def is_plain(self, node: Node) -> bool:
        """Whether it is a constant without pointers, whose bytes are the same on both sides."""
        image = self._image
        return not image.is_state(node.start) and not image.has_pointers(node.start, node.end)

    def is_padding(self, node: Node) -> bool:
        """Whether nothing lies here. A variable has a symbol unless the compiler made it up."""
        if node.names:
            return False
        if node not in self._padding:
            image, size = self._image, node.end - node.start
            state = image.names_variables and image.is_state(node.start)
            aligns = size < node.end & -node.end or node.end not in self._graph.section(node.start)
            blank = state and aligns and not image.has_pointers(node.start, node.end)
            self._padding[node] = (
                node.start in image.padding
                or not self._graph.section(node.start)
                or (blank and not image.read(node.start, size).strip(b"\0"))
            )
        return self._padding[node]

    def is_librarys(self, node: Node) -> bool:
        return bool(node.names) and all(map(self._naming.is_library_code, node.names))

    def is_static(self, node: Node) -> bool:
        """Whether only its own file can name it, as a static of a function of the copy's is."""
        strong = self._naming.strong
        return node.internal or any(self._naming.is_part_of(name, strong) for name in node.names)

    def is_handle(self, address: int) -> bool:
        """Whether this is `__dso_handle`, which points to itself and is given to `atexit`."""
        graph = self._graph

        def registers(user: Node, edge: Edge, span: range) -> bool:
            return edge.address == address and (AT_EXIT, 2) in self._passed(user, edge)

        if address not in self._handles:
            to_itself = any(
                p.address == address for p in graph.image.pointers(address, address + 1)
            )
            span = range(address, address + 1)
            self._handles[address] = to_itself and bool(
                self.users.find(span, _any, _none, registers)
            )
        return self._handles[address]

    def _passed(self, user: Node, edge: Edge) -> list[tuple[str, int]]:
        """The functions that may be given this address first, each with the argument's number."""
        uses = self._graph.handlings(user, edge.reference, first=True) if edge.reference else ()
        callees = self._graph.callees(user)
        return [(callees.get(h.site, ""), h.argument) for h in uses if h.act is Act.PASS]

    def may_name(self, user: Node, node: Node) -> bool:
        """Whether the source of `user` can mention this definition."""
        if node.internal and node.unit and user.unit and node.unit != user.unit:
            return False
        if is_functions_own(node.name) and user.names and not user.code:
            if not (is_functions_own(user.name) or user.internal):
                return False
        if user.code and is_precompiled(user.name):
            return not self.is_librarys(node)
        if self.is_librarys(user):
            return self.is_librarys(node) or node.internal or user.internal
        return not (self.is_librarys(node) and self.is_static(node))

    def is_by_slot(self, node: Node) -> bool:
        """Whether other files' code finds it in a slot, which a linker may turn into its start.

        That is how position-independent code reaches a variable of default visibility.
        """
        return bool(node.shared and self._image.is_default_visibility(node.shared))

    def may_be_array(self, node: Node, stride: int = 1) -> bool:
        """Whether it could be or hold an array of such elements: symbols do not say."""
        if node.code or self.is_padding(node) or node.end - node.start <= max(stride, 1):
            return False
        return not is_laid_out(node.name) and not is_number(node.name)

    def arrays(self, section: range) -> list[Node]:
        """All that may be an array in a section, short of the shared variables."""
        if section not in self._in_section:
            graph, known = self._graph, self._image.definitions
            starts = [known.addresses[row] for row in known.starting(section)]
            starts += [at for at in self._image.boundaries if at in section]
            nodes = dict.fromkeys(map(graph.node, starts))
            nodes |= dict.fromkeys(graph.node(n.end) for n in list(nodes) if n.end in section)
            arrays = [*filter(self.may_be_array, nodes)]
            self._in_section[section] = [node for node in arrays if not node.shared]
            self._addressable[section] = [n for n in arrays if n.shared and not self.is_by_slot(n)]
        return self._in_section[section]

    def shared_arrays(self, section: range) -> list[Node]:
        """The shared ones that code may reach by an address outside them."""
        self.arrays(section)
        return self._addressable[section]

    def vtable_ending_at(self, address: int) -> Node | None:
        """Return the vtable that an object's vptr means if it has this value, just past its end.

        A vptr points behind the type information, at the first function. A class that has virtual
        bases needs a vtable even if it has no function to put there (Itanium C++ ABI, 2.5.2).
        """
        graph = self._graph
        vtable = graph.node(address - 1)
        if vtable.end != address or not vtable.name.startswith(VTABLES):
            return None
        slots = {e.pointer.place: e.label for e in graph.edges(vtable) if e.pointer}
        types = [place for place, name in slots.items() if name.startswith("_ZTI")]
        last = address - WORD
        return vtable if last in types or not (types or last in slots) else None  # or -fno-rtti

    def is_one_object(self, node: Node) -> bool:
        """Whether it is of a class, and no array: it has one vptr, or is given to a constructor."""
        edges = [e for e in self._graph.edges(node) if e.pointer and e.label.startswith(VTABLES)]
        first = [e.label for e in edges if e.pointer and e.pointer.place == node.start]
        if first:
            return sum(edge.label == first[0] for edge in edges) == 1

        def constructs(user: Node, edge: Edge) -> bool:
            calls = self._passed(user, edge) if edge.address == node.start else ()
            return any(is_object(*call) for call in calls)

        if node not in self._constructed:
            self._constructed[node] = is_of_class(node.name) or self._is_used(node, constructs)
        return self._constructed[node]

    def is_known_array(self, node: Node) -> bool:
        """Whether its name says so, or some code adds an index that cannot lead out of it."""

        def indexes(user: Node, edge: Edge) -> bool:
            reference = edge.reference if edge.address == node.start else None
            uses = self._graph.handlings(user, reference, first=True) if reference else ()
            spans = (h.value.span.scaled(1, h.reach) for h in uses if h.is_indexed)
            return any(0 <= low < high < node.end - node.start for low, high in spans)

        if node not in self._indexed:
            self._indexed[node] = is_array(node.name) or self._is_used(node, indexes)
        return self._indexed[node]

    def may_end(self, user: Node, node: Node) -> bool:
        """Whether `user` may want the address just past this object, which is not shared."""
        if node.code or self.is_padding(node) or not self.may_name(user, node):
            return False
        if is_laid_out(node.name):
            return self.vtable_ending_at(node.end) is not None
        edges = (edge for part in self._graph.parts(user) for edge in self._graph.edges(part))
        if any(
            e.node is node and e.use is Use.ADDRESS and not self._is_whole(user, e) for e in edges
        ):
            return True
        return not self.is_from_header(user) and self.may_be_walked(node)

    def is_from_header(self, user: Node) -> bool:
        """Whether it is code of the copy that any file may define, and so walks no static."""
        return self.is_librarys(user) and not user.internal

    def may_be_walked(self, node: Node) -> bool:
        """Whether any code may have a pointer that walks this object, by how it is used."""
        if node.names:
            return (
                not is_number(node.name)
                and not is_runtime(node.name)
                and not self._is_used_in_place(node)
            )
        # A literal has no name by which other code could ask for its end.
        if node not in self._in_place:
            self._in_place[node] = not self._image.is_state(node.start) or self._is_alignment(node)
        return not self._in_place[node]

    def _is_alignment(self, gap: Node) -> bool:
        """Whether its last bytes only bring the next variable to a boundary.

        They do if nothing leads into them, and they follow a name, an object that is constructed,
        or a value that the copy uses.
        """
        following = self._graph.node(gap.end)
        boundary = min(gap.end & -gap.end, 1 << (following.end - gap.end - 1).bit_length())
        tail = range(max(gap.start, gap.end - boundary), gap.end)
        if gap.end not in self._graph.section(gap.start):
            return False
        if gap.end - gap.start < gap.end & -gap.end and not self._is_used(gap, lambda *_: True):
            return True

        def is_settled(user: Node, edge: Edge) -> bool:
            if edge.use is not Use.ADDRESS:
                return user.shared is not None
            return any(is_object(*call) for call in self._passed(user, edge))

        def is_used(how: Callable[[Node, Edge], bool]) -> bool:
            return bool(
                self.users.find(tail, _any, _none, lambda u, e, _: e.address in tail and how(u, e))
            )

        if is_used(lambda user, edge: not is_settled(user, edge)):
            return False
        return gap.end - gap.start < boundary or is_used(is_settled)

    def _is_used_in_place(self, node: Node) -> bool:
        """Whether code uses it, and only ever as one value or one object."""
        if node not in self._in_place:
            other = self._is_used(node, lambda user, edge: not self._is_whole(user, edge))
            self._in_place[node] = not other and self._is_used(node, lambda user, edge: True)
        return self._in_place[node]

    def _is_used(self, node: Node, how: Callable[[Node, Edge], bool]) -> bool:
        def refers(user: Node, edge: Edge, span: range) -> bool:
            return edge.address in span and how(user, edge)

        span = range(node.start, node.end)
        return bool(self.users.find(span, _any, _none, refers))

    def _is_whole(self, user: Node, edge: Edge) -> bool:
        """Whether it reads or writes an object's start, or has it constructed or destroyed."""
        if not edge.node or edge.address != edge.node.start or not edge.reference:
            return False
        if edge.use is not Use.ADDRESS:
            return True
        uses, passed = (
            self._graph.handlings(user, edge.reference, first=True),
            self._passed(user, edge),
        )
        made = any(is_object(*call) for call in passed)
        if any(h.is_indexed or h.reach or h.act in (Act.KEEP, Act.COMPARE) for h in uses):
            return False
        return made or (bool(uses) and not passed)


def is_object(callee: str, argument: int) -> bool:
    """Whether this argument is an object that is constructed or destroyed."""
    return argument == 1 if callee == AT_EXIT else argument == 0 and is_structor(callee)


def _any(_: Node) -> bool:
    return True


def _none(_: Node) -> bool:
    return False
