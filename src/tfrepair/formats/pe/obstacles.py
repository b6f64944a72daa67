"""What keeps a PE library from being relinked, whatever its code does."""

from collections.abc import Iterable, Sequence

from tfrepair.formats.image import OPTIMISED_WHOLE, Obstacle
from tfrepair.formats.pe import constants as c
from tfrepair.formats.pe.file import PeFile
from tfrepair.formats.pe.imports import Dependency
from tfrepair.formats.pe.linkmap import LinkMap
from tfrepair.formats.pe.traces import has_protobuf_text
from tfrepair.support.patterns import regex

_LLD_LTO = regex(r"\.lto\b|^lto\.tmp")
# As a dependency, or linked in.
_DEBUG_RUNTIME = ("ucrtbased.dll", "vcruntime140d.dll", "msvcp140d.dll", "_malloc_dbg")
_WHOLE_MAP = "link with /INCREMENTAL:NO, and pass the whole map"


def obstacle(
    pe: PeFile, dependencies: Sequence[Dependency], link_map: LinkMap, initialisers: Iterable[int]
) -> Obstacle | None:
    symbols = link_map.symbols
    if not pe.header["Characteristics"] & c.IMAGE_FILE_DLL:
        return Obstacle("it is a program, and only libraries can be relinked", "")
    if not pe.directory(c.IMAGE_DIRECTORY_ENTRY_BASERELOC)[1]:
        return Obstacle("it has no relocations to find its pointers by", "link without /FIXED")
    if pe.header["DllCharacteristics"] & c.IMAGE_DLLCHARACTERISTICS_GUARD_CF:
        reason = "Control Flow Guard would reject calls of the code that the repair adds"
        return Obstacle(reason, "link without /GUARD:CF")
    names = {dependency.key for dependency in dependencies} | {symbol.name for symbol in symbols}
    if not names.isdisjoint(_DEBUG_RUNTIME):
        reason = "it uses the debug C runtime, whose strings and heap differ from TensorFlow's"
        return Obstacle(reason, "compile with /MD")
    if _has_link_time_code(pe) or any(map(_LLD_LTO.search, {symbol.source for symbol in symbols})):
        return OPTIMISED_WHOLE
    if unnamed := set(initialisers).difference(symbol.address for symbol in symbols):
        return Obstacle(
            f"its linker map does not name the initialiser at {min(unnamed):#x}", _WHOLE_MAP
        )
    # A variable is taken to reach up to the next name, which needs every variable named.
    if has_protobuf_text(pe) and not lists_static_variables(pe, link_map):
        reason = "its linker map lists no static variables, so the copy's cannot be told apart"
        return Obstacle(reason, _WHOLE_MAP)
    return None


def lists_static_variables(pe: PeFile, link_map: LinkMap) -> bool:
    return any(symbol.static and pe.is_writable(symbol.address) for symbol in link_map.symbols)


def _has_link_time_code(pe: PeFile) -> bool:
    """link.exe starts this debug entry with a tag such as `LTCG` if it generated the code."""
    address, size = pe.directory(c.IMAGE_DIRECTORY_ENTRY_DEBUG)
    entries = pe.table(c.DWORD, address, size // 28 * 7, "the debug directory").reshape(-1, 7)
    return any(
        kind == c.IMAGE_DEBUG_TYPE_POGO and any(pe.read(data, 4))
        for kind, data in entries[:, [3, 5]].tolist()
    )
