"""The strings that a library could pass to dlsym or dlopen."""

import re
import string
from collections.abc import Callable, Iterable

import numpy as np

from tfrepair.formats import Data
from tfrepair.isa.immediates import immediates
from tfrepair.model import Names
from tfrepair.symbols.pieces import LEAST, LONGEST

_IN_NAME = bytes(chr(code) in string.ascii_letters + string.digits + "_.+-/" for code in range(256))
_PIECE = re.compile(rb"[\w.+/-]+(?=\0|$)")
# A vector may be half or twice as long as usual, and may start with the string's length.
_IN_VECTOR = (slice(8), slice(8, LONGEST), slice(LONGEST), slice(LONGEST, None))
_LIBRARY_END = re.compile(rb"\.(?:so|dylib)[\w.%{}]{0,40}(?=\0)")
_BARE_FORMAT = re.compile(rb"[\w.+%{}-]+")
_CHUNK, _OVERLAP = 1 << 22, 1 << 12


def string_ends(data: Data, spans: Iterable[tuple[int, int]]) -> Names:
    """Return the last word or path of each C string in these parts of a file.

    A format for a library's bare name, such as `libz.so.%d`, is returned whole.
    A linker stores a string as the end of a longer one if it can, so a name may be any end of one.
    """
    found: set[bytes] = set()
    for first, last in spans:
        for start in range(first, min(last, len(data)), _CHUNK):
            chunk = bytes(data[max(first, start - _OVERLAP) : min(last, start + _CHUNK)])
            codes = np.frombuffer(chunk, np.uint8)
            named = np.frombuffer(chunk.translate(_IN_NAME), bool)
            # Only runs of three or more: shorter ones are mostly chance, in tables of numbers.
            long = named[:-2] & named[1:-1] & named[2:]
            edges = np.flatnonzero(np.diff(long, prepend=False))
            starts, ends = edges[:-1:2], edges[1::2] + 2
            chosen = codes[ends] == 0
            places = map(slice, starts[chosen].tolist(), ends[chosen].tolist())
            found.update(map(chunk.__getitem__, places))
            for end in (match.end() for match in _LIBRARY_END.finditer(chunk)):
                text = chunk[chunk.rfind(b"\0", 0, end) + 1 : end]
                found.update([text] if _BARE_FORMAT.fullmatch(text) else ())
    return frozenset(map(bytes.decode, found))


def string_pieces(
    arch: str, code: Iterable[tuple[int, int]], read: Callable[[int, int], bytes]
) -> Names:
    """Return the parts of names in the constants of some code, given by address and size."""
    constants: set[bytes] = set()
    for first, length in code:
        for start in range(first, first + length, _CHUNK):
            chunk = read(start, min(_CHUNK + _OVERLAP, first + length - start))
            if not chunk:
                break
            numbers, vectors = immediates(arch, chunk, start)
            named = np.frombuffer(numbers.astype("<u8").tobytes().translate(_IN_NAME), bool)
            is_text = named[::8] & named[1::8] & named[2::8]
            constants.update(number.to_bytes(8, "little") for number in numbers[is_text].tolist())
            loaded = [read(at, 2 * LONGEST) for at in vectors]
            constants.update(vector[part] for vector in loaded for part in _IN_VECTOR)
    texts = {match[0].decode() for match in map(_PIECE.match, constants) if match}
    texts |= {text.rpartition("/")[2] for text in texts}
    return frozenset(text for text in texts if len(text) >= LEAST)
