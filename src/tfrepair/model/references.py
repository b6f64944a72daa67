"""What machine code refers to."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol


class Code(Protocol):
    """The bytes of a library, by address."""

    exact_adr: bool  # aarch64: the linker never turns `adrp` into `adr`

    def read(self, address: int, size: int) -> bytes:
        """Return up to `size` bytes; fewer where the file has no more there."""


class Use(Enum):
    BRANCH = auto()  # a call or jump to the target
    ADDRESS = auto()  # the target's address is computed
    LOAD = auto()  # the target is read, or called or jumped through
    STORE = auto()


class Reference(NamedTuple):
    site: int
    size: int  # of the instruction
    use: Use
    target: int
    base: int | None = None  # aarch64: the page that the instruction adds its offset to


@dataclass(eq=False, slots=True)
class Shape:
    """Stands for all functions whose instructions differ only in what they refer to outside."""

    learnt: dict[Any, Any] = field(default_factory=dict)  # what holds for each of them


@dataclass(frozen=True, slots=True)
class Scan:
    """What one function refers to."""

    references: list[Reference]
    undecoded: int | None = None  # the first address that is not an instruction
    shape: Shape | None = field(default=None, compare=False)
    # References that may be none. Each is one only if it is to the object at one of its addresses.
    guesses: Mapping[Reference, frozenset[int]] = field(default_factory=dict, compare=False)
