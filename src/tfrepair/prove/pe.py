"""The checks that only a Windows library needs."""

from collections.abc import Sequence
from dataclasses import replace

from tfrepair.formats.definitions import Definition, Definitions
from tfrepair.formats.pe import constants as c
from tfrepair.formats.pe.file import PeFile
from tfrepair.formats.pe.imports import Dependency
from tfrepair.formats.pe.linkmap import LinkMap
from tfrepair.formats.pe.memory import PeImage
from tfrepair.formats.pe.traces import has_protobuf_text
from tfrepair.model import Share
from tfrepair.prove.graph import Graph, Node
from tfrepair.prove.objects import Objects
from tfrepair.prove.sharing import decide
from tfrepair.support.errors import UnsafeRepair
from tfrepair.symbols.names import demangle

AT_SOURCE = "link TensorFlow's import library instead of the copy's objects"
# As a dependency, or linked in.
_DEBUG_RUNTIME = ("ucrtbased.dll", "vcruntime140d.dll", "msvcp140d.dll", "_malloc_dbg")


class PeProof:
    def __init__(self, image: PeImage, share: Share) -> None:
        self.pe, self.share, self.image, link_map = image.pe, share, image, image.link_map
        _check_build(image.pe, image.dependencies, link_map)
        self.objects = Objects(link_map, share, image.is_state)
        shared = share.exported | share.hidden
        image.copy_units = self.objects.copy_units
        image.definitions = Definitions.of(
            Definition(s.address, image.size(s, s.name in shared), s.name, self.objects.unit(s))
            for s in image.symbols
        )
        try:
            self.relinking, notes = decide(self.image, replace(share, strong=self.objects.strong))
        except UnsafeRepair as refusal:
            whole = "build without /GL or -flto, or " if self.image.optimised_whole else ""
            raise UnsafeRepair(refusal.reason, whole + AT_SOURCE) from None
        self._check_initialisers()
        self._check_data()
        if not any(s.static and self.image.is_state(s.address) for s in link_map.symbols):
            self._check_unnamed_variables()
        self._check_callbacks()
        data = self.relinking.data
        offsets = {place: to for place, to in data.items() if place in image.table_fields}
        data = {place: to for place, to in data.items() if place not in offsets}
        self.decision = replace(self.relinking, data=data, offsets=offsets), notes

    def _check_initialisers(self) -> None:
        """The map must name each, and agree that those which go are the copy's."""
        objects = self.objects
        sources: dict[str, str] = {}
        for place, address in self.image.routines.items():
            if address not in self.image.symbols_at:
                reason = f"its linker map does not name the initialiser at {address:#x}"
                raise UnsafeRepair(reason, "link with /INCREMENTAL:NO, and pass the whole map")
            if name := self.relinking.retired.get(place):
                sources |= {symbol.source: name for symbol in self.image.symbols_at[address]}
        certain = objects.copy_sources - objects.repeated_sources()
        for source, name in sources.items():
            if source not in certain:
                reason = f"{name} in {source} may be the copy's or the wheel's"
                raise UnsafeRepair(reason, "give the wheel's object files names of their own")

    def _check_data(self) -> None:
        for place, (name, _) in self.relinking.data.items():
            if place in self.image.table_fields:
                continue
            if self.pe.is_code(place):
                reason = f"the code at {place:#x} reaches {demangle(name)} by a fixed offset"
                raise UnsafeRepair(reason, AT_SOURCE)
            if place in self.image.thread_data:
                reason = f"a thread-local variable starts as a pointer to {demangle(name)}"
                raise UnsafeRepair(reason, AT_SOURCE)

    def _check_unnamed_variables(self) -> None:
        """A variable is taken to reach up to the next name, which needs every variable named."""
        redirects = (*self.relinking.code.values(), *self.relinking.data.values())
        if has_protobuf_text(self.pe) or any(redirect.addend for redirect in redirects):
            reason = "its linker map lists no static variables, so the copy's cannot be told apart"
            raise UnsafeRepair(reason, f"pass the whole map, or {AT_SOURCE}")

    def _check_callbacks(self) -> None:
        """TLS callbacks run before the entry point has completed any pointer."""
        graph = Graph(self.image, self.share.exported | self.share.hidden)
        live: dict[Node, Node | None] = {}
        graph.reach(map(graph.node, self.image.thread_callbacks), live)
        for node in live:
            for edge in filter(graph.is_shared, graph.edges(node)):
                if edge.node and (edge.pointer or edge.address != edge.node.start):
                    reason = f"{node} uses {edge.node} from a TLS callback, before it is linked"
                    raise UnsafeRepair(reason, AT_SOURCE)


def _check_build(pe: PeFile, dependencies: Sequence[Dependency], link_map: LinkMap) -> None:
    if not pe.header["Characteristics"] & c.IMAGE_FILE_DLL:
        raise UnsafeRepair("it is a program, and only libraries can be relinked", AT_SOURCE)
    if not pe.directory(c.IMAGE_DIRECTORY_ENTRY_BASERELOC)[1]:
        raise UnsafeRepair("it has no relocations to find its pointers by", "link without /FIXED")
    if pe.header["DllCharacteristics"] & c.IMAGE_DLLCHARACTERISTICS_GUARD_CF:
        raise UnsafeRepair(
            "Control Flow Guard would reject calls of the code that the repair adds",
            f"link without /GUARD:CF, or {AT_SOURCE}",
        )
    names = {dependency.key for dependency in dependencies} | {s.name for s in link_map.symbols}
    if not names.isdisjoint(_DEBUG_RUNTIME):
        raise UnsafeRepair(
            "it uses the debug C runtime, whose strings and heap differ from TensorFlow's",
            "compile with /MD",
        )
