"""Which object files, and so which initialisers and static variables, are the copy's.

Names do not tell: file names repeat, and clang gives dozens of initialisers one name.
"""

import re
from functools import cached_property, lru_cache

from tfrepair.facts.tensorflow import registers_op
from tfrepair.model import NO_NAMES, Component, Names
from tfrepair.model.references import Use
from tfrepair.prove.graph import Edge, Graph, Node
from tfrepair.support.errors import UnsafeRepair
from tfrepair.symbols.components import classify
from tfrepair.symbols.names import enclosing_functions, scope

_HELPER = re.compile(r"__static_initialization_and_destruction|^__cxx_global_|^_GLOBAL__|^\?\?__E")
_DESCRIPTORS = re.compile(r"descriptor_table_|AddDescriptors_")
_CONSTRUCTOR = re.compile(r"[CD][012]E|^\?\?[01]")
# Constructing protobuf's default string a second time writes the bytes that it holds already.
_IDEMPOTENT = re.compile(r"fixed_address_empty_string|descriptor_table_")
_READ_BY_OPS = re.compile(r"fixed_address_empty_string|_default_instance_")
_C_RUNTIME = re.compile(r"__|_Unwind|_Init_thread_|(?:mem(?:cpy|set|move)|strlen|atexit|abort)$")
_INTERNAL = re.compile(r"_GLOBAL__|\$_\d|^\?|[^W]\.[a-z]|^__cxx_|__static_init")
_NESTED_NAME = re.compile(r"_Z(?:GV)?Z*(?:NK?)?(?:St)?")
_LENGTH = re.compile(r"\d{1,5}")
_NEIGHBOURS = 6
WITH_SYMBOLS = "repair before stripping, or pass the unstripped library with --debug-file"
_SEPARATE = "compile the wheel's own code apart from the copy, and link libtensorflow_framework"


