"""Which entries of a bill of materials stand for a library."""

import hashlib
import re
from collections.abc import Sequence
from typing import NamedTuple

from tfrepair.facts.libraries import BUNDLED_HASH
from tfrepair.support.patterns import regex

FILE_NAME = regex(r"[\w.+-]+")
# auditwheel names no file. A component's reference ends in the SHA-256 of the path that the
# library was copied from, which is in one of these if a system package provided it.
_FOLDERS = [
    f"{prefix}/{folder}"
    for prefix in ("", "/usr", "/usr/local")
    for folder in ("lib", "lib64", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu")
]


class Item(NamedTuple):
    """A component, package or file."""

    reference: str
    name: str
    text: str  # whatever in it may name its file


def packages_of(items: Sequence[Item], library: str, staying: Sequence[str]) -> list[Item]:
    """Return those that name its file, or else those named after it and no library that stays."""
    return [item for item in items if _is_file(item, library)] or [
        item
        for item in items
        if _is_package(item, library) and not any(_is_package(item, other) for other in staying)
    ]


def _is_file(item: Item, library: str) -> bool:
    parts = BUNDLED_HASH.sub("", library).split(".")
    names = (".".join(parts[:count]) for count in range(2, len(parts) + 1))  # it may be a link's
    paths = (f"{folder}/{name}".encode(errors="ignore") for name in names for folder in _FOLDERS)
    digests = tuple("#" + hashlib.sha256(path).hexdigest() for path in paths)
    return library in FILE_NAME.findall(item.text) or item.reference.endswith(digests)


def _is_package(item: Item, library: str) -> bool:
    """Whether the package is named after the library, as libprotobuf32 and protobuf are."""
    stem = BUNDLED_HASH.sub("", library).partition(".")[0].removeprefix("lib").replace("_", "-")
    return bool(re.fullmatch(rf"(?:lib)?{re.escape(stem)}[-\d.]*(?:t64|-libs)?", item.name))
