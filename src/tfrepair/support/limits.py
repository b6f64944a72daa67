"""Bounds on input, each well above the largest published wheels (see docs/input.md)."""

from tfrepair.support.errors import InputError

GIB = 1 << 30

UNPACKED_BYTES = 32 * GIB
LIBRARY_BYTES = 4 * GIB - 1
METADATA_BYTES = 64 << 20
MEMBERS = 250_000
SYMBOLS = 8_000_000
# Names may share their tails, so a small string table can describe far more text than it holds.
NAME_BYTES_PER_TABLE_BYTE = 16


def check_symbols(count: int, what: str = "symbols") -> int:
    if count > SYMBOLS:
        raise InputError(f"its {what} are over the limit of {SYMBOLS:,}")
    return count
