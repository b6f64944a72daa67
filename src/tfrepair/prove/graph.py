"""A library's functions and objects, and what each refers to. Code is decoded on demand."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from struct import iter_unpack
from typing import NamedTuple

import numpy as np

from tfrepair.formats.image import Holds, Image, Pointer
from tfrepair.isa.flow import Handling
from tfrepair.isa.function import Function
from tfrepair.isa.machines import MACHINES
from tfrepair.isa.reuse import Reusing
from tfrepair.isa.steps import Callee
from tfrepair.isa.x86_64.steps import WINDOWS
from tfrepair.isa.x86_64.sweep import wide_constants
from tfrepair.model import Names
from tfrepair.model.references import Reference, Scan, Use
from tfrepair.symbols.abi import never_returns
from tfrepair.symbols.names import demangle
from tfrepair.symbols.stand_ins import without_tags

# x86_64's general-dynamic sequence pads its `lea` with a prefix; the local-dynamic one does not.
_BARE_LEA = 7
# What compilers call the parts of a function that only a jump or exception table may lead to.
_PARTS = (".cold", ".__part.", ".eh")
_INDIRECT_BRANCHES = (b"\xff\x15", b"\xff\x25")  # call and jmp through a slot, as -fno-plt makes
_FUNCTIONS_KEPT = 32
_new = tuple.__new__  # twice as quick as a named tuple's own, and there are millions


@dataclass(eq=False, slots=True)
class Node:
    """A function, an object, or a stretch between them that has no name."""

    start: int
    end: int
    names: list[str]
    unit: int  # its object file, or 0 if that is not known
    internal: bool  # no other object file could name it
    shared: str | None  # the name under which TensorFlow's replaces it
    code: bool
    undecoded: int | None = None  # the first address in it that is no instruction
    counts_from_table: bool = False  # it reaches data by offsets from the table of slots

    @property
    def name(self) -> str:
        return self.shared or (self.names[0] if self.names else "")

    def __str__(self) -> str:
        kind = "code" if self.code else "data"
        return without_tags(demangle(self.name)) if self.name else f"the {kind} at {self.start:#x}"


class Edge(NamedTuple):
    use: Use
    node: Node | None  # the one that holds the address; None for something outside the library
    name: str | None  # set if the loader looks it up, so that a symbol edit redirects it
    address: int
    reference: Reference | None  # the instruction, if there is one
    pointer: Pointer | None  # the word that it goes through, if there is one

    @property
    def label(self) -> str:
        return self.name or (self.node.name if self.node else "")

    @property
    def is_thread_base(self) -> bool:
        """Whether it finds the library's whole thread-local block, and no variable in it."""
        return self.pointer is not None and not self.node and not self.name


