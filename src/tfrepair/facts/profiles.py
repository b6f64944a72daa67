"""What is particular to a known host, from `hosts/*.toml`. docs/contributing.md has the fields.

A host that has no file gets the defaults, and the rest is read from its libraries.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tfrepair.facts.libraries import LIBRARY_NAME, library_stem
from tfrepair.support.toml import read_toml

_SHARES = frozenset(("messages", "protobuf", "abseil", "core", "core-state"))


@dataclass(frozen=True, eq=False)
class Profile:
    """Libraries are named by their `library_stem`."""

    name: str
    distributions: tuple[str, ...]
    module: str = ""
    alias: str = ""
    libraries: tuple[str, ...] = ()
    library_prefix: str = ""
    variants: Mapping[str, list[str]] = field(default_factory=dict)
    global_if: str = ""
    global_libraries: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()
    other_namespaces: tuple[str, ...] = ()
    c_prefixes: tuple[str, ...] = ()
    protos: tuple[str, ...] = ()
    defines_op: tuple[str, ...] = ()
    load_ops: str = ""
    list_ops: str = ""
    share: tuple[str, ...] = ("messages", "protobuf", "abseil", "core-state")
    compile_with: str = ""
    link_with: str = ""
    is_known: bool = False  # it was read from a file

    def __post_init__(self) -> None:
        if unknown := set(self.share) - _SHARES:
            raise ValueError(f"the profile of {self.name} cannot share {min(unknown)}")

    @property
    def is_tensorflow(self) -> bool:
        return self.distributions == TENSORFLOW.distributions  # a worker has a copy

    def role(self, path: str) -> str | None:
        """Return which of its libraries a file name or a dependency stands for, if any."""
        stem = library_stem(path).removeprefix(self.library_prefix)
        is_known = stem in self.libraries or self.variant_with(stem)
        return stem if is_known and LIBRARY_NAME.search(path) else None

    def variant_with(self, stem: str) -> str | None:
        """Return the kind of build that alone has this library."""
        return next((name for name, stems in self.variants.items() if stem in stems), None)

    def is_op_definition(self, symbol: str) -> bool:
        """Return whether code that uses this symbol adds an op to the host's registry."""
        return any(part in symbol for part in self.defines_op)


def _read(file: Path) -> Profile:
    fields = read_toml(file)
    fields |= {key: tuple(value) for key, value in fields.items() if isinstance(value, list)}
    return Profile(**fields, is_known=True)


PROFILES = {f.stem: _read(f) for f in sorted(Path(__file__).with_name("hosts").glob("*.toml"))}
TENSORFLOW = PROFILES["tensorflow"]


def profile_of(distribution: str) -> Profile:
    """Return the profile for a distribution's canonical name. Every one has a profile."""
    known = (profile for profile in PROFILES.values() if distribution in profile.distributions)
    return next(known, None) or Profile(distribution, (distribution,))
