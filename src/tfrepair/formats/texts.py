"""The strings that a library could pass to dlsym or dlopen."""

import string
from collections.abc import Iterable

import numpy as np

from tfrepair.formats import Data
from tfrepair.model import Names

_IN_NAME = np.zeros(256, bool)
_IN_NAME[list((string.ascii_letters + string.digits + "_.+-/").encode())] = True
_SHORTEST = 3  # shorter runs are mostly chance, in tables of numbers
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
            edges = np.flatnonzero(np.diff(_IN_NAME[codes], prepend=False))
            starts, ends = edges[: len(edges) // 2 * 2].reshape(-1, 2).T
            chosen = (ends - starts >= _SHORTEST) & (codes[ends] == 0)
            places = zip(starts[chosen].tolist(), ends[chosen].tolist(), strict=True)
            found.update(chunk[begin:end] for begin, end in places)
    return frozenset(map(bytes.decode, found))
