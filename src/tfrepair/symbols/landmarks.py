"""Finding the symbols that only some releases of protobuf have."""

from collections.abc import Iterable

from tfrepair.facts.protobuf import LANDMARKS
from tfrepair.model import Names
from tfrepair.support.patterns import regex

_PARTS = {landmark: landmark.split("::") for landmark in LANDMARKS}
_ITANIUM = {"".join(f"{len(p)}{p}" for p in parts).encode(): k for k, parts in _PARTS.items()}
_MICROSOFT = {"@".join(reversed(parts)): landmark for landmark, parts in _PARTS.items()}
_IN_ITANIUM = regex(b"6google8protobuf8internal(%s)" % b"|".join(_ITANIUM))
_IN_MICROSOFT = regex(f"[?@]({'|'.join(_MICROSOFT)})@internal@protobuf@google@@")
_VIEW = regex(rb"11string_view")
_WITH_VIEW = regex(rb"(?<=\0)_ZNK?4absl[^\0]*?(?:NS\w?_|lts_\d{8}|4absl)11string_view[^\0]*")


def landmarks_in_tables(*tables: bytes | memoryview) -> Names:
    """Return the keys of `LANDMARKS` that these tables of Itanium names mention."""
    return frozenset(_ITANIUM[found] for table in tables for found in _IN_ITANIUM.findall(table))


def landmarks_in_names(names: Iterable[str]) -> Names:
    """Return the keys of `LANDMARKS` that these names mention, in either mangling."""
    text = "\0".join(name for name in names if "protobuf" in name)
    microsoft = _IN_MICROSOFT.findall(text) if "@protobuf@" in text else []
    itanium = landmarks_in_tables(text.encode("latin-1", "replace"))
    return itanium.union(map(_MICROSOFT.__getitem__, microsoft))


def abseil_views_in(*tables: bytes | memoryview) -> Names:
    """Return abseil's names in these tables that mention its own `string_view` class."""
    tables = tuple(filter(_VIEW.search, tables))  # a plain text is found much sooner
    return frozenset(name.decode("latin-1") for t in tables for name in _WITH_VIEW.findall(t))
