"""The small encodings that Mach-O's tables share."""

from tfrepair.support.errors import InputError

MASK = (1 << 64) - 1
# C names begin with an underscore, which the model leaves out. It marks the few others instead.
_VERBATIM = "\x01"


def damaged(cause: str) -> InputError:
    return InputError(f"damaged Mach-O file: {cause}")


def model_name(stored: str) -> str:
    return stored[1:] if stored[:1] == "_" and stored[1:2] != _VERBATIM else _VERBATIM + stored


def stored_name(name: str) -> bytes:
    return (name[1:] if name[:1] == _VERBATIM else "_" + name).encode("latin-1")


def padded(data: bytes | bytearray, alignment: int = 8) -> bytes:
    return bytes(data) + bytes(-len(data) % alignment)


def signed(value: int, bits: int = 64) -> int:
    value &= (1 << bits) - 1
    return value - (value >> (bits - 1) << bits)


def read_uleb(data: bytes, position: int) -> tuple[int, int]:
    """The number, and the position after it. IndexError if it runs past the end."""
    value = shift = 0
    while shift < 70:
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value & MASK, position
        shift += 7
    raise damaged("a number in its loader tables is longer than 64 bits")


def read_sleb(data: bytes, position: int) -> tuple[int, int]:
    value, end = read_uleb(data, position)
    return signed(value, min(7 * (end - position), 64)), end


def uleb(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def sleb(value: int) -> bytes:
    encoded = bytearray()
    while not -0x40 <= value < 0x40:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value & 0x7F)
    return bytes(encoded)
