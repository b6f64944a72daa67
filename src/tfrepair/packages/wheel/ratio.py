"""Keeping a wheel from packing so well that PyPI takes it for a zip bomb, and refuses it.

`--shrink` blanks code where it lies, so a library keeps its size and packs to almost nothing.
"""

from collections.abc import Iterable
from pathlib import Path

from zlib_ng import zlib_ng

from tfrepair.packages.wheel.archive import Wheel

_EXEMPT_BYTES = 64 << 20  # unpacked
_BEST_RATIO = 50
_RAW = -zlib_ng.MAX_WBITS


def shortfall(unpacked: int, packed: int) -> int:
    """Return how many more bytes a zip needs, to be accepted."""
    return max(-(-unpacked // _BEST_RATIO) - packed, 0) if unpacked > _EXEMPT_BYTES else 0


def packs_too_well(wheel: Wheel) -> bool:
    unpacked = sum(entry.file_size for entry in wheel.entries)
    return shortfall(unpacked, wheel.path.stat().st_size) > 0


def deflate_loosely(content: Iterable[bytes], plain: int, file: Path) -> None:
    """Write a deflate stream whose first `plain` bytes of content are in stored blocks."""
    storing, packing = (zlib_ng.compressobj(level, wbits=_RAW) for level in (0, 6))
    with file.open("wb") as output:
        for piece in content:
            if plain > 0:
                # A full flush ends on a byte, and leaves the stream open for other blocks.
                output.write(storing.compress(piece[:plain]) + storing.flush(zlib_ng.Z_FULL_FLUSH))
            output.write(packing.compress(piece[max(plain, 0) :]))
            plain -= len(piece)
        output.write(packing.flush())
