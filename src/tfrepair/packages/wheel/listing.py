"""A zip's list of members, refused unless every installer would unpack it the same way."""

import re
import stat
import zipfile
from itertools import pairwise
from pathlib import Path

from tfrepair.packages.wheel.members import Member
from tfrepair.support import limits
from tfrepair.support.errors import InputError

_ENCRYPTED = 0x1
_DEFLATE_BEST_RATIO = 1032


def list_zip(path: Path) -> list[zipfile.ZipInfo]:
    try:
        with zipfile.ZipFile(path) as archive:
            entries = archive.infolist()
            directory_offset = archive.start_dir
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror or error}") from None
    except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        raise InputError(f"not a zip file, or a truncated one ({error})") from None
    if len(entries) > limits.MEMBERS:
        raise InputError(f"{len(entries):,} members, over the limit of {limits.MEMBERS:,}")
    _check_entries(entries)
    by_offset = sorted(entries, key=lambda entry: entry.header_offset)
    ends = [*(entry.header_offset for entry in by_offset), directory_offset]
    for entry, (start, end) in zip(by_offset, pairwise(ends), strict=True):
        if start < 0 or start + entry.compress_size > end:
            raise InputError(f"{entry.filename}: its data overlaps another part of the zip")
    return entries


def _check_entries(entries: list[zipfile.ZipInfo]) -> None:
    seen: set[str] = set()
    total = 0
    for entry in entries:
        name = entry.orig_filename
        parts = name.removesuffix("/").split("/")
        total += entry.file_size
        if ".." in parts or re.match(r"/|[A-Za-z]:", name) or "\\" in name:
            cause = "its name escapes the installation folder"
        elif "" in parts or "." in parts or "\0" in name:
            cause = "its name is not a plain relative path"
        elif name in seen:
            cause = "the zip holds two members of this name"
        elif stat.S_ISLNK(entry.external_attr >> 16):
            cause = "it is a symbolic link, which a wheel may not hold"
        elif entry.flag_bits & _ENCRYPTED:
            cause = "it is encrypted"
        elif entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            cause = f"compression method {entry.compress_type} is neither stored nor deflate"
        elif total > limits.UNPACKED_BYTES:
            cause = f"the wheel unpacks to over the limit of {limits.UNPACKED_BYTES >> 30} GiB"
        elif entry.file_size > _DEFLATE_BEST_RATIO * entry.compress_size:
            cause = "the zip gives it a size that its data cannot hold"
        else:
            seen.add(name)
            continue
        raise InputError(f"{name}: {cause}")


def as_member(archive: Path, entry: zipfile.ZipInfo) -> Member:
    return Member(
        archive,
        entry.filename,
        entry.header_offset,
        entry.compress_type,
        entry.compress_size,
        entry.file_size,
        entry.CRC,
    )
