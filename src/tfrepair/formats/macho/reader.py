"""From a Mach-O file to the model."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np

from tfrepair.formats import Data, Exports, origins, traces
from tfrepair.formats.descriptors import find_descriptors
from tfrepair.formats.listing import Listing
from tfrepair.formats.macho import constants as c
from tfrepair.formats.macho import fat
from tfrepair.formats.macho.debug import describe
from tfrepair.formats.macho.encoding import damaged
from tfrepair.formats.macho.file import MachOFile, within
from tfrepair.formats.macho.linkage import Linkage
from tfrepair.formats.macho.signature import Signature
from tfrepair.formats.macho.symbols import provenance
from tfrepair.formats.macho.trie import is_weak, offset_of, read_trie
from tfrepair.isa.constants import LONGEST
from tfrepair.model import NO_NAMES, SIGNED, Binary, Descriptor, Platform
from tfrepair.support.errors import InputError
from tfrepair.symbols.components import protobuf_generation
from tfrepair.symbols.landmarks import landmarks_in_names
from tfrepair.symbols.packed import Bytes


def read(
    data: Data,
    member: str,
    path: str | None,
    arch: str,
    debug_files: Sequence[Path],
    sieve: Bytes | None = None,
) -> Listing | None:
    start, size = fat.locate(data, arch)
    head = bytes(data[start : start + min(size, c.HEADER.size)])
    if head.startswith(b"!<arch>\n"):
        return None
    if head.startswith(c.MH_MAGIC_64) and not fat.architectures(head, member):
        return None
    macho = MachOFile(data, arch)
    executable = macho.filetype == c.MH_EXECUTE
    if not macho.has("bind opcodes") and not macho.has("chained fixups"):
        if executable:
            return None
        raise InputError("it has neither bind opcodes nor chained fixups: damaged, or from 10.5")
    linkage = Linkage(macho)
    symbols, fixups = linkage.symbols, linkage.fixups
    exported = frozenset(linkage.trie)

    binds = {bind for table in (fixups.binds, fixups.lazy) for bind in table.values()}
    outward = [bind for bind in binds if not linkage.is_own(bind)]
    imports = frozenset(bind.name for bind in outward if not bind.optional)
    # With chained fixups an import of a weak definition names no library, but the linker saw one.
    ordinals = symbols.ordinals() if macho.flags & c.MH_TWOLEVEL else {}
    qualifiers = {}
    for name, ordinal, _, _ in sorted(outward):
        if ordinal == c.BIND_SPECIAL_DYLIB_WEAK_LOOKUP:
            ordinal = ordinals.get(name, 0)
        if 0 < ordinal <= len(macho.needed):
            qualifiers[name] = macho.needed[ordinal - 1]
    searching = (bind for bind in (*binds, *fixups.weak.values()) if bind.ordinal < 0)

    described = describe(macho, symbols, debug_files)
    full = described.symbols
    table = full or symbols
    names = [*linkage.addresses, *table.pick(table.defined)]
    addresses = np.array(list(linkage.addresses.values()), np.uint64)
    addresses = np.concatenate([addresses, table.entries["value"][table.defined]])
    text = b"" if full else macho.content(macho.text)
    routines = ((c.S_MOD_INIT_FUNC_POINTERS, 8), (c.S_INIT_FUNC_OFFSETS, 4))
    strings = _constants(data, macho)
    binary = Binary(
        member,
        path,
        Platform("macho", arch),
        name=macho.name,
        needed=tuple(macho.needed),
        rpaths=tuple(macho.rpaths),
        executable=executable,
        exports=exported,
        weak=frozenset(name for name, record in linkage.trie.items() if is_weak(record)),
        replaceable=exported.intersection(bind.name for bind in searching),
        # A definition that a repair turned into an import is still listed as a local.
        hidden=frozenset(names).difference(exported, symbols.pick(symbols.undefined)),
        imports=imports,
        optional_imports=frozenset(bind.name for bind in outward) - imports,
        qualifiers=qualifiers,
        sizes=dict.fromkeys(compress(names, ~within(addresses, macho.code_spans)), 0),
        state=frozenset(compress(names, within(addresses, macho.state_spans))),
        stripped=full is None,
        debug_matches=described.matches,
        type_names=NO_NAMES if full else traces.type_names(text),
        protobuf_strings=not full and traces.has_protobuf_strings(text),
        protobuf_registry=not full and traces.has_registry(text),
        protobuf_generation=protobuf_generation(n for n in names if "6google8protobuf" in n),
        protobuf_landmarks=landmarks_in_names([*names, *imports]),
        descriptors=_descriptors(data, macho),
        releases=origins.releases(data, strings, arch, partial(_code, macho, linkage)),
        shows_bazel=origins.shows_bazel(data, strings),
        initialisers=sum(s.size // width for kind, width in routines for s in macho.typed(kind)),
        marks=symbols.marks - {c.STRIPPED} | ({SIGNED} if Signature(macho).is_real else NO_NAMES),
    )
    return Listing.of(binary, sieve)


def _code(macho: MachOFile, linkage: Linkage, function: str) -> bytes | None:
    """The first bytes of a function, or None if the library does not export it."""
    address = linkage.addresses.get(function)
    offset = None if address is None else macho.offset_of(address, LONGEST)
    return None if offset is None else macho.read(offset, LONGEST, "a function")


def _descriptors(data: Data, macho: MachOFile) -> tuple[Descriptor, ...]:
    return find_descriptors(data, _constants(data, macho))


def _constants(data: Data, macho: MachOFile) -> list[tuple[int, int]]:
    start, _ = fat.locate(data, macho.arch)
    stored = (section for section in macho.sections if section.offset and not section.is_code)
    return [(start + s.offset, start + s.offset + s.size) for s in stored]


def exports(data: Data, arch: str) -> Exports:
    macho = MachOFile(data, arch)
    trie = read_trie(macho)
    if not trie:
        raise damaged("it exports nothing")
    records = trie.values()
    offsets = np.fromiter((offset_of(record) or 0 for record in records), np.uint64, len(trie))
    return Exports(
        name=macho.name,
        names=list(trie),
        weak=np.fromiter(map(is_weak, records), np.bool_, len(trie)),
        state=within(offsets + np.uint64(macho.base), macho.state_spans),
        sizes=np.zeros(len(trie), np.uint64),
        descriptors=_descriptors(data, macho),
        provenance=provenance(macho),
    )
