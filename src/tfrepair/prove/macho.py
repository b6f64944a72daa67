"""What the proof needs to know and Mach-O does not record: worked out, or else refused."""

import struct
from bisect import bisect_left
from collections.abc import Iterable

from tfrepair.facts.tensorflow import registers_op
from tfrepair.formats.definitions import Definitions
from tfrepair.formats.macho import constants as c
from tfrepair.formats.macho.memory import MachOImage
from tfrepair.model import Share
from tfrepair.model.relinking import Relinking
from tfrepair.prove.graph import DECODERS, Graph, Node
from tfrepair.prove.ownership import Ownership
from tfrepair.prove.proof import RELINK_AT_SOURCE
from tfrepair.support.errors import UnsafeRepair
from tfrepair.symbols.names import demangle

_INFERRED_UNIT = -1
_NEIGHBOURS = 6
_ADRP_MASK, _ADRP = 0x9F000000, 0x90000000


class Attribution:
    def __init__(self, image: MachOImage, share: Share) -> None:
        self.image, self.share = image, share
        self.shared = share.exported | share.hidden
        self.strong = share.strong & self.shared
        # A type's name is a string, so its end is known.
        image.definitions = Definitions.of(
            d._replace(size=self._string_size(d.address)) if d.name.startswith("_ZTS") else d
            for d in image.definitions
        )
        self.graph = Graph(image, self.shared)
        self._addresses = {d.name: d.address for d in image.definitions}
        self.ownership = Ownership(self.graph, self.strong, True)
        self._unmapped = {d.address for d in image.definitions if not d.unit} & image.private

    def _string_size(self, address: int) -> int:
        return self.image.read(address, 1 << 14).find(b"\0") + 1

    def infer_units(self) -> None:
        """Find the copy's object files or, with no debug map, its statics and their initialisers.

        Only its own object file can name a static, so one that the copy's code uses is the copy's.
        """
        graph, image = self.graph, self.image
        units = {unit for (_, name), unit in image.debug_map.items() if name in self.strong}
        image.copy_units = frozenset({_INFERRED_UNIT, *units} - {0})
        if not any(map(image.is_state, self._unmapped)):
            return
        pending = [graph.node(self._addresses[n]) for n in self.strong if n in self._addresses]
        seen = set(pending)
        for user in pending:
            for edge in graph.edges(user):
                node = edge.node
                if node and node not in seen and node.start in image.private:
                    seen.add(node)
                    pending.append(node)
        statics = {n.start for n in seen if n.start in self._unmapped and image.is_state(n.start)}
        routines = {
            address
            for address in image.routines.values()
            for edge in self.ownership.touched(graph.node(address))
            if edge.node and edge.node.start in statics
        }
        owned = statics | routines
        image.definitions = Definitions.of(
            d._replace(unit=_INFERRED_UNIT) if d.address in owned else d for d in image.definitions
        )

    def check(self, relinking: Relinking) -> None:
        kept = [at for place, at in self.image.routines.items() if place not in relinking.retired]
        self._check_stubs()
        self._check_initialisers(address for address in kept if address in self._unmapped)
        self._check_offsets(relinking)
        if self.image.arch == "aarch64":
            self._check_outlined(kept)

    def _check_stubs(self) -> None:
        """A call through a stub that is not understood would pass for a call to nameless code."""
        for section in self.image.macho.typed(c.S_SYMBOL_STUBS):
            for address in range(section.addr, section.end, max(section.stub_size, 4)):
                slot = DECODERS[self.image.arch].stub_slot(self.image, address)
                if slot is None or not self.image.is_slot(slot):
                    reason = f"its stub at {address:#x} is of a kind that no known linker writes"
                    raise UnsafeRepair(reason, RELINK_AT_SOURCE)

    def _check_initialisers(self, addresses: Iterable[int]) -> None:
        """One that stays will run on TensorFlow's objects, which is right only for the wheel's.

        Linkers keep an object file's functions together, its initialiser among the last.
        """
        graph, image = self.graph, self.image
        functions = {d.address for d in image.definitions if image.is_code(d.address)}
        public = sorted(functions - image.private)
        for address in addresses:
            index = bisect_left(public, address)
            if not self._any_in_copy(public[max(index - _NEIGHBOURS, 0) : index]):
                continue
            routine = graph.node(address)
            labels = (edge.label for edge in self.ownership.touched(routine))
            registers = any(map(registers_op, labels))
            if registers and not self._any_in_copy(public[index : index + _NEIGHBOURS]):
                continue
            live: dict[Node, Node | None] = {}
            graph.reach([routine], live)
            for edge in (edge for node in live for edge in graph.edges(node)):
                if graph.is_shared(edge) and edge.label in self.strong:
                    raise UnsafeRepair(
                        f"{routine} uses {demangle(edge.label)}, and nothing in the file says"
                        " whether that initialiser is the copy's or the wheel's own",
                        "compile with -g and repair before stripping, so that the linker records"
                        " each symbol's object file; or link libtensorflow_framework instead",
                    )

    def _any_in_copy(self, addresses: list[int]) -> bool:
        return any(not self.strong.isdisjoint(self.graph.node(at).names) for at in addresses)

    def _check_offsets(self, relinking: Relinking) -> None:
        """The linker drops the labels of anonymous constants, such as a switch's table.

        So an address past the start of one of the copy's constants may be something else.
        """
        for name, addend in sorted({*relinking.code.values(), *relinking.data.values()}):
            start = self._addresses[name]
            if addend and not self.image.is_state(start) and not name.startswith("_ZTS"):
                if not (
                    name.startswith(("_ZTV", "_ZTC")) and self._is_address_point(start, addend)
                ):
                    raise UnsafeRepair(
                        f"it uses the address {addend} bytes into {demangle(name)}, and Mach-O"
                        " does not say whether that constant is so large",
                        RELINK_AT_SOURCE,
                    )

    def _is_address_point(self, start: int, addend: int) -> bool:
        """Objects point into a vtable just after its type information."""
        if addend == 16:
            return True
        before = self.image.pointers(start + addend - 8, start + addend - 7)
        targets = (p.name or self.graph.node(p.address or 0).name for p in before)
        return any(name.startswith("_ZTI") for name in targets)

    def _check_outlined(self, routines: list[int]) -> None:
        """LLVM's outliner can part an `adrp` from the instruction that completes the address."""
        graph, image = self.graph, self.image
        if not any(map(_is_outlined, self._addresses)):
            return
        pages = {self._addresses[name] >> 12 << 12 for name in self.shared & self._addresses.keys()}
        roots = [
            self._addresses[name] for name in sorted(self.share.roots & self._addresses.keys())
        ]
        live: dict[Node, Node | None] = {}
        graph.reach(map(graph.node, (*roots, *routines, *image.entry_points)), live)
        for node in live:
            edges = graph.edges(node)
            if not _is_outlined(node.name) and not any(_is_outlined(e.label) for e in edges):
                continue
            used = {edge.reference.base for edge in edges if edge.reference}
            if node.code and not pages.isdisjoint(self._pages(node) - used):
                reason = f"{node} starts an address in the copy that outlined code completes"
                raise UnsafeRepair(reason, "compile with -mno-outline, or " + RELINK_AT_SOURCE)

    def _pages(self, node: Node) -> set[int]:
        code = self.image.read(node.start, (node.end - node.start) // 4 * 4)
        found = set()
        for index, (word,) in enumerate(struct.iter_unpack("<I", code)):
            if word & _ADRP_MASK == _ADRP:
                pages = (word >> 5 & 0x7FFFF) << 2 | word >> 29 & 3
                found.add(((node.start + 4 * index >> 12) + pages - (pages >> 20 << 21)) << 12)
        return found


def _is_outlined(name: str) -> bool:
    return name.startswith("OUTLINED_FUNCTION")
