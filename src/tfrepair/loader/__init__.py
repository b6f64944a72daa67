"""The model of the loader: which file each dependency gets, and which definition each reference.

`process.bind` is the one function that says so. It makes no finding and plans no edit.
"""

from tfrepair.facts.libc import Libc
from tfrepair.loader.dyld import Dyld
from tfrepair.loader.glibc import Glibc, Musl, OldGlibc
from tfrepair.loader.process import Rules
from tfrepair.loader.windows import Windows

_LINUX = {Libc.GLIBC: Glibc, Libc.OLD_GLIBC: OldGlibc, Libc.MUSL: Musl}


def rules_for(binary_format: str, libc: Libc = Libc.GLIBC) -> Rules:
    """Return the rules of the loader for this format."""
    others: dict[str, type[Rules]] = {"macho": Dyld, "pe": Windows}
    return others.get(binary_format, _LINUX[libc])()
