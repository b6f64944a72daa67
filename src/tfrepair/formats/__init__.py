"""Binary formats. Each reads files into the model and applies the model's edits."""

from __future__ import annotations

import mmap
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from tfrepair.facts.libraries import LIBRARY_NAME as LIBRARY_NAME
from tfrepair.formats.listing import Listing
from tfrepair.model import Descriptor, Edit, Platform
from tfrepair.model.provenance import Provenance

if TYPE_CHECKING:
    from tfrepair.formats.image import Image
    from tfrepair.formats.removal import Removal

Data = bytes | bytearray | mmap.mmap
Table = NDArray[Any]  # rows of a file, which write through if its buffer does

HEAD = 4096
_MAGIC = {
    "elf": (b"\x7fELF",),
    "macho": (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"\xca\xfe\xba\xbf"),
    "pe": (b"MZ",),
}


class Exports(NamedTuple):
    """What one of TensorFlow's libraries offers, as columns."""

    name: str | None  # the name that others link against
    names: Collection[str]
    weak: NDArray[np.bool_]
    state: NDArray[np.bool_]
    sizes: NDArray[np.uint64]  # of data; 0 for code, and where the format does not say
    version: str | None = None  # the symbol version that its exports carry
    descriptors: tuple[Descriptor, ...] = ()
    provenance: Provenance = Provenance()


class Format(Protocol):
    """What a package under `formats/` provides."""

    def architectures(self, head: bytes, member: str) -> list[str]:
        """The supported architectures that a file has loadable code for, from its first bytes.

        Empty for a file that is only data to us. Raises InputError for a damaged library.
        """

    def read(
        self,
        data: Data,
        member: str,
        path: str | None,
        arch: str,
        debug_files: Sequence[Path],
        sieve: NDArray[np.uint8] | None = None,
    ) -> Listing | None:
        """The binary, or None if the file turns out to be data.

        Hidden names that do not pass `sieve` may be left out, unless they are writable variables or
        stand for a message, a .proto file or a flag.
        """

    def exports(self, data: Data, arch: str) -> Exports:
        """The symbols that other libraries can bind to."""

    def image(self, data: Data, arch: str, debug_files: Sequence[Path]) -> Image:
        """The library as the proof sees it. It may keep views of `data`."""

    def apply(self, file: Path, arch: str, edit: Edit) -> tuple[str, ...]:
        """Write a finished plan into a scratch file, and return notes for the report.

        Raises UnsafeRepair if the file has no room for it.
        """

    def shrink(self, file: Path, arch: str, removal: Removal) -> None:
        """Blank these parts of an edited scratch file, and drop what only describes them."""


def handler(name: str) -> Format:
    return cast(Format, import_module(f"{__name__}.{name}"))


def identify(head: bytes, member: str, among: Collection[str] = ()) -> list[Platform]:
    """The platforms that a file could be loaded on. `among` narrows the formats tried."""
    for name in among or _MAGIC:
        if head.startswith(_MAGIC[name]):
            return [Platform(name, arch) for arch in handler(name).architectures(head, member)]
    return []


@contextmanager
def mapped(path: Path, *, writable: bool = False) -> Iterator[Data]:
    """A file's content, paged in as it is touched."""
    with path.open("r+b" if writable else "rb", buffering=0) as file:
        if not os.fstat(file.fileno()).st_size:
            yield b""
            return
        view = mmap.mmap(
            file.fileno(), 0, access=mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ
        )
        try:
            yield view
        finally:
            with suppress(BufferError):  # an array still views it, and closes it when it goes
                view.close()


def round_up(value: int, alignment: int) -> int:
    return value + -value % alignment
