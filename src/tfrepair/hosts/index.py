"""A compact table of what a host exports, and its form on disk.

Names are kept as 64-bit hashes: half a million of them load in milliseconds, and the chance
that any of a million lookups matches falsely is about one in forty million.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property, lru_cache
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from tfrepair import formats
from tfrepair.formats import Exports
from tfrepair.formats.outlines import Outline, declared, outline
from tfrepair.hosts.dependencies import read_dependencies
from tfrepair.hosts.sources import Source, extracted
from tfrepair.model import Platform
from tfrepair.model.linkage import (
    EXPORT,
    SEARCHED,
    STATE,
    WEAK,
    Hashes,
    Linkage,
    Rows,
    among,
    hash_bytes,
    hash_names,
    hash_version,
)
from tfrepair.model.provenance import Provenance
from tfrepair.support.errors import InputError, TargetError
from tfrepair.symbols.components import message_classes, proto_file, protobuf_generation
from tfrepair.symbols.names import abseil_releases, cxx_abi, scope
from tfrepair.symbols.packed import Bytes, PackedNames
from tfrepair.symbols.sieve import SIEVE_BYTES, build_sieve

FORMAT = b"tfrepair index 14.%d\n" % Provenance.FORMAT
ROW = np.dtype([("size", "<u4"), ("library", "<u2"), ("weak", "?"), ("state", "?")])
_CHECKSUM = 16  # bytes of an XXH3-128 digest
_RUNTIME = ("std", "__gnu_cxx", "__cxxabiv1")
_NOT_FACTS = ("hashes", "rows", "sieve", "provenance_text", "outline_text", "file")


@dataclass(frozen=True)
class Library:
    path: str  # relative to its source's root
    name: str  # as a dependency names it
    symbol_version: str | None  # the commonest
    needed: tuple[str, ...] = field(default=(), compare=False)
    rpaths: tuple[str, ...] = field(default=(), compare=False)
    versions: tuple[str, ...] = field(default=(), compare=False)

    @staticmethod
    def from_json(path: str, name: str, symbol_version: str | None, **lists: list[str]) -> Library:
        return Library(path, name, symbol_version, **{k: tuple(it) for k, it in lists.items()})

    @property
    def file_name(self) -> str:
        return self.path.rpartition("/")[2]


@dataclass(frozen=True)
class Index:
    libraries: list[Library]
    messages: list[str]
    namespaces: list[str]  # the outermost ones in which it defines more than inline code
    abseil: str | None
    cxx_abi: str | None
    protobuf_generation: str | None
    hashes: NDArray[np.uint64]  # sorted; of equal ones, the preferred library's comes first
    rows: NDArray[Any]
    sieve: Bytes
    # These two are large, and few runs need them. They are kept as JSON.
    provenance_text: Bytes
    outline_text: Bytes
    file: Path | None = None  # where the cache holds it

    @cached_property
    def provenance(self) -> Provenance:
        return Provenance.from_json(json.loads(self.provenance_text.tobytes()))

    @cached_property
    def outlines(self) -> dict[str, list[Outline]]:
        """By .proto file. There can be several: gRPC embeds its own of protobuf's, for upb."""
        found: dict[str, list[Outline]] = json.loads(self.outline_text.tobytes() or "{}")
        return found

    def _fields(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as the file's path if there is one, so that a worker reads it only once."""
        return (_from_file, (self.file,)) if self.file else (Index, (*self._fields().values(),))

    def locate(self, names: Collection[str]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the positions of those names that are exported, and the row of each."""
        hashes = hash_names(names)
        order = np.argsort(hashes)  # in order, the search stays in the processor's cache
        rows = np.searchsorted(self.hashes, hashes[order])
        inside = np.flatnonzero(rows < len(self.hashes))
        hits = inside[self.hashes[rows[inside]] == hashes[order[inside]]]
        return order[hits], rows[hits]

    def only(self, libraries: Sequence[Library]) -> Index:
        """Return the index of these libraries, which are preferred in this order."""
        numbers = np.full(len(self.libraries), -1)
        numbers[[*map(self.libraries.index, libraries)]] = range(len(libraries))
        new = numbers[self.rows["library"]]
        kept = np.flatnonzero(new >= 0)
        kept = kept[np.lexsort((new[kept], self.rows["weak"][kept], self.hashes[kept]))]
        rows = self.rows[kept]
        rows["library"] = new[kept]
        return replace(self, libraries=[*libraries], hashes=self.hashes[kept], rows=rows, file=None)

    def rows_among(self, hashes: Hashes) -> Rows:
        """Return the row of every export that has one of these names."""
        return np.flatnonzero(among(self.hashes, hashes))

    def linkage(self, library: Library, rows: Rows, *, all_preemptible: bool) -> Linkage:
        """Return those of these exports that are one library's, for the model of the loader.

        Which of them it uses itself is not kept, so it is taken to use all that it could.
        """
        rows = rows[self.rows["library"][rows] == self.libraries.index(library)]
        weak, state = self.rows["weak"][rows], self.rows["state"][rows]
        flags = EXPORT + WEAK * weak + STATE * state + SEARCHED * (weak | all_preemptible)
        # Beside the file's own name, it may define several, and the rows do not tell them apart.
        version = library.symbol_version if len(library.versions) <= 2 else None
        versions = np.full(len(rows), hash_version(version), np.uint32)
        return Linkage(library.name, (), (), self.hashes[rows], flags.astype(np.uint8), versions)

    def to_bytes(self) -> bytes:
        """Return its form on disk: `FORMAT`, a line of JSON, the arrays and a checksum."""
        facts = {key: value for key, value in self._fields().items() if key not in _NOT_FACTS}
        facts["counts"] = len(self.hashes), len(self.provenance_text)
        header = json.dumps(facts, default=asdict).encode()
        header += b" " * (-(len(FORMAT) + len(header) + 1) % 8)
        body = FORMAT + header + b"\n" + self.hashes.tobytes() + self.rows.tobytes()
        body += self.sieve.tobytes() + self.provenance_text.tobytes() + self.outline_text.tobytes()
        return body + xxh3_128_digest(body)

    @staticmethod
    def read(file: Path, *, checked: bool = False) -> Index | None:
        """Return the index that `to_bytes` wrote, or None if it is damaged or in another format.

        The file stays mapped, so that the workers and the main process hold it only once.
        """
        with formats.mapped(file) as data:
            checksum = (
                checked or xxh3_128_digest(memoryview(data)[:-_CHECKSUM]) == data[-_CHECKSUM:]
            )
            return Index._from_bytes(data, file) if checksum else None

    @staticmethod
    def _from_bytes(data: formats.Data, file: Path) -> Index | None:
        if data[: len(FORMAT)] != FORMAT:
            return None
        start = data.find(b"\n", len(FORMAT)) + 1
        facts = json.loads(data[len(FORMAT) : start])
        facts["libraries"] = [Library.from_json(**library) for library in facts["libraries"]]
        count, provenance_size = facts.pop("counts")
        rest = np.frombuffer(data, np.uint8)[start + (8 + ROW.itemsize) * count : -_CHECKSUM]
        return Index(
            **facts,
            hashes=np.frombuffer(data, "<u8", count, start),
            rows=np.frombuffer(data, ROW, count, start + 8 * count),
            sieve=rest[:SIEVE_BYTES],
            provenance_text=rest[SIEVE_BYTES : SIEVE_BYTES + provenance_size],
            outline_text=rest[SIEVE_BYTES + provenance_size :],
            file=file,
        )


@lru_cache(maxsize=8)
def _from_file(file: Path) -> Index | None:
    return Index.read(file, checked=True)  # by the process that has sent it


def read_exports(source: Source, platform: Platform) -> Iterator[tuple[str, formats.Exports]]:
    """Yield each library's path and exports. Raises TargetError for a damaged library."""
    return ((library.path, exports) for library, exports in _read(source, platform))


def _read(source: Source, platform: Platform) -> Iterator[tuple[Library, formats.Exports]]:
    for path in source.libraries_for(platform):
        try:
            with source.open(path) as data:
                exports = formats.handler(platform.format).exports(data, platform.arch)
                links = read_dependencies(data, platform)
        except InputError as error:
            if source.is_whole:
                raise TargetError(f"{source.location}: {path}: {error}") from None
            continue
        name = exports.name or path.rpartition("/")[2]
        yield Library(path, name, exports.version, *links), exports


def _own_names(exports: formats.Exports, platform: Platform) -> dict[str, str]:
    """Return the outermost namespace of each C++ export that is neither inline nor the runtime's.

    Windows does not mark inline functions.
    """
    names = exports.names if platform.format == "pe" else compress(exports.names, ~exports.weak)
    scopes = ((name, scope(name)) for name in names)
    return {
        n: parts[0] * (len(parts) > 1) for n, parts in scopes if parts and parts[0] not in _RUNTIME
    }


def build_index(source: Source, platform: Platform) -> Index:
    """Return the index of a host, for which each of its libraries is read once."""
    libraries, hashes, tables = [], [hash_names(())], [np.zeros(0, ROW)]
    namespaces: set[str] = set()
    abis: Counter[str] = Counter()
    messages: set[str] = set()
    provenance = Provenance()
    outlines: dict[str, list[Outline]] = {}
    sieve = np.zeros(SIEVE_BYTES, np.uint8)
    abseil = abi = generation = None
    for number, (library, exports) in enumerate(_read(source, platform)):
        libraries.append(library)
        if not source.is_whole:
            own = _own_names(exports, platform)
            namespaces.update(filter(None, own.values()))
            abis.update(filter(None, (cxx_abi([name]) for name in own)))
        names = PackedNames.of(exports.names)
        rows = np.zeros(len(exports.names), ROW)
        rows["library"], rows["size"] = number, exports.sizes
        rows["weak"], rows["state"] = exports.weak, exports.state
        tables.append(rows)
        hashes.append(hash_bytes(names.raw()))
        sieve |= build_sieve(names)
        provenance |= exports.provenance | _registered(exports, names)
        messages |= message_classes(names.containing("_default_instance_").values())
        for descriptor in exports.descriptors:
            if (found := outline(descriptor)) and found not in outlines.get(descriptor.file, ()):
                outlines.setdefault(descriptor.file, []).append(found)
        if not (abseil and abi and generation):  # the framework, which is small, usually tells
            text = list(exports.names)
            abseil = abseil or next(iter(abseil_releases(text)), None)
            abi = abi or cxx_abi(text)
            generation = generation or protobuf_generation(compress(text, ~exports.weak))
    provenance |= _registered_by_modules(source, platform)
    if not source.is_whole:  # a library that it embeds may have been built for the other
        abi = max(abis, key=abis.__getitem__, default=None)
    keys = np.concatenate(hashes)
    order = np.argsort(keys, kind="stable")
    rows = np.concatenate(tables)[order]
    facts = (sorted(messages), sorted(namespaces), abseil, abi, generation)
    texts = _as_text(provenance.to_json()), _as_text(outlines)
    return Index(libraries, *facts, keys[order], rows, sieve, *texts)


def _registered(exports: Exports, names: PackedNames) -> Provenance:
    """Its .proto files, and what they declare. A descriptor without a table is not for C++."""
    tables = names.containing("descriptor_table_").values()
    entries = exports.provenance.registered.union(filter(None, map(proto_file, tables)))
    found = (descriptor for descriptor in exports.descriptors if descriptor.file in entries)
    return Provenance(registered=entries.union(*map(declared, found)))


def _registered_by_modules(source: Source, platform: Platform) -> Provenance:
    """One that cannot be read cannot be loaded either."""
    found = Provenance()
    for module in source.modules():
        with suppress(InputError), extracted(module) as data:
            exports = formats.handler(platform.format).exports(data, platform.arch)
            found |= _registered(exports, PackedNames.of(exports.names))
    return found


def _as_text(value: object) -> Bytes:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)