class Ownership:
    def __init__(self, graph: Graph, strong: Names, complete: bool) -> None:
        """Unless `complete`, code that is not known to be live may still be."""
        self.graph = graph
        self.complete = complete
        self.strong = strong & graph.shared
        self._units = {0: False, **dict.fromkeys(graph.image.copy_units, True)}

    def is_copy_unit(self, unit: int) -> bool:
        """Only its own object file can refer to a local symbol, so one such use is proof."""
        if unit not in self._units:
            self._units[unit] = self._named_as_copy(unit) or (
                unit in self._generated_units or self._used_by_copy(unit)
            )
        return self._units[unit]

    def unit(self, node: Node) -> int:
        """Its object file, if no other can refer to it.

        A global symbol that a version script made local is listed with the truly local ones.
        """
        known = node.unit in self.graph.image.copy_units
        return node.unit if known or all(map(_has_internal_linkage, node.names)) else 0

    def is_copy_variable(self, node: Node) -> bool:
        if node.code or not self.graph.image.is_state(node.start) or _is_runtime(node.name):
            return False
        return self.is_copy_unit(self.unit(node)) or any(map(self._belongs_to_copy, node.names))

    def _belongs_to_copy(self, name: str) -> bool:
        return not self.strong.isdisjoint(enclosing_functions(name))

    def _named_as_copy(self, unit: int) -> bool:
        known = self.graph.image.definitions
        return any(self._belongs_to_copy(known.names[row]) for row in known.rows_of(unit))

    @cached_property
    def _generated_units(self) -> set[int]:
        """Those whose local data a descriptor table of the copy points at."""
        graph = self.graph
        tables = graph.image.definitions.containing("descriptor_table_")
        addresses = (address for name, address in tables if name in self.strong)
        objects = map(graph.node, filter(graph.image.is_state, addresses))
        return {
            self.unit(edge.node)
            for node in objects
            for edge in graph.edges(node)
            if edge.node and not edge.node.code
        }

    def _used_by_copy(self, unit: int) -> bool:
        """Linkers keep an object file's functions together, so only neighbours are asked."""
        graph, known = self.graph, self.graph.image.definitions
        addresses = (known.addresses[row] for row in known.rows_of(unit))
        functions = filter(graph.image.is_code, addresses)
        nearby = (node for address in functions for node in graph.neighbours(address, _NEIGHBOURS))
        return any(
            edge.node and self.unit(edge.node) == unit and not self._may_be_folded(edge.node)
            for node in dict.fromkeys(nearby)
            if node.code and not self.strong.isdisjoint(node.names)
            for edge in graph.edges(node)
        )

    def _may_be_folded(self, node: Node) -> bool:
        """Linkers merge equal constants, and on request equal functions, across object files."""
        return len(node.names) > 1 or not (node.code or self.graph.image.is_state(node.start))

    def touched(self, function: Node) -> list[Edge]:
        """What an initialiser refers to, itself or through the compiler's helpers."""
        parts, edges = [function], []
        for part in parts:
            for edge in self.graph.edges(part):
                node = edge.node
                helper = node and node.code and edge.use is Use.BRANCH and not edge.name
                if (
                    node
                    and helper
                    and (_HELPER.search(node.name) or (not node.name and part is function))
                ):
                    parts += [node] if node not in parts else []
                else:
                    edges.append(edge)
        return edges

    def shared_state(self, edges: list[Edge]) -> list[Edge]:
        return [
            edge
            for edge in edges
            if edge.node and self.graph.is_shared(edge) and self.graph.image.is_state(edge.address)
        ]

    def is_suspect(self, function: Node) -> bool:
        """Whether anything ties this initialiser to the copy."""
        edges = self.touched(function)
        if self.shared_state(edges):
            return True
        # Most only set up <iostream>, and can run whoever owns them.
        acts = any(
            not _is_runtime(edge.label) or (edge.node and not edge.label and edge.use is Use.STORE)
            for edge in edges
        )
        return acts and self.is_copy_unit(self.unit(function))

    def must_retire(self, function: Node, live: dict[Node, Node | None]) -> bool:
        """Judge a suspect, given what is live without it."""
        edges = self.touched(function)
        state = self.shared_state(edges)
        writes = [edge for edge in state if edge.use is Use.STORE]
        own_work = next(filter(None, (self._own_work(edge, live) for edge in edges)), None)
        if own_work:
            # A hidden runtime that stays in use must still be told about its own files.
            stays = not self.complete and any(_DESCRIPTORS.search(edge.label) for edge in edges)
            if (not stays and self.is_copy_unit(self.unit(function))) or any(
                not _IDEMPOTENT.search(edge.label) for edge in writes
            ):
                reason = f"{function} initialises the copy, and also {own_work}"
                raise UnsafeRepair(reason, _SEPARATE)
            return False
        if any(_DESCRIPTORS.search(e.label) for e in state) or self.is_copy_unit(
            self.unit(function)
        ):
            return True
        # Code that only reads the copy's state belongs to the wheel if it does anything else.
        if all(self._is_construction(edge) for edge in edges):
            return True
        unclear = [edge for edge in state if not _READ_BY_OPS.search(edge.label)]
        if unclear and self.graph.image.stripped:
            reason = f"{function} runs at start-up or exit and uses {unclear[0].node}"
            raise UnsafeRepair(
                f"{reason}; without a symbol table it may be the copy's or the wheel's",
                WITH_SYMBOLS,
            )
        return False

    def _own_work(self, edge: Edge, live: dict[Node, Node | None]) -> str | None:
        node = edge.node
        if registers_op(edge.label):
            return "registers an op or a kernel"
        if node is None or self.graph.is_shared(edge):
            return None
        if (
            edge.label.lstrip("?").startswith("descriptor_table_")
            and "google_2fprotobuf" not in edge.label
        ):
            return f"registers {node}"
        # Every user of an inline variable initialises it, under a guard.
        guarded = "_ZGV" + node.name[2:] in self._guards or node.name.startswith("_ZGV")
        used = node in live or not (self.complete or self.is_copy_unit(self.unit(node)))
        if used and self.graph.image.is_state(node.start) and not guarded:
            if node.names and not _is_runtime(node.name):
                return f"sets up {node}, which the wheel's code uses"
        return None

    @cached_property
    def _guards(self) -> set[str]:
        return {name for name, _ in self.graph.image.definitions.containing("_ZGV")}

    def _is_construction(self, edge: Edge) -> bool:
        """Whether this could be a step in building one of the copy's objects, and no more."""
        if edge.node and not edge.node.code:
            private = self.graph.image.is_state(edge.address) and not self.graph.is_shared(edge)
            return not (private and edge.use is Use.STORE and not edge.label)
        if self.graph.is_shared(edge) or _is_runtime(edge.label, unnamed=False):
            return True
        component = classify(edge.label, NO_NAMES) if edge.label else Component.OTHER
        if component in (Component.PROTOBUF, Component.ABSEIL):  # inline code, when not optimised
            return True
        return bool(_CONSTRUCTOR.search(edge.label)) and (
            edge.node is None or component is not Component.OTHER
        )


@lru_cache(maxsize=4096)
def _has_internal_linkage(name: str) -> bool:
    """Whether the name says so: an `L` before its last part, or one of the compiler's own."""
    if _INTERNAL.search(name):
        return True
    position = prefix.end() if (prefix := _NESTED_NAME.match(name)) else len(name)
    while length := _LENGTH.match(name, position):
        position = length.end() + int(length[0])
    return name.startswith("L", position)


@lru_cache(maxsize=4096)
def _is_runtime(name: str, unnamed: bool = True) -> bool:
    if not name:
        return unnamed
    return scope(name)[:1] == ("std",) or bool(_C_RUNTIME.match(name))
