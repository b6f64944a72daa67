"""From an ELF file to the model."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from tfrepair.facts.embedded import VERSIONS
from tfrepair.formats import LIBRARY_NAME, Data, Exports, origins, traces
from tfrepair.formats.descriptors import find_descriptors
from tfrepair.formats.elf import constants as c
from tfrepair.formats.elf.debug import describe
from tfrepair.formats.elf.dynamic import Dynamic
from tfrepair.formats.elf.file import ElfFile, damaged
from tfrepair.formats.elf.linkage import linkage_of
from tfrepair.formats.elf.open_flags import named_libraries, opens_only_locally
from tfrepair.formats.elf.registry import registry_keys
from tfrepair.formats.elf.symbols import Symbols, provenance
from tfrepair.formats.listing import Listing, Mask
from tfrepair.isa.constants import LONGEST
from tfrepair.model import NO_NAMES, Binary, Descriptor, Platform
from tfrepair.model.linkage import LOOKED_UP
from tfrepair.model.provenance import value_key
from tfrepair.symbols.interning import HashedNames
from tfrepair.symbols.landmarks import abseil_views_in, landmarks_in_tables
from tfrepair.symbols.packed import Bytes

_WITNESSES = tuple(f"{rule.witness}\0".encode() for rule in VERSIONS)


def architectures(head: bytes, member: str) -> list[str]:
    if len(head) >= 20 and head.startswith(c.IDENT):
        kind, machine = struct.unpack_from("<HH", head, 16)
        if kind in (c.ET_DYN, c.ET_EXEC) and machine in c.MACHINES:
            return [c.MACHINES[machine]]
        plausible = 0 < kind <= 4 and 0 < machine < 300
    else:
        plausible = len(head) >= 52 and head[4] in (1, 2) and head[5] in (1, 2) and head[6] == 1
    if LIBRARY_NAME.search(member) and not plausible:
        raise damaged("its header is invalid or truncated")
    return []


def read(
    data: Data,
    member: str,
    path: str | None,
    arch: str,
    debug_files: Sequence[Path],
    sieve: Bytes | None = None,
) -> Listing | None:
    elf = ElfFile(data)
    if elf.is_data:
        return None
    dynamic = Dynamic(elf)
    symbols = dynamic.symbols
    described = describe(elf, debug_files, sieve)
    full = described.symbols
    undefined, optional = symbols.undefined, symbols.binding == c.STB_WEAK
    marks = symbols.starting(c.MARK_PREFIX) & undefined & optional
    static = full or described.remnant or Symbols(symbols.entries[:0], symbols.strings)
    strings = _strings(elf)
    tables = [table.strings.raw.data for table in (symbols, full) if table]
    witnesses = _witnesses(static) | _witnesses(symbols)
    linkage, is_local = linkage_of(dynamic), opens_only_locally(dynamic)
    header = Binary(
        member,
        path,
        Platform("elf", arch),
        name=linkage.soname,
        needed=linkage.needed,
        rpaths=linkage.rpaths,
        executable=linkage.executable,
        stripped=full is None,
        debug_matches=described.matches,
        type_names=NO_NAMES if full else traces.type_names(data),
        protobuf_strings=not full and traces.has_protobuf_strings(data),
        protobuf_registry=not full and traces.has_registry(data),
        protobuf_landmarks=landmarks_in_tables(*tables),
        abseil_views=abseil_views_in(*tables),
        descriptors=_descriptors(elf),
        digest=xxh3_64_intdigest(elf.build_id.encode() if elf.build_id else data),
        linkage=linkage,
        opens_only_locally=is_local,
        may_open=NO_NAMES if is_local else named_libraries(dynamic, strings),
        releases=origins.releases(data, strings, arch, partial(_code, elf, witnesses)),
        shows_bazel=origins.shows_bazel(data, strings),
        registries=frozenset(registry_keys(dynamic).values()),
        initialisers=len(
            dynamic.array(c.Xword, c.DT_INIT_ARRAY, c.DT_INIT_ARRAYSZ, "the initialisers")
        ),
        marks=frozenset(
            name.decode("latin-1").removeprefix(c.MARK_PREFIX) for name in symbols.raw_names(marks)
        ),
    )

    # The rows are the static table's definitions, and then the dynamic symbols, whose sizes win.
    listed = static.defined

    def rows(of_dynamic: Mask, of_static: Mask | bool = False) -> Mask:
        return np.concatenate([(listed & of_static)[listed], of_dynamic])

    exported, everything = symbols.exported, np.ones(len(symbols.entries), bool)
    sizes = np.concatenate([table.entries["size"][table.data] for table in (static, symbols)])
    versioned, versions = _versions(dynamic)
    addressed = ~everything
    addressed[dynamic.relocations[0]["sym"]] = True
    return Listing(
        header,
        HashedNames.of(static.raw_names(listed) + symbols.raw_names(everything)),
        {
            "exports": rows(exported),
            "weak": rows(exported & (symbols.binding != c.STB_GLOBAL)),
            "unique": rows(exported & (symbols.binding == c.STB_GNU_UNIQUE)),
            "replaceable": rows(exported & (linkage.flags & LOOKED_UP != 0)),
            "addressed": rows(exported & addressed & header.is_linkable),
            "hidden": rows(symbols.defined & ~exported),
            "imports": rows(undefined & ~optional),
            "optional_imports": rows(undefined & optional & ~marks),
            "state": rows(symbols.state(elf), static.state(elf)),
        },
        {
            "sizes": (rows(symbols.data, static.data), sizes.tolist()),
            "qualifiers": (rows(versioned), versions),
        },
        # A definition that a repair turned into an import is still listed there.
        static=rows(~everything, True),
    )


def _witnesses(table: Symbols) -> dict[str, int]:
    """The address of each function that tells of a well-known library's release."""
    rows = np.flatnonzero(table.defined & ~table.starting("_"))  # few, in a library that has many
    entries = table.entries.take(rows)
    found = entries[table.strings.prefixed(entries["name"].astype(np.intp), _WITNESSES)][::-1]
    names = (name.decode("latin-1") for name in table.strings.some(found["name"]))
    return dict(zip(names, found["value"].tolist(), strict=True))


