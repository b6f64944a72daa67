"""An installed package in the form of a wheel that has been read, for the steps of `fix`."""

from __future__ import annotations

import os
import posixpath
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tfrepair import formats
from tfrepair.commands.common.loading import Loaded
from tfrepair.commands.common.tasks import Reading
from tfrepair.commands.common.workers import Workers
from tfrepair.commands.doctor.environment import Environment
from tfrepair.diagnose.case import WheelFacts
from tfrepair.facts.libc import Libc, promised_libc
from tfrepair.formats.listing import Listing
from tfrepair.hosts.target import Target
from tfrepair.loader.search import rpath_folders
from tfrepair.model import Binary, Names
from tfrepair.model.mentions import Mentions
from tfrepair.packages.installed import Package
from tfrepair.packages.wheel.archive import Wheel
from tfrepair.packages.wheel.members import Member
from tfrepair.support.errors import InputError, describe
from tfrepair.symbols.interning import Interner


@dataclass(frozen=True)
class _File(Member):
    """A member that is a plain file: `archive` is its path."""

    def extract(self, destination: Path) -> None:
        shutil.copyfile(self.archive, destination)


def file_of(package: Package, member: str) -> Path:
    """Return where a library's bytes are, which is elsewhere once it has been edited."""
    linkage = package.linkages.get(member)
    return linkage.file if linkage else package.site / member


def read_file(file: Path, reading: Reading) -> list[Listing]:
    try:
        with formats.mapped(file) as data:
            return reading.read(data)
    except OSError as error:
        raise InputError(describe(error)) from None


def load_package(
    environment: Environment,
    package: Package,
    targets: Sequence[Target],
    workers: Workers,
    scratch: Path | None = None,
    mentions: Mentions | None = None,
) -> Loaded:
    """With `scratch` it can be edited there, and `mentions` must then be given."""
    files = {member: file_of(package, member) for member in package.libraries}
    platforms = [environment.platform]
    readings = {member: Reading(member, member, platforms, targets, ()) for member in files}
    interner = Interner()

    def read() -> dict[str, list[Binary]]:
        reading = workers.start([(m, partial(read_file, files[m], readings[m])) for m in files])
        return {
            member: [listing.binary(interner) for listing in listings]
            for member, listings in zip(files, reading, strict=True)
        }

    members: dict[str, Member] = {
        member: _File(file, member, 0, 0, 0, file.stat().st_size, 0)
        for member, file in files.items()
    }
    facts = WheelFacts(
        package.key,
        frozenset(posixpath.dirname(member) or "." for member in files),
        bool(environment.wanted(package).names),
        mentions or Mentions(),
        _running_libc(),
        _live_rpaths(package),
    )
    wheel = Wheel(Path(package.name), package.key, frozenset(), "", (), members, ())
    copies = {member: scratch / str(n) for n, member in enumerate(files)} if scratch else {}
    return Loaded(wheel, facts, readings, read(), copies, interner, read)


def _live_rpaths(package: Package) -> Names:
    """Return those that lead to a folder on this machine, where something may be opened."""
    return frozenset(
        rpath
        for member, linkage in package.linkages.items()
        for rpath in linkage.rpaths
        if any(map(os.path.isdir, rpath_folders(str(package.site / member), [rpath])))
    )


def _running_libc() -> Libc:
    """An installed library has to work with this machine's loader, whatever its tag promised."""
    version = ""
    with suppress(ValueError, OSError, AttributeError):
        version = (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")[2]
    if not version:
        return Libc.MUSL if any(Path("/lib").glob("ld-musl-*")) else Libc.GLIBC
    return promised_libc([f"manylinux_{'_'.join(version.split('.')[:2])}_any"])
