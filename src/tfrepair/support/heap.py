"""Making glibc give freed memory back to the system. Other allocators are left alone."""

import sys

_M_MMAP_THRESHOLD = -3


def trim_heap() -> None:
    """Give back what is free now. By itself glibc gives back only the end of its heap."""
    _call("malloc_trim", 0)


def keep_heap_small() -> None:
    """From now on, large blocks go back as they are freed. Reusing them is a few percent faster."""
    _call("mallopt", _M_MMAP_THRESHOLD, 128 << 10)


def _call(name: str, *arguments: int) -> None:
    if sys.platform == "linux":
        import ctypes

        if function := getattr(ctypes.CDLL(None), name, None):
            function(*map(ctypes.c_long, arguments))
