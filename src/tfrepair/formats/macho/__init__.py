"""64-bit Mach-O, thin or universal, as dyld loads it."""

from tfrepair.formats.macho.editor import apply
from tfrepair.formats.macho.fat import architectures
from tfrepair.formats.macho.memory import image
from tfrepair.formats.macho.reader import exports, read
from tfrepair.formats.macho.shrinker import shrink

__all__ = ["apply", "architectures", "exports", "image", "read", "shrink"]
