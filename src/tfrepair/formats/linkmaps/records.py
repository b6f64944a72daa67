"""What a linker map says, whichever linker wrote it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from tfrepair.support.errors import InputError
from tfrepair.support.patterns import regex

# What the link-time optimisers of gcc and LLVM call the object files that they hand the linker.
_OPTIMISER_OUTPUT = regex(
    r"\.ltrans\d*\.|\.lto\.|(?:^|/)(?:lto\.tmp|lto\.o|ld-temp\.o)$|\.thinlto\.o$"
    r"|(?:^|/)(?:lto-llvm|llvmcache)-"
)


class Output(NamedTuple):
    """A section of the library. On Mach-O its name is `segment,section`."""

    name: str
    address: int
    size: int


class Label(NamedTuple):
    """A symbol as the map prints it, which may be demangled."""

    name: str
    address: int
    size: int  # 0 if the map does not say


@dataclass
class Piece:
    """What one object file put in one place: an input section, or on Mach-O an atom."""

    output: Output
    name: str
    address: int
    size: int
    source: str | None  # None for what the linker made, or merged from several files
    unit: int = 0  # numbers the object files from 1; 0 if it is not certain which this is
    labels: list[Label] = field(default_factory=list)
    unplaced: list[str] = field(default_factory=list)  # symbols in it, at no address that is given
    slack: int = 0  # bytes at its end that may be the linker's

    @property
    def end(self) -> int:
        return self.address + self.size


def is_optimiser_output(source: str | None) -> bool:
    """Return whether a link-time optimiser made this object file out of others."""
    return bool(source and _OPTIMISER_OUTPUT.search(source))


def cut_short() -> InputError:
    return InputError("the linker map is cut short")


def unreadable(line: str) -> InputError:
    return InputError(f"the linker map has a line that no linker writes: {line.strip()[:80]!r}")
