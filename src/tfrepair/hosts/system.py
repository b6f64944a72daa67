"""The C names that every Linux process with TensorFlow in it has, read from this machine."""

import ctypes
import platform
from functools import cache

from tfrepair.model import NO_NAMES, Names

# Python or libtensorflow_framework links each, so a library may use them and not link them.
_LIBRARIES = (
    *("libc.so.6", "libm.so.6", "libpthread.so.0", "libdl.so.2", "librt.so.1", "libutil.so.1"),
    *("libgcc_s.so.1", "libstdc++.so.6"),
)


def not_in_glibc(names: Names) -> Names:
    """Return those that the base system is known to lack: none, if this is not a glibc system."""
    if not names or not (libraries := _opened()):
        return NO_NAMES
    return frozenset(name for name in names if not any(_has(lib, name) for lib in libraries))


@cache
def _opened() -> list[ctypes.CDLL]:
    try:
        return [ctypes.CDLL(name) for name in _LIBRARIES if platform.system() == "Linux"]
    except OSError:
        return []


def _has(library: ctypes.CDLL, name: str) -> bool:
    try:
        return library[name] is not None
    except AttributeError:
        return False