class Graph:
    def __init__(self, image: Image, shared: Names) -> None:
        self.image = image
        self.shared = shared
        self.machine = MACHINES[image.arch]
        # On macOS only statics are merged behind one address, and they have one symbol.
        self.anchors = self.machine.anchors and not image.exact_adr
        self._definitions = image.definitions
        self._starts = image.definitions.addresses
        self._boundaries = (self._starts, sorted(image.boundaries))
        self._section_edges = sorted({at for s in image.sections for at in (s.start, s.stop)})
        holders = ((s for s in image.sections if at in s) for at in self._section_edges)
        self._sections = [range(0), *(next(found, range(0)) for found in holders)]
        self._nodes: dict[int, Node] = {}
        self._edges: dict[Node, list[Edge]] = {}
        self._slots: dict[int, list[Pointer]] = {}
        self._functions: dict[Node, Function] = {}
        self._reusing: dict[Node, Reusing] = {}
        self._scans: dict[Node, Scan] = {}
        self._callees: dict[int, list[Edge]] = {}
        self._handlings: dict[tuple[int, bool], list[Handling]] = {}
        self.unfounded: set[int] = set()  # instructions that may only seem to be references
        self._calls: dict[Node, dict[int, str]] = {}
        self._known_callees: dict[int, Callee] = {}
        self._convention = WINDOWS if image.windows else self.machine.convention

    @cached_property
    def _cold_parts(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for suffix in _PARTS:
            for name, address in self._definitions.containing(suffix):
                found[_stem(name)].append(address)
        return found

    def unshare(self, names: Names) -> None:
        """Let these definitions stay after all. What has been decoded still holds."""
        self.shared -= names
        self._calls.clear()
        for node in self._nodes.values():
            if node.shared in names:
                node.shared = next(filter(self.shared.__contains__, node.names), None)

    def close(self) -> None:
        """Drop what refers back to the graph, so that it is freed without a search for cycles."""
        self._functions.clear()
        self._reusing.clear()

    def node(self, address: int) -> Node:
        """The one that holds this address."""
        found = self._nodes.get(address)
        if found is None:
            found = self._nodes[address] = self._named(address) or self._unnamed(address)
        return found

    def enclosing(self, address: int) -> Node:
        """The same, but nameless code is taken from its start and not from this address."""
        if not self.image.is_code(address) or self._named(address):
            return self.node(address)
        return self.node(self._gap_start(address))

    def has_size(self, node: Node) -> bool:
        """Whether its end is recorded, and not only the next address that is known."""
        return bool(
            node.names and self._definitions.sizes[bisect_right(self._starts, node.start) - 1]
        )

    def _gap_start(self, address: int) -> int:
        earlier = (b[i - 1] for b in self._boundaries if (i := bisect_right(b, address)))
        start = max(earlier, default=address)
        return before.end if start != address and (before := self._named(start)) else start

    def _next_boundary(self, address: int) -> int:
        after = (b[i] for b in self._boundaries if (i := bisect_right(b, address)) < len(b))
        return min(after, default=address + 1)

    def _named(self, address: int) -> Node | None:
        definitions, last = self._definitions, bisect_right(self._starts, address) - 1
        if last < 0:
            return None
        start, size = self._starts[last], definitions.sizes[last]
        end = start + size if size else self._next_boundary(start)
        if address >= end:
            return None
        if start not in self._nodes:
            # A label of no size may share its address with the object that follows it.
            first = last
            while first and self._starts[first - 1] == start:
                if size and not definitions.sizes[first - 1]:
                    break
                first -= 1
            self._nodes[start] = self._of_rows(start, end, range(first, last + 1))
        return self._nodes[start]

    def _of_rows(self, start: int, end: int, rows: range) -> Node:
        """A symbol table lists what the linker hid among the statics, under any object file."""
        image, definitions = self.image, self._definitions
        if len(rows) == 1:
            names, unit, others = [definitions.names[rows[0]]], definitions.units.item(rows[0]), []
            internal = image.is_internal(start, names[0])
        else:
            names = sorted({definitions.names[row] for row in rows})
            internal = all(image.is_internal(start, name) for name in names)
            unit, *others = {definitions.units.item(row) for row in rows}
        if others or not (internal or unit in image.whole_units):
            unit = 0
        shared = next(filter(self.shared.__contains__, names), None)
        return Node(start, end, names, unit, internal, shared, image.is_code(start))

    def _unnamed(self, address: int) -> Node:
        """Code runs on from its address. Data may be indexed both ways, so all the gap is one."""
        code = self.image.is_code(address)
        start = address if code else self._gap_start(address)
        node = Node(
            start, self._next_boundary(address), [], self.image.unit_at(start), True, None, code
        )
        return self._nodes.setdefault(start, node)

    def parts(self, node: Node) -> list[Node]:
        """It, and the other pieces that the compiler split its function into.

        Static functions of several files may have one name. Their parts go by the object file.
        """
        if not self._cold_parts:
            return [node]
        stems = {_stem(name) for name in node.names}
        starts = {at for stem in stems for at in self._cold_parts.get(stem, ())}
        if not stems.issubset(node.names):  # it is no function's first part
            starts.update(at for stem in stems for at in self._first_parts.get(stem, ()))
        found = (part for part in map(self.node, sorted(starts)) if part is not node)
        return [
            node,
            *(
                p
                for p in found
                if not (p.unit and node.unit) or p.unit == node.unit or not node.internal
            ),
        ]

    @cached_property
    def _first_parts(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for row, name in self._definitions.names.among(self._cold_parts).items():
            found[name].append(self._starts[row])
        return found

    @cached_property
    def _function_starts(self) -> frozenset[int]:
        return frozenset(self.image.function_starts)

    @cached_property
    def _labels(self) -> list[int]:
        """The addresses in code that data points to."""
        targets = self.image.pointer_table()[1]
        labels: list[int] = np.unique(targets[self.image.code.hold(targets)]).tolist()
        return labels

    def function(self, node: Node) -> Function:
        """Its instructions. Those take much memory, so only the last few functions' are kept."""
        found = self._functions.pop(node, None) or self._new_function(node)
        self._functions[node] = found
        if len(self._functions) > _FUNCTIONS_KEPT:
            self._functions.pop(next(iter(self._functions))).forget()
        return found

    def _new_function(self, node: Node) -> Function:
        parts, known = self.parts(node), self._labels
        labels = [
            label
            for part in parts
            for label in known[bisect_right(known, part.start) : bisect_right(known, part.end - 1)]
        ]
        spans = [range(part.start, part.end) for part in parts]
        stepper = self.machine.stepper
        return Function(stepper, self._convention, self.image, spans, self._callee, labels)

    def _callee(self, address: int) -> Callee:
        if address not in self._known_callees:
            edges = self._called_at(address)
            returns = not any(never_returns(edge.label) for edge in edges)
            direct = any(not edge.pointer for edge in edges)
            self._known_callees[address] = Callee(returns, direct)
        return self._known_callees[address]

    def _scan(self, node: Node) -> Scan:
        if node not in self._scans:
            self._scans[node] = self.machine.scan(self.image, node.start, node.end)
        return self._scans[node]

    def callees(self, node: Node) -> dict[int, str]:
        """The name of what each of its calls and jumps leads to, by the instruction's address."""
        if node not in self._calls:
            edges = (
                e for part in self.parts(node) for e in self.edges(part) if e.use is Use.BRANCH
            )
            self._calls[node] = {e.reference.site: e.label for e in edges if e.reference}
        return self._calls[node]

    def calls_unknown(self, node: Node) -> bool:
        """Whether it branches through a pointer that is no slot, as a virtual call does."""
        by_slot = (e.reference for e in self.edges(node) if e.pointer and e.use is Use.BRANCH)
        known = {reference.site + reference.size for reference in by_slot if reference}
        return not known.issuperset(self.function(node).computed_branches())

    def handlings(self, user: Node, reference: Reference, *, first: bool = False) -> list[Handling]:
        """What `user` does with the address that this instruction gives it; see `flow`."""
        if (key := (reference.site, first)) not in self._handlings:
            if user not in self._reusing:
                scans = [self._scan(part) for part in self.parts(user)]
                self._reusing[user] = Reusing(self.function(user), scans)
            self._handlings[key] = self._reusing[user].handlings(reference.site, first=first)
        return self._handlings[key]

    def edges(self, node: Node) -> list[Edge]:
        edges = self._edges.get(node)
        if edges is None:
            edges = self._edges[node] = self._code_edges(node) if node.code else []
            for pointer in self.image.pointers(node.start, node.end):
                if pointer.place not in self.image.routines:  # a label may lie on that list
                    edges.append(self._through(pointer, Use.ADDRESS, None))
        return edges

    def _code_edges(self, node: Node) -> list[Edge]:
        scan = self._scan(node)
        node.undecoded = scan.undecoded
        edges: list[Edge] = []
        callees, branch, guesses = self._callees, Use.BRANCH, scan.guesses
        for reference in scan.references:
            _, _, use, target, _ = reference
            if guesses and self._is_unfounded(target, guesses.get(reference)):
                self.unfounded.add(reference.site)
            elif use is branch:
                ends = callees.get(target) or self._called_at(target)
                for _, callee, name, at, _, pointer in ends:
                    edges.append(_new(Edge, (use, callee, name, at, reference, pointer)))
            else:
                edges += self._data_edges(node, reference)
        # A jump table can be the only way into the part that the compiler split off.
        for name in node.names:
            for address in self._cold_parts.get(name, ()):
                edges.append(Edge(Use.BRANCH, self.node(address), None, address, None, None))
        return edges

    def _data_edges(self, user: Node, reference: Reference) -> list[Edge]:
        _, _, use, target, _ = reference
        if use is Use.ADDRESS and self._is_table_base(target):
            user.counts_from_table |= self._adds_offsets(user, target)
        elif self.image.is_slot(target):
            return [self._by_slot(pointer, reference) for pointer in self._slot(target)]
        edge = _new(Edge, (use, self.node(target), None, target, reference, None))
        return [edge, *self._relative_entries(user, target)] if use is Use.ADDRESS else [edge]

    def _is_unfounded(self, target: int, meant: frozenset[int] | None) -> bool:
        if meant is None or target in meant:
            return False
        node = self.node(target)
        return self.image.is_slot(target) or not node.names or node not in map(self.node, meant)

    def _slot(self, place: int) -> list[Pointer]:
        if place not in self._slots:
            self._slots[place] = self.image.pointers(place, place + 1)
        return self._slots[place]

    def _is_table_base(self, address: int) -> bool:
        return address in self.image.table_bases and not self._slot(address)

    def _adds_offsets(self, node: Node, base: int) -> bool:
        """Whether it holds a 64-bit constant that leads from `base` into the library."""
        _, constants = wide_constants(self.image.read(node.start, node.end - node.start))
        return any(self.section(base + constant) for constant in constants.tolist())

    def _by_slot(self, pointer: Pointer, reference: Reference) -> Edge:
        use = Use.ADDRESS
        if self.image.arch == "x86_64":
            nameless = pointer.holds is Holds.THREAD_MODULE and not pointer.name
            if nameless and reference.use is Use.ADDRESS and reference.size == _BARE_LEA:
                return Edge(use, None, None, 0, reference, pointer)
            if self.image.read(reference.site + reference.size - 6, 2) in _INDIRECT_BRANCHES:
                use = Use.BRANCH
        return self._through(pointer, use, reference)

    def _relative_entries(self, user: Node, table: int) -> list[Edge]:
        """Where a table of 32-bit distances leads, if this is one: each to the start of something.

        clang makes them of a switch that picks a constant. One that picks code leads into `user`.
        """
        image, edges = self.image, []
        if table % 4 or image.is_state(table) or image.is_code(table):
            return []
        section = self.section(table)
        for place in range(table, self.node(table).end - 3, 4):
            ((distance,),) = iter_unpack("<i", image.read(place, 4).ljust(4, b"\0"))
            target = table + distance
            if target in section or user.start <= target < user.end or not self.section(target):
                break
            node = self.node(target)
            if node.start != target and node.names:
                break
            if node.code and not node.names and target not in self._function_starts:
                break
            fixed = f"the table at {table:#x} reaches {{}} by a fixed offset"
            edges.append(
                self._through(Pointer(place, None, target, fixed=fixed), Use.ADDRESS, None)
            )
        return edges if len(edges) > 1 else []

    def section(self, address: int) -> range:
        """The addresses of the section that holds this one; empty if none does."""
        return self._sections[bisect_right(self._section_edges, address)]

    def _called_at(self, address: int) -> list[Edge]:
        """Where a branch to this address ends: there, or where a stub's slot leads."""
        if (found := self._callees.get(address)) is None:
            slot = None if self._named(address) else self.machine.stub_slot(self.image, address)
            if slot and self.image.is_slot(slot):
                found = [self._through(pointer, Use.BRANCH, None) for pointer in self._slot(slot)]
            else:
                found = [Edge(Use.BRANCH, self.node(address), None, address, None, None)]
            self._callees[address] = found
        return found

    def _through(self, pointer: Pointer, use: Use, reference: Reference | None) -> Edge:
        node = None if pointer.address is None else self.node(pointer.address)
        return Edge(use, node, pointer.name, pointer.address or 0, reference, pointer)

    def is_shared(self, edge: Edge) -> bool:
        return edge.name in self.shared if edge.name else bool(edge.node and edge.node.shared)


def _stem(name: str) -> str:
    """The name of the function that this is a part of."""
    for suffix in _PARTS:
        name = name.partition(suffix)[0]
    return name