def _code(elf: ElfFile, witnesses: dict[str, int], function: str) -> bytes | None:
    """The first bytes of a function, or None if the library does not define it."""
    return elf.read(witnesses[function], LONGEST) if function in witnesses else None


def _strings(elf: ElfFile) -> list[tuple[int, int]]:
    """Where its string literals are. GPU code, which can be most of a file, has other sections."""
    sections = zip(elf.sections, elf.section_names, strict=True)
    spans = [(s.offset, s.offset + s.size) for s, name in sections if name.startswith(".rodata")]
    return spans or _constants(elf)


def _descriptors(elf: ElfFile) -> tuple[Descriptor, ...]:
    return find_descriptors(elf.data, _constants(elf))


def _constants(elf: ElfFile) -> list[tuple[int, int]]:
    """The parts of the file that can hold a program's constants."""
    spans = [
        (section.offset, section.offset + section.size)
        for section, name in zip(elf.sections, elf.section_names, strict=True)
        if section.type == c.SHT_PROGBITS and section.flags & c.SHF_ALLOC
        if not section.flags & c.SHF_EXECINSTR and not name.startswith((".eh_frame", ".gcc_except"))
    ]
    return spans or [(s.offset, s.offset + s.filesz) for s in elf.loads]


def _versions(dynamic: Dynamic) -> tuple[Mask, list[str]]:
    """The symbols that have a version, and the version of each."""
    names, indices = dynamic.version_names(), np.zeros(len(dynamic.symbols.entries), np.intp)
    indices[: len(dynamic.version_indices)] = dynamic.version_indices & 0x7FFF
    versioned = np.isin(indices, list(names))
    return versioned, list(map(names.__getitem__, indices[versioned].tolist()))


def exports(data: Data, arch: str) -> Exports:
    elf = ElfFile(data)
    dynamic = Dynamic(elf)
    symbols = dynamic.symbols
    exported = symbols.exported
    version = None
    if len(dynamic.version_indices) and exported.any():
        commonest = np.bincount(dynamic.version_indices[exported] & 0x7FFF).argmax()
        version = dynamic.version_names().get(int(commonest))
    return Exports(
        name=next(iter(dynamic.paths(c.DT_SONAME)), None),
        names=dynamic.strings.packed(symbols.entries["name"][exported]),
        weak=(symbols.binding != c.STB_GLOBAL)[exported],
        state=symbols.state(elf)[exported],
        sizes=(symbols.entries["size"] * symbols.data)[exported],
        version=version,
        descriptors=_descriptors(elf),
        provenance=replace(
            provenance(elf), dynamic_threads=_has_dynamic_threads(dynamic), values=_values(dynamic)
        ),
    )


def _values(dynamic: Dynamic) -> str:
    """See `Provenance.values`. What holds a pointer cannot be compared, and no class's table is."""
    symbols, elf = dynamic.symbols, dynamic.elf
    chosen = symbols.exported & (symbols.type == c.STT_OBJECT) & ~symbols.starting("_ZT")
    starts, sizes = symbols.entries["value"], symbols.entries["size"]
    places = np.sort(dynamic.relocations[0]["offset"])
    chosen &= places.searchsorted(starts) == places.searchsorted(starts + sizes)
    contents = map(elf.read, starts[chosen].tolist(), sizes[chosen].tolist())
    pairs = zip(symbols.raw_names(chosen), contents, strict=True)
    return "".join(value_key(name.decode("latin-1"), data) for name, data in pairs if any(data))


def _has_dynamic_threads(dynamic: Dynamic) -> bool:
    """One initial-exec reference to its own variables makes the loader give all a fixed place."""
    table = dynamic.relocations[0]
    symbols = table["sym"][table["type"] == dynamic.types.TPOFF]
    is_fixed = ((symbols == 0) | dynamic.symbols.defined[symbols]).any()
    return bool(dynamic.elf.segment(c.PT_TLS)) and not is_fixed
