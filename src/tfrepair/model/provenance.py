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
    FORMAT = 9  # of `to_json`

    sources: Mapping[str, int] = field(default_factory=dict)  # how many files have each name
    initialisers: frozenset[tuple[str, int]] = frozenset()  # each file's, by name and size
    statics: str = ""  # the `static_keys` of its static variables
    dynamic_threads: bool = False  # it has thread-local variables at no fixed offset
    # The `value_key` of each exported object that does not start as zeros, if that is known.
    values: str | None = None
    flags: frozenset[str] = frozenset()  # those that it defines, exported or not, as options

    def __or__(self, other: Provenance) -> Provenance:
        return Provenance(
            dict(Counter(self.sources) | Counter(other.sources)),
            self.initialisers | other.initialisers,
            self.statics + other.statics,
            self.dynamic_threads or other.dynamic_threads,
            None
            if self.values is other.values is None
            else (self.values or "") + (other.values or ""),
            self.flags | other.flags,
        )

    def has_static(self, source: str, name: str) -> bool:
        """Whether this source file has this static variable. An empty name means any."""
        return static_keys([(source, name)]) in self.statics

    def starts_otherwise(self, name: str, content: bytes) -> bool:
        """Whether its variable of this name starts with other bytes than these."""
        values = self.values or ""
        if any(content):
            return value_key(name, content) not in values
        return value_key(name, b"") in values

    def to_json(self) -> list[Any]:
        rest = (self.statics, self.dynamic_threads, self.values)
        return [self.sources, sorted(self.initialisers), *rest, sorted(self.flags)]

    @staticmethod
    def from_json(stored: list[Any]) -> Provenance:
        sources, initialisers, statics, threads, values, flags = stored
        routines = frozenset(map(tuple, initialisers))
        return Provenance(sources, routines, statics, threads, values, frozenset(flags))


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
