"""64-bit little-endian ELF, as glibc loads it."""

from tfrepair.formats.elf.editor import apply
from tfrepair.formats.elf.memory import image
from tfrepair.formats.elf.reader import architectures, exports, read
from tfrepair.formats.elf.shrinker import shrink

__all__ = ["apply", "architectures", "exports", "image", "read", "shrink"]
