"""The forms of code that the proof does not know. Each is a refusal that names its way out."""

from collections.abc import Collection

from tfrepair.formats.image import Image
from tfrepair.isa.aarch64.sweep import pages
from tfrepair.isa.x86_64.sweep import computes_base
from tfrepair.prove.graph import Graph, Node
from tfrepair.prove.naming import Naming
from tfrepair.prove.refusals import Refusals
from tfrepair.prove.unwinding import check_unwinding
from tfrepair.support.errors import UnsafeRepair
from tfrepair.symbols.final_calls import about_final_call, is_final
from tfrepair.symbols.names import demangle

_SMALL_MODEL = "compile with -mcmodel=small"
_EMULATED = "__emutls_v."
_PAGE = 4096


def check_library(image: Image, naming: Naming, refusals: Refusals) -> None:
    """Refuse what would hide references from the scan, wherever in the library it is."""
    if image.obstacle:
        refusals.add(*image.obstacle, *_blind_advice(image) * bool(image.obstacle.way_out))
    for span in image.code.ranges() if image.table_bases else ():
        site = computes_base(image.read(span.start, len(span)), span.start, image.table_bases)
        if site is not None:
            reason = f"the code at {site:#x} is of the large code model"
            refusals.add(
                f"{reason}, whose references cannot be followed",
                _SMALL_MODEL,
                *_blind_advice(image),
            )
    for name, _ in image.definitions.containing(_EMULATED):
        if naming.is_library_code(name.removeprefix(_EMULATED)):
            reason = f"the copy's thread-locals are emulated, and {naming.host.name}'s are not"
            refusals.add(reason, "compile with -fno-emulated-tls")
    refusals.check()


def _blind_advice(image: Image) -> tuple[str, ...]:
    """What else to build with, where the code cannot be looked at to see whether it is needed."""
    return (image.record_advice, image.unit_advice) if image.record_advice else ()


def check_live_code(
    graph: Graph,
    naming: Naming,
    live: Collection[Node],
    needed: Collection[str],
    refusals: Refusals,
) -> None:
    """Refuse what only matters in code that runs. `needed` holds the shared names that it uses."""
    for name in sorted(filter(is_final, needed)):
        refusals.add(*about_final_call("it", demangle(name), naming.host.name))
    for node in live:
        if node.counts_from_table:
            reason = f"{node} reaches data by 64-bit offsets, as the medium code model does"
            refusals.add(f"{reason}, and those cannot be followed", _SMALL_MODEL)
    with refusals.gathering():
        if needed:
            check_unwinding(graph, live)
    with refusals.gathering():
        _check_early_code(graph)
    with refusals.gathering():
        if graph.image.arch == "aarch64":
            _check_outlined(graph, live)


def _check_early_code(graph: Graph) -> None:
    """Windows runs TLS callbacks before the entry point, which completes the pointers."""
    pending = list(map(graph.node, graph.image.early_code))
    seen = set(pending)
    for node in pending:
        for edge in graph.edges(node):
            if edge.node is None or edge.node in seen:
                continue
            if not graph.is_shared(edge):
                seen.add(edge.node)
                pending.append(edge.node)
            elif edge.pointer or edge.address != edge.node.start:
                raise UnsafeRepair(
                    f"{node} uses {edge.node} from a TLS callback, before it is linked"
                )


def _check_outlined(graph: Graph, live: Collection[Node]) -> None:
    """LLVM's outliner can part an `adrp` from the instruction that completes the address."""
    image = graph.image
    if not image.definitions.containing("OUTLINED_FUNCTION"):
        return
    nodes = map(graph.node, image.definitions.addresses_of(graph.shared).values())
    shared = {page for n in nodes for page in range(n.start // _PAGE * _PAGE, n.end, _PAGE)}
    for node in live:
        edges = graph.edges(node)
        if node.code and any(
            "OUTLINED_FUNCTION" in n for n in (node.name, *(e.label for e in edges))
        ):
            completed = {edge.reference.base for edge in edges if edge.reference}
            if (
                shared
                & pages(image.read(node.start, node.end - node.start), node.start) - completed
            ):
                reason = f"{node} starts an address in the copy that outlined code completes"
                raise UnsafeRepair(reason, "compile with -mno-outline")
