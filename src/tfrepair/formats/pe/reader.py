"""From a PE file to the model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfrepair.facts.tensorflow import library_role
from tfrepair.formats import HEAD, LIBRARY_NAME, Data, Exports, origins
from tfrepair.formats.descriptors import find_descriptors
from tfrepair.formats.listing import Listing
from tfrepair.formats.pe import constants as c
from tfrepair.formats.pe import traces
from tfrepair.formats.pe.export_table import ExportTable
from tfrepair.formats.pe.file import PeFile, damaged, headers_offset
from tfrepair.formats.pe.imports import Dependency, providers, read_imports
from tfrepair.formats.pe.linkmap import judge_maps
from tfrepair.formats.pe.startup import PROTECT
from tfrepair.model import NO_NAMES, Binary, Descriptor, Names, Platform
from tfrepair.symbols import msvc
from tfrepair.symbols.landmarks import landmarks_in_names
from tfrepair.symbols.packed import Bytes

ARCH = "x86_64"


def architectures(head: bytes, member: str) -> list[str]:
    start, is_library = headers_offset(head), LIBRARY_NAME.search(member)
    if start is not None and start + 6 > len(head) >= HEAD:
        return [ARCH] if is_library else []  # `read` has the rest of the file
    machine = None if start is None else _machine(head, start)
    if machine == c.IMAGE_FILE_MACHINE_AMD64:
        return [ARCH]
    if is_library and machine not in c.OTHER_MACHINES:
        raise damaged("its header is invalid or truncated")
    return []


def _machine(data: Data, start: int) -> int | None:
    fields = bytes(data[start : start + 6])
    complete = len(fields) == 6 and fields.startswith(c.SIGNATURE)
    return int.from_bytes(fields[4:], "little") if complete else None


def read(
    data: Data,
    member: str,
    path: str | None,
    arch: str,
    debug_files: Sequence[Path],
    sieve: Bytes | None = None,
) -> Listing | None:
    if _machine(data, headers_offset(data) or 0) in c.OTHER_MACHINES:
        return None
    pe = PeFile(data)
    table, dependencies = ExportTable(pe), read_imports(pe)
    maps, matches = judge_maps(pe, dependencies, debug_files)
    link_map = next(iter(maps), None)
    dependencies = [item for item in dependencies if not _serves_startup(pe, item)]
    # Of two libraries that are asked for one name, the analysis is about TensorFlow's.
    qualifiers = {
        name: next(filter(library_role, libraries), libraries[0])
        for name, libraries in providers(dependencies).items()
    }
    addresses = {s.name: s.address for s in link_map.symbols} if link_map else {}
    addresses |= table.defined
    variables = [name for name, address in addresses.items() if not pe.is_code(address)]
    places = link_map.initialiser_places() if link_map else []
    has_runtime = traces.has_protobuf_text(pe)
    messages = traces.message_classes(pe, qualifiers, has_runtime)
    binary = Binary(
        member,
        path,
        Platform("pe", arch),
        needed=tuple(dict.fromkeys(dependency.key for dependency in dependencies)),
        executable=not pe.header["Characteristics"] & c.IMAGE_FILE_DLL,
        exports=frozenset(table.names),
        weak=frozenset(filter(msvc.is_from_header, table.names)),
        hidden=frozenset(addresses).difference(table.names),
        imports=frozenset(qualifiers),
        qualifiers=qualifiers,
        sizes=dict.fromkeys(variables, 0),
        state=frozenset(name for name in variables if _is_state(pe, name, addresses[name])),
        stripped=link_map is None,
        debug_matches=matches,
        type_names=messages,
        message_types=messages,
        protobuf_strings=has_runtime,
        protobuf_landmarks=landmarks_in_names([*addresses, *qualifiers]),
        descriptors=_descriptors(pe),
        shows_bazel=origins.shows_bazel(data, _constants(pe)),
        initialisers=sum(pe.pointer(place) is not None for place in places),
        marks=_marks(pe),
    )
    return Listing.of(binary, sieve)


def _descriptors(pe: PeFile) -> tuple[Descriptor, ...]:
    return find_descriptors(pe.data, _constants(pe))


def _constants(pe: PeFile) -> list[tuple[int, int]]:
    return [(s.offset, s.offset + s.stored) for s in pe.sections if not s.is_code]


def _is_state(pe: PeFile, name: str, address: int) -> bool:
    return pe.is_writable(address) and not msvc.is_type_information(name)


def _serves_startup(pe: PeFile, dependency: Dependency) -> bool:
    """The one import that an earlier repair made for its own use."""
    return [(dependency.key, item.name) for item in dependency.imports] == [PROTECT] and any(
        section.name == c.DATA_SECTION and section.start <= dependency.imports[0].slot < section.end
        for section in pe.sections
    )


def _marks(pe: PeFile) -> Names:
    sections = (section for section in pe.sections if section.name == c.DATA_SECTION)
    return NO_NAMES.union(*(pe.string(s.start, "a repair's note").split() for s in sections))


def exports(data: Data, arch: str) -> Exports:
    """An export table does not tell an inline function from any other, and TensorFlow's has both.

    So only variables count as strong: every op has some of TensorFlow's functions from headers.
    """
    pe = PeFile(data)
    table = ExportTable(pe)
    defined = table.defined
    strong = {
        name
        for name, address in defined.items()
        if not pe.is_code(address) and not msvc.is_from_header(name)
    }
    state = [name in defined and _is_state(pe, name, defined[name]) for name in table.names]
    return Exports(
        name=None,  # the loader goes by the file's name, and the table's own is often another
        names=table.names,
        weak=np.array([name not in strong for name in table.names], bool),
        state=np.array(state, bool),
        sizes=np.zeros(len(table.names), np.uint64),
        descriptors=_descriptors(pe),
    )
