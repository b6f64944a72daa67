"""A library's functions and objects, and what each refers to. Code is decoded on demand."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tfrepair.formats.image import Image, Pointer
from tfrepair.isa.aarch64 import rewrite as arm64
from tfrepair.isa.x86_64 import rewrite as x86
from tfrepair.model import Names
from tfrepair.model.references import Reference, Use
from tfrepair.symbols.names import demangle

DECODERS = {"x86_64": x86, "aarch64": arm64}


@dataclass(eq=False, slots=True)
class Node:
    """A function, an object, or a stretch between them that has no name."""

    start: int
    end: int
    names: list[str]
    unit: int
    shared: str | None  # the name under which TensorFlow's replaces it
    code: bool
    undecoded: int | None = None

    @property
    def name(self) -> str:
        return self.shared or (self.names[0] if self.names else "")

    def __str__(self) -> str:
        kind = "code" if self.code else "data"
        return demangle(self.name) if self.name else f"the {kind} at {self.start:#x}"


class Edge(NamedTuple):
    use: Use
    node: Node | None  # None for something outside the library
    name: str | None  # set if the loader looks it up, so that a symbol edit redirects it
    address: int  # in `node`
    reference: Reference | None  # the instruction, if there is one
    pointer: Pointer | None  # the relocated word that it goes through, if there is one

    @property
    def label(self) -> str:
        return self.name or (self.node.name if self.node else "")


class Graph:
    def __init__(self, image: Image, shared: Names) -> None:
        self.image = image
        self.shared = shared
        self._decoder = DECODERS[image.arch]
        self._definitions = image.definitions
        self._starts = image.definitions.addresses
        self._boundaries = (self._starts, sorted(image.boundaries))
        self._nodes: dict[int, Node] = {}
        self._edges: dict[Node, list[Edge]] = {}
        self._stubs: dict[int, int | None] = {}
        self._slots: dict[int, list[Pointer]] = {}

    @cached_property
    def _cold_parts(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for name, address in self._definitions.containing(".cold"):
            found[name.partition(".cold")[0]].append(address)
        return found

    def node(self, address: int) -> Node:
        """The one that holds this address."""
        found = self._nodes.get(address)
        if found is None:
            found = self._nodes[address] = self._named(address) or self._unnamed(address)
        return found

    def neighbours(self, address: int, reach: int) -> list[Node]:
        index = bisect_right(self._starts, address)
        nearby = self._starts[max(index - 1 - reach, 0) : index + reach]
        return [self.node(start) for start in dict.fromkeys(nearby)]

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
            names, unit = [definitions.names[last]], definitions.units.item(last)
            if first < last:
                rows = range(first, last + 1)
                aliases = sorted((definitions.sizes[row], definitions.names[row]) for row in rows)
                names = list(dict.fromkeys(name for _, name in aliases))
                unit = min(map(definitions.units.item, rows))
            shared = next(filter(self.shared.__contains__, names), None)
            self._nodes[start] = Node(start, end, names, unit, shared, self.image.is_code(start))
        return self._nodes[start]

    def _unnamed(self, address: int) -> Node:
        """Code runs on from its address. Data may be indexed both ways, so all the gap is one."""
        end = self._next_boundary(address)
        if self.image.is_code(address):
            return Node(address, end, [], 0, None, True)
        earlier = (b[i - 1] for b in self._boundaries if (i := bisect_right(b, address)))
        start = max(earlier, default=address)
        if start != address and (before := self._named(start)):
            start = before.end
        return self._nodes.setdefault(start, Node(start, end, [], 0, None, False))

    def edges(self, node: Node) -> list[Edge]:
        edges = self._edges.get(node)
        if edges is None:
            edges = self._edges[node] = self._code_edges(node) if node.code else []
            for pointer in self.image.pointers(node.start, node.end):
                edges.append(self._through(pointer, Use.ADDRESS, None))
        return edges

    def _code_edges(self, node: Node) -> list[Edge]:
        scan = self._decoder.scan(self.image, node.start, node.end)
        node.undecoded = scan.undecoded
        edges = []
        for reference in scan.references:
            target, slot = reference.target, None
            if reference.use is Use.BRANCH:
                slot = self._stub_slot(target)
            elif self.image.is_slot(target):
                slot = target
            if slot is None:
                edges.append(Edge(reference.use, self.node(target), None, target, reference, None))
                continue
            if slot not in self._slots:
                self._slots[slot] = self.image.pointers(slot, slot + 1)
            for pointer in self._slots[slot]:
                if pointer.module and self._is_module_base(pointer, reference):
                    edges.append(Edge(Use.ADDRESS, None, None, 0, reference, pointer))
                    continue
                jumps = reference.use is Use.BRANCH or self._jumps_through(reference)
                edges.append(
                    self._through(pointer, Use.BRANCH if jumps else Use.ADDRESS, reference)
                )
        # A jump table can be the only way into the part that the compiler split off.
        for name in node.names:
            for address in self._cold_parts.get(name, ()):
                edges.append(Edge(Use.BRANCH, self.node(address), None, address, None, None))
        return edges

    def _is_module_base(self, pointer: Pointer, reference: Reference) -> bool:
        return not pointer.name and self.image.arch == "x86_64" and x86.is_module_base(reference)

    def _jumps_through(self, reference: Reference) -> bool:
        """`call *slot(%rip)` and `jmp *slot(%rip)`, as -fno-plt makes them."""
        opcode = self.image.read(reference.site + reference.size - 6, 2)
        return self.image.arch == "x86_64" and opcode in (b"\xff\x15", b"\xff\x25")

    def _stub_slot(self, address: int) -> int | None:
        if address not in self._stubs:
            slot = None if self._named(address) else self._decoder.stub_slot(self.image, address)
            self._stubs[address] = slot if slot and self.image.is_slot(slot) else None
        return self._stubs[address]

    def _through(self, pointer: Pointer, use: Use, reference: Reference | None) -> Edge:
        node = None if pointer.address is None else self.node(pointer.address)
        return Edge(use, node, pointer.name, pointer.address or 0, reference, pointer)

    def is_shared(self, edge: Edge) -> bool:
        return edge.name in self.shared if edge.name else bool(edge.node and edge.node.shared)

    def reach(self, roots: Iterable[Node], live: dict[Node, Node | None]) -> None:
        """Add to `live` what the roots lead to, short of TensorFlow, each with its first user."""
        pending = [root for root in roots if root not in live and not root.shared]
        live.update(dict.fromkeys(pending))
        while pending:
            user = pending.pop()
            for edge in self.edges(user):
                if edge.node and edge.node not in live and not self.is_shared(edge):
                    live[edge.node] = user
                    pending.append(edge.node)
