"""What the proof hands to an editor: a finished plan."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from tfrepair.model.binary import NO_NAMES, Names
from tfrepair.model.references import Reference


class Assurance(str, Enum):
    """What a change rests on."""

    LOADER = "loader"  # only tables changed, and the loader does the rest
    EXACT = "exact"  # the linker's own records
    INFERRED = "inferred"  # disassembly


class Redirect(NamedTuple):
    """Where a reference must lead: TensorFlow's `name` plus `addend`."""

    name: str
    addend: int


@dataclass(frozen=True)
class Relinking:
    """The proven edits that cut a library off from its copy."""

    code: Mapping[Reference, Redirect]
    data: Mapping[int, Redirect]  # by the pointer's place; thread-local slots too
    thread_bases: Mapping[Reference, Redirect]  # x86_64: local-dynamic sequences
    retired: Mapping[int, str]  # routines by their place in the loader's list, with their names
    needed: Names  # the shared names that live code uses
    offsets: Mapping[int, Redirect] = field(default_factory=dict)  # 32-bit addresses of code
    marks: Names = NO_NAMES
    dropped: frozenset[int] = frozenset()  # slots that the loader must no longer fill

    @property
    def slots(self) -> list[Redirect]:
        """The pointers that the rewritten code needs the loader to fill."""
        return sorted(set(self.code.values()))

    @property
    def count(self) -> int:
        """How many references change."""
        return len(self.code) + len(self.data) + len(self.thread_bases) + len(self.offsets)
