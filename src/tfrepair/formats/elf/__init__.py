"""64-bit little-endian ELF, as glibc loads it."""

from importlib import import_module

from tfrepair.formats.elf.reader import architectures, exports, read

__all__ = ["architectures", "exports", "read"]

_FOR_REPAIRS = {"apply": "editor", "image": "memory", "shrink": "shrinker"}


def __getattr__(name: str) -> object:
    """The rest of `formats.Format` is imported on first use, which `check` never comes to."""
    if name not in _FOR_REPAIRS:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_FOR_REPAIRS[name]}"), name)
