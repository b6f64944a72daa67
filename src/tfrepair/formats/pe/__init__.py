"""PE32+ for x64, as Windows loads it."""

from tfrepair.formats.pe.editor import apply
from tfrepair.formats.pe.memory import image
from tfrepair.formats.pe.reader import architectures, exports, read
from tfrepair.formats.pe.shrinker import shrink

__all__ = ["apply", "architectures", "exports", "image", "read", "shrink"]
