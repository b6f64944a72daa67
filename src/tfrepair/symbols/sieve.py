"""A quick test of names while they are still bytes in a string table.

A large library has hundreds of thousands of hidden symbols, and TensorFlow shares few of them.
Making a Python string of each would be most of the cost of reading it.
"""

import numpy as np
from numpy.typing import NDArray

from tfrepair.symbols.packed import KEY_BITS, Bytes, PackedNames

SIEVE_BYTES = 1 << KEY_BITS - 3


def build_sieve(names: PackedNames) -> Bytes:
    """Return a sieve that these names pass. Sieves combine with `|`."""
    bits = np.zeros(1 << KEY_BITS, bool)
    bits[names.keys()] = True
    return np.packbits(bits, bitorder="little")


def sift(sieve: Bytes, keys: NDArray[np.intp]) -> NDArray[np.bool_]:
    """True for every name that the sieve was built from, and for a few others."""
    passed: NDArray[np.bool_] = sieve[keys >> 3] >> (keys & 7) & 1 == 1
    return passed
