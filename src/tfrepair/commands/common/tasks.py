"""The work on one member, as it runs in a worker. A task can safely be run a second time."""

from __future__ import annotations

import shutil
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import reduce
from operator import or_
from pathlib import Path
from typing import NamedTuple

from tfrepair import formats
from tfrepair.commands.common.editing import carry_out
from tfrepair.formats.debug_files import DebugFiles
from tfrepair.formats.listing import Listing
from tfrepair.hosts.exports import ExportsOf
from tfrepair.hosts.target import Target
from tfrepair.model import Edit, Outcome, Platform
from tfrepair.packages.openings import Openings, is_python, openings_in
from tfrepair.packages.package import File
from tfrepair.packages.wheel.members import Member
from tfrepair.packages.wheel.writer import Packed, pack
from tfrepair.support import limits
from tfrepair.support.errors import InputError, UnsafeRepair, naming


class Reading(NamedTuple):
    """How to read one member as a binary."""

    member: str
    path: str | None
    platforms: Sequence[Platform]
    targets: Sequence[Target]  # hidden names that none of them has may be dropped; if any
    debug_files: Sequence[Path]

    def files_for(self, platform: Platform) -> DebugFiles:
        targets = [target for target in self.targets if target.platform == platform]
        return DebugFiles(self.debug_files, ExportsOf(targets))

    def read(self, data: formats.Data) -> list[Listing]:
        listings = []
        for platform in self.platforms:
            sieves = [target.index.sieve for target in self.targets if target.platform == platform]
            sieve = reduce(or_, sieves) if sieves else None
            place = (self.member, self.path, platform.arch)
            with _naming(self.member):
                handler = formats.handler(platform.format)
                if listing := handler.read(data, *place, self.files_for(platform), sieve):
                    listings.append(listing)
        return listings


@contextmanager
def _naming(member: str) -> Iterator[None]:
    try:
        with naming(member):
            yield
    except MemoryError:
        raise InputError(f"{member}: there is not enough memory to read it") from None


def read_library(member: File, reading: Reading, keep: Path | None = None) -> list[Listing]:
    """With `keep`, the content is written there."""
    if member.size > limits.LIBRARY_BYTES:
        raise InputError(f"{member.name}: a library of 4 GiB or more is over the limit")

    def check_and_keep(data: formats.Data) -> None:
        member.check(data)
        if keep:
            keep.write_bytes(data)

    # Hashing and writing leave the interpreter free. If they fail, theirs is the better error.
    with member.opened() as data, ThreadPoolExecutor(1) as thread:
        checked = thread.submit(check_and_keep, data)
        try:
            return reading.read(data)
        finally:
            checked.result()


def lacks_digest(member: File) -> bool:
    return isinstance(member, Member) and not member.has_strong_digest


def check_files(members: Sequence[File], stems: Collection[str]) -> tuple[Openings, dict[str, str]]:
    """Return what Python files show of these libraries, and the digests that RECORD has wrong."""
    openings, digests = [], {}
    for member in members:
        if member.size <= limits.METADATA_BYTES:
            with member.opened() as data:
                digest = member.check(data)
                if is_python(member.name, data[: formats.HEAD]):
                    openings.append(openings_in(bytes(data), stems))
        else:
            digest = member.verify()
            if is_python(member.name, member.head(formats.HEAD)):  # it may do anything
                openings.append(Openings(True, True, *[frozenset(stems)] * 3))
        if digest and isinstance(member, Member) and digest != member.digest:
            digests[member.name] = digest
    return Openings.of_all(openings), digests


def edit_library(
    source: Path, original: File | None, result: Path, reading: Reading, arch: str, edit: Edit
) -> Outcome | UnsafeRepair:
    """Make `result` from `source`, which is used up if it can be had again from `original`."""
    if not original:
        shutil.copyfile(source, result)
    elif source.exists():
        source.replace(result)
    else:
        original.extract(result)
    try:
        with _naming(reading.member):
            platform = Platform(reading.platforms[0].format, arch)
            return carry_out(result, platform, edit, reading.files_for(platform))
    except UnsafeRepair as refusal:
        return refusal


def read_edited(file: Path, reading: Reading) -> list[Listing] | UnsafeRepair:
    try:
        with formats.mapped(file) as data:
            return reading.read(data)
    except InputError as error:
        return UnsafeRepair(f"the edited file does not read back: {error}")


def pack_file(file: Path, level: int | None) -> Packed:
    with formats.mapped(file) as data:
        return pack(data, file.with_suffix(".z"), level)
