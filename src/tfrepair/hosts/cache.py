"""Indexes on disk, named by the content of the libraries that they describe.

Entries are replaced atomically and checked when read, so concurrent runs need no lock, and a
damaged or unwritable cache costs only time.
"""

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from platformdirs import user_cache_path
from xxhash import xxh3_128_hexdigest

from tfrepair.hosts.index import FORMAT, Index, build_index
from tfrepair.hosts.sources import Source
from tfrepair.model import Platform
from tfrepair.support.atomic import atomic_write
from tfrepair.support.errors import OutputError
from tfrepair.support.progress import Progress


def cache_folder() -> Path:
    """Return the folder for indexes and downloads, which may not exist yet."""
    chosen = os.environ.get("TFREPAIR_CACHE_DIR")
    return Path(chosen).expanduser() if chosen else user_cache_path("tfrepair", appauthor=False)


def load_index(source: Source, platform: Platform, progress: Progress) -> Index:
    """Return the source's index, from the cache if it is there, and else built and stored.

    Hashing a gigabyte takes a while, so the files' sizes and dates point to the last result.
    """
    folder = cache_folder() / "index"

    def key(text: str) -> str:
        return xxh3_128_hexdigest(f"{FORMAT!r} {platform} {text}".encode(errors="replace"))

    pointer = folder / f"{key(source.stamp())}.ref"
    with suppress(OSError):
        name = pointer.read_text("ascii", "replace")
        if re.fullmatch(r"[0-9a-f]{32}", name) and (index := _stored(folder / name)):
            return index
    file = folder / key(source.fingerprint())
    if not (index := _stored(file)):
        progress(f"indexing {source.location}")
        index = build_index(source, platform)
        if _store(file, index.to_bytes()):
            index = replace(index, file=file)
    _store(pointer, file.name.encode())
    return index


def _stored(file: Path) -> Index | None:
    with suppress(OSError):
        return Index.read(file)
    return None


def _store(path: Path, content: bytes) -> bool:
    try:
        with atomic_write(path) as file:
            file.write(content)
    except OutputError:
        return False
    return True
