"""Sharing a PE library's copy: the checks that only this format needs, and writing the result."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from tfrepair.formats.pe import constants as c
from tfrepair.formats.pe.export_table import ExportTable
from tfrepair.formats.pe.file import PeFile
from tfrepair.formats.pe.image import PeImage
from tfrepair.formats.pe.import_writer import ImportWriter
from tfrepair.formats.pe.imports import Dependency
from tfrepair.formats.pe.linkmap import LinkMap, find_maps
from tfrepair.formats.pe.startup import PROTECT, entry_code
from tfrepair.formats.pe.traces import has_protobuf_text
from tfrepair.isa.x86_64 import rewrite as x86
from tfrepair.model import Share
from tfrepair.prove.graph import Graph, Node
from tfrepair.prove.image import Redirect
from tfrepair.prove.sharing import decide, write_stubs
from tfrepair.support.errors import UnsafeRepair
from tfrepair.symbols.names import demangle

AT_SOURCE = "link TensorFlow's import library instead of the copy's objects"
# As a dependency, or linked in.
_DEBUG_RUNTIME = ("ucrtbased.dll", "vcruntime140d.dll", "msvcp140d.dll", "_malloc_dbg")


class Relinker:
    def __init__(
        self,
        pe: PeFile,
        dependencies: Sequence[Dependency],
        share: Share,
        debug_files: Sequence[Path],
    ) -> None:
        self.pe, self.share = pe, share
        maps = find_maps(pe, dependencies, debug_files)
        if not maps:
            fitting = "no --debug-file is its linker map" if debug_files else "it has no symbols"
            raise UnsafeRepair(
                f"{fitting}, so the references to its copy cannot be found",
                "link with /MAP /INCREMENTAL:NO and pass the map of that very build with"
                f" --debug-file, or {AT_SOURCE}",
            )
        if len(maps) > 1:
            raise UnsafeRepair("two different linker maps fit it", "pass only its own")
        link_map = maps[0]
        _check_build(pe, dependencies, link_map)
        self.image = PeImage(pe, dependencies, link_map, share)
        try:
            self.decision = decide(self.image, replace(share, strong=self.image.objects.strong))
        except UnsafeRepair as refusal:
            whole = "build without /GL or -flto, or " if self.image.optimised_whole else ""
            raise UnsafeRepair(refusal.reason, whole + AT_SOURCE) from None
        self.relinking = self.decision.relinking
        self._check_initialisers()
        self._check_data()
        if not any(s.static and self.image.is_state(s.address) for s in link_map.symbols):
            self._check_unnamed_variables()
        self._check_callbacks()

    def _check_initialisers(self) -> None:
        """The map must name each, and agree that those which go are the copy's."""
        objects = self.image.objects
        sources: dict[str, str] = {}
        for address in self.image.initialisers:
            if address not in self.image.symbols_at:
                reason = f"its linker map does not name the initialiser at {address:#x}"
                raise UnsafeRepair(reason, "link with /INCREMENTAL:NO, and pass the whole map")
            if name := self.relinking.retired.get(address):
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

    def write(self, imports: ImportWriter, libraries: Mapping[str, str]) -> None:
        pe, extension, relinking = self.pe, imports.extension, self.relinking
        imported: dict[str, int] = {}
        names = {name for name, _ in (*relinking.code.values(), *relinking.data.values())}
        ordered = sorted(names, key=lambda name: (libraries[name], name))
        for library, group in groupby(ordered, libraries.__getitem__):
            imported |= imports.add(library, list(group))

        fields = {p: r for p, r in relinking.data.items() if p in self.image.table_fields}
        late = {place: r for place, r in relinking.data.items() if place not in fields}
        slots: dict[Redirect, int] = {}
        for redirect in self.decision.slots:
            if redirect.addend:
                slots[redirect] = extension.add_data(bytes(8))
                late[slots[redirect]] = redirect
            else:
                slots[redirect] = imported[redirect.name]
        protect = imports.add(PROTECT[0], PROTECT[1:])[PROTECT[1]] if late else 0
        imports.finish()

        stubs, patches = write_stubs(self.image, relinking, slots, extension.next_code)
        extension.code += stubs
        for place, (name, _) in sorted(fields.items()):
            patches[place] = struct.pack("<I", extension.next_code)
            extension.code += x86.jump_through(imported[name], extension.next_code)
        if late:
            fixups = {place: (imported[name], addend) for place, (name, addend) in late.items()}
            code, entry = entry_code(pe, fixups, protect, extension.next_code)
            extension.code += code
            pe.header["AddressOfEntryPoint"] = entry
        for address, content in patches.items():
            pe.write(address, content)
        self._retire()
        ExportTable(pe).remove(self.share.exported)

    def _retire(self) -> None:
        """The C runtime skips a null pointer, which stays null only without its relocation."""
        for place, address in self.image.initialiser_places.items():
            if address in self.relinking.retired:
                self.pe.write(place, bytes(8))
                if entry := self.pe.relocations.get(place):
                    self.pe.table(c.WORD, entry, 1, "a relocation")[0] &= 0xFFF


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
