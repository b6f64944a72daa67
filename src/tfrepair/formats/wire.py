"""Protobuf's wire format, as far as descriptors use it (protobuf.dev, "Encoding")."""

from collections.abc import Iterator

from tfrepair.formats import Data

VARINT, LENGTH = 0, 2
_FIXED = {1: 8, 5: 4}  # the bytes that each other wire type takes
_VARINT_BYTES = 10


class Malformed(Exception):
    """The bytes are no message."""


def varint(data: Data, position: int, end: int) -> tuple[int, int]:
    """Return the number at `position`, and where it ends."""
    value = shift = 0
    for at in range(position, min(position + _VARINT_BYTES, end)):
        value |= (data[at] & 0x7F) << shift
        if data[at] < 0x80:
            return value, at + 1
        shift += 7
    raise Malformed


def field_at(data: Data, position: int, end: int) -> tuple[int, int, int, int]:
    """Return a field's number and wire type, and the start and end of its value."""
    tag, start = varint(data, position, end)
    kind = tag & 7
    if kind == VARINT:
        stop = varint(data, start, end)[1]
    elif kind == LENGTH:
        length, start = varint(data, start, end)
        stop = start + length
    elif kind in _FIXED:
        stop = start + _FIXED[kind]
    else:
        raise Malformed
    if stop > end or not tag >> 3:
        raise Malformed
    return tag >> 3, kind, start, stop


def fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield each field's number and the bytes of its value. Raises Malformed."""
    position = 0
    while position < len(message):
        number, _, start, position = field_at(message, position, len(message))
        yield number, message[start:position]
