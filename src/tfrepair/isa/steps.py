"""One instruction's effect on the addresses in registers, in terms that every machine shares."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tfrepair.model.references import Code


class Move(NamedTuple):
    """`into` receives `source` plus a constant. Each is a register or a stack slot."""

    into: str
    source: str
    addend: int | None = None  # None for a plain copy
    indexed: bool = False  # something that is not constant is added too
    term: str | None = None  # that, if it is known
    stride: int = 1  # by which it is multiplied


class Access(NamedTuple):
    register: str
    displacement: int
    stride: int  # by which an index is multiplied; 0 if there is no index
    stores: bool
    term: str | None = None  # the index


class Number(NamedTuple):
    """`into` becomes `(source & mask) * factor + addend`, where the source is taken as signed."""

    into: str
    source: str | None  # None if it may be anything
    mask: int | None = None
    factor: int = 1
    addend: int = 0


@dataclass(frozen=True)
class Step:
    """One instruction, as far as it can pass on, use or destroy an address."""

    moves: tuple[Move, ...] = ()
    overwrites: tuple[str, ...] = ()  # the first is the one that receives its result
    accesses: tuple[Access, ...] = ()
    keeps: tuple[str, ...] = ()  # stored, returned, or put where it cannot be followed
    compares: tuple[str, ...] = ()
    mixes: bool = False  # what it keeps, it multiplies, rotates or combines bit by bit
    number: Number | None = None  # its result, as far as that can bound an index
    calls: bool = False
    jumps: bool = False
    target: int | None = None  # of a call or jump, unless it is computed
    through: str | None = None  # the register that holds a computed one
    continues: bool = True  # at the next instruction
    controls: bool = False  # it sets a mode of the processor, or calls the kernel


class Stepper(Protocol):
    def step(self, code: Code, site: int) -> tuple[int, Step] | None:
        """Return the size and effect of the instruction at `site`, if there is one."""


class Convention(NamedTuple):
    """How functions call each other."""

    arguments: tuple[str, ...]  # the registers that carry them, in order
    result: str
    scratch: frozenset[str]  # the registers that a callee may change


class Callee(NamedTuple):
    """What is known of the code that a call or a jump leads to."""

    returns: bool = True
    # Whether the caller may know which scratch registers it leaves alone, as gcc and MSVC do
    # within one object file.
    may_spare: bool = False


IDLE = Step()  # a `nop`
