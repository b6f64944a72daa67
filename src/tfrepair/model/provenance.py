"""What a library's tables tell of how it was compiled."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from xxhash import xxh3_64_hexdigest

from tfrepair.support.patterns import regex

# Names of internal linkage are up to each compiler. It numbers the statics of C functions and the
# pieces of one that it has split. clang adds the ABI tag, and gcc marks `static` in `namespace {`.
_BY_COMPILER = regex(r"\..*|B5cxx11|(?<=_GLOBAL__N_1)L")


@dataclass(frozen=True)
class Provenance:
    FORMAT = 11  # of `to_json`

    sources: Mapping[str, int] = field(default_factory=dict)  # how many files have each name
    initialisers: frozenset[tuple[str, int]] = frozenset()  # each file's, by name and size
    statics: str = ""  # the `static_keys` of its static variables
    dynamic_threads: bool = False  # it has thread-local variables at no fixed offset
    # The `value_key` of each exported object that does not start as zeros, if that is known.
    values: str | None = None
    # What it has in the registries of protobuf and abseil, exported or not. Flags are as options.
    registered: frozenset[str] = frozenset()
    private: str = ""  # the `name_keys` of the classes and variables that it does not export
    repeated: str = ""  # those of them that several files define, as a header or a macro has it

    def __or__(self, other: Provenance) -> Provenance:
        return Provenance(
            dict(Counter(self.sources) | Counter(other.sources)),
            self.initialisers | other.initialisers,
            self.statics + other.statics,
            self.dynamic_threads or other.dynamic_threads,
            None
            if self.values is other.values is None
            else (self.values or "") + (other.values or ""),
            self.registered | other.registered,
            self.private + other.private,
            self.repeated + other.repeated,
        )

    def has_static(self, source: str, name: str) -> bool:
        """Whether this source file has this static variable. An empty name means any."""
        return static_keys([(source, name)]) in self.statics

    def has_private(self, name: str) -> bool:
        return name_keys([name]) in self.private

    def is_of_one_file(self, name: str) -> bool:
        """Whether it has this class or variable in one source file, and does not export it."""
        return self.has_private(name) and name_keys([name]) not in self.repeated

    def starts_otherwise(self, name: str, content: bytes) -> bool:
        """Whether its variable of this name starts with other bytes than these."""
        values = self.values or ""
        if any(content):
            return value_key(name, content) not in values
        return value_key(name, b"") in values

    def to_json(self) -> list[Any]:
        rest = (self.statics, self.dynamic_threads, self.values)
        names = (self.private, self.repeated)
        return [self.sources, sorted(self.initialisers), *rest, sorted(self.registered), *names]

    @staticmethod
    def from_json(stored: list[Any]) -> Provenance:
        sources, initialisers, statics, threads, values, entries, *names = stored
        routines = frozenset(map(tuple, initialisers))
        return Provenance(sources, routines, statics, threads, values, frozenset(entries), *names)


def value_key(name: str, content: bytes) -> str:
    """A short text for a variable and its first value. That of the name alone is its start."""
    content = content.rstrip(b"\0")
    key = f" {xxh3_64_hexdigest(name.encode('latin-1'))[:10]}"
    return key + xxh3_64_hexdigest(content)[:6] * bool(content)


def static_keys(statics: Iterable[tuple[str, str]]) -> str:
    """A short text for each source file and variable. One string is quick to send to a worker."""
    stems = ((source, _BY_COMPILER.sub("", name)) for source, name in statics)
    keys = (f"{source}:{stem}".encode("latin-1") for source, stem in stems)
    return "".join(sorted({f" {xxh3_64_hexdigest(key)[:12]}" for key in keys}))


def name_keys(names: Iterable[str]) -> str:
    return static_keys(("", name) for name in names)


def of_private_names(names: Iterable[str]) -> Provenance:
    """What follows from the names of the unexported classes and variables, one per definition."""
    counts = Counter(_BY_COMPILER.sub("", name) for name in names)
    repeated = (name for name, count in counts.items() if count > 1)
    return Provenance(private=name_keys(counts), repeated=name_keys(repeated))
