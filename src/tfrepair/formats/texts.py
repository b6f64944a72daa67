"""The strings that a library could pass to dlsym or dlopen."""

import string
from collections.abc import Iterable

import numpy as np

from tfrepair.formats import Data
from tfrepair.model import Names

_IN_NAME = bytes(chr(code) in string.ascii_letters + string.digits + "_.+-/" for code in range(256))
_CHUNK, _OVERLAP = 1 << 22, 1 << 12


def string_ends(data: Data, spans: Iterable[tuple[int, int]]) -> Names:
    """Return the last word or path of each C string in these parts of a file.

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
    return frozenset(map(bytes.decode, found))
