"""A compact table of what a TensorFlow exports, and its form on disk.

Names are kept as 64-bit hashes: half a million of them load in milliseconds, and the chance
that any of a million lookups matches falsely is about one in forty million.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, fields
from functools import cached_property, lru_cache
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from tfrepair import formats
from tfrepair.formats.outlines import Outline, outline
from tfrepair.hosts.sources import Source
from tfrepair.model import Platform
from tfrepair.model.linkage import (
    EXPORT,
    SEARCHED,
    STATE,
    WEAK,
    Hashes,
    Linkage,
    Rows,
    Table,
    hash_bytes,
    hash_names,
    hash_version,
)
from tfrepair.model.provenance import Provenance
from tfrepair.support.errors import InputError, TargetError
from tfrepair.symbols.components import message_classes, protobuf_generation
from tfrepair.symbols.names import abseil_releases, cxx_abi
from tfrepair.symbols.packed import Bytes, PackedNames
from tfrepair.symbols.sieve import SIEVE_BYTES, build_sieve

FORMAT = b"tfrepair index 10.%d\n" % Provenance.FORMAT
ROW = np.dtype([("size", "<u4"), ("library", "u1"), ("weak", "?"), ("state", "?")])
_CHECKSUM = 16  # bytes of an XXH3-128 digest
_NOT_FACTS = ("hashes", "rows", "sieve", "outline_text", "file")


@dataclass(frozen=True)
class Library:
    path: str  # relative to the `tensorflow` folder
    name: str  # as a dependency names it
    symbol_version: str | None


@dataclass(frozen=True)
class Index:
    libraries: list[Library]
    messages: list[str]
    abseil: str | None
    cxx_abi: str | None
    protobuf_generation: str | None
    provenance: Provenance
    hashes: NDArray[np.uint64]  # sorted; of equal ones, the preferred library's comes first
    rows: NDArray[Any]
    sieve: Bytes
    outline_text: Bytes  # `outlines` as JSON, which is large, and which no worker needs
    file: Path | None = None  # where the cache holds it

    @cached_property
    def outlines(self) -> dict[str, list[Outline]]:
        """By .proto file. There can be several: gRPC embeds its own of protobuf's, for upb."""
        found: dict[str, list[Outline]] = json.loads(self.outline_text.tobytes() or "{}")
        return found

    def _fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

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

    def rows_among(self, hashes: Hashes) -> Rows:
        """Return the row of every export that has one of these names."""
        return np.flatnonzero(Table.of([hashes]).has(self.hashes))

    def linkage(self, library: Library, rows: Rows, *, all_preemptible: bool) -> Linkage:
        """Return those of these exports that are one library's, for the model of the loader.

        Which of them it uses itself is not kept, so it is taken to use all that it could.
        """
        rows = rows[self.rows["library"][rows] == self.libraries.index(library)]
        weak, state = self.rows["weak"][rows], self.rows["state"][rows]
        flags = EXPORT + WEAK * weak + STATE * state + SEARCHED * (weak | all_preemptible)
        versions = np.full(len(rows), hash_version(library.symbol_version), np.uint32)
        return Linkage(library.name, (), (), self.hashes[rows], flags.astype(np.uint8), versions)

    def to_bytes(self) -> bytes:
        """Return its form on disk: `FORMAT`, a line of JSON, the arrays and a checksum."""
        facts = {key: value for key, value in self._fields().items() if key not in _NOT_FACTS}
        facts["provenance"] = self.provenance.to_json()
        facts["count"] = len(self.hashes)
        header = json.dumps(facts, default=asdict).encode()
        header += b" " * (-(len(FORMAT) + len(header) + 1) % 8)
        body = FORMAT + header + b"\n" + self.hashes.tobytes() + self.rows.tobytes()
        body += self.sieve.tobytes() + self.outline_text.tobytes()
        return body + xxh3_128_digest(body)

    @staticmethod
    def read(file: Path) -> Index | None:
        """Return the index that `to_bytes` wrote, or None if it is damaged or in another format.

        The file stays mapped, so that the workers and the main process hold it only once.
        """
        with formats.mapped(file) as data:
            return Index._from_bytes(data, file)

    @staticmethod
    def _from_bytes(data: formats.Data, file: Path) -> Index | None:
        checksum = xxh3_128_digest(memoryview(data)[:-_CHECKSUM])
        if data[: len(FORMAT)] != FORMAT or checksum != data[-_CHECKSUM:]:
            return None
        start = data.find(b"\n", len(FORMAT)) + 1
        facts = json.loads(data[len(FORMAT) : start])
        facts["libraries"] = [Library(**library) for library in facts["libraries"]]
        facts["provenance"] = Provenance.from_json(facts["provenance"])
        count = facts.pop("count")
        rest = np.frombuffer(data, np.uint8)[start + (8 + ROW.itemsize) * count : -_CHECKSUM]
        return Index(
            **facts,
            hashes=np.frombuffer(data, "<u8", count, start),
            rows=np.frombuffer(data, ROW, count, start + 8 * count),
            sieve=rest[:SIEVE_BYTES],
            outline_text=rest[SIEVE_BYTES:],
            file=file,
        )


@lru_cache(maxsize=8)
def _from_file(file: Path) -> Index | None:
    return Index.read(file)


def read_exports(source: Source, platform: Platform) -> Iterator[tuple[str, formats.Exports]]:
    """Yield each library's path and exports. Raises TargetError for a damaged library."""
    for path in source.libraries:
        try:
            with source.open(path) as data:
                exports = formats.handler(platform.format).exports(data, platform.arch)
        except InputError as error:
            raise TargetError(f"{source.location}: {path}: {error}") from None
        yield path, exports


def build_index(source: Source, platform: Platform) -> Index:
    """Return the index of a TensorFlow, for which each of its libraries is read once."""
    libraries, hashes, tables = [], [], []
    messages: set[str] = set()
    provenance = Provenance()
    outlines: dict[str, list[Outline]] = {}
    sieve = np.zeros(SIEVE_BYTES, np.uint8)
    abseil = abi = generation = None
    for number, (path, exports) in enumerate(read_exports(source, platform)):
        libraries.append(Library(path, exports.name or path.rpartition("/")[2], exports.version))
        names = PackedNames.of(exports.names)
        rows = np.zeros(len(exports.names), ROW)
        rows["library"], rows["size"] = number, exports.sizes
        rows["weak"], rows["state"] = exports.weak, exports.state
        tables.append(rows)
        hashes.append(hash_bytes(names.raw()))
        sieve |= build_sieve(names)
        provenance |= exports.provenance
        messages |= message_classes(names.containing("_default_instance_").values())
        for descriptor in exports.descriptors:
            if (found := outline(descriptor)) and found not in outlines.get(descriptor.file, ()):
                outlines.setdefault(descriptor.file, []).append(found)
        if not (abseil and abi and generation):  # the framework, which is small, usually tells
            text = list(exports.names)
            abseil = abseil or next(iter(abseil_releases(text)), None)
            abi = abi or cxx_abi(text)
            generation = generation or protobuf_generation(compress(text, ~exports.weak))
    keys = np.concatenate(hashes)
    order = np.argsort(keys, kind="stable")
    rows = np.concatenate(tables)[order]
    facts = (sorted(messages), abseil, abi, generation, provenance)
    outline_text = np.frombuffer(json.dumps(outlines).encode(), np.uint8)
    return Index(libraries, *facts, keys[order], rows, sieve, outline_text)
