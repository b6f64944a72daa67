"""Reading all of a package: every member checked, and its binaries modelled."""

from __future__ import annotations

import posixpath
import sys
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from platform import machine

from tfrepair import formats
from tfrepair.commands.common import tasks
from tfrepair.commands.common.workers import Workers
from tfrepair.diagnose.case import Facts
from tfrepair.facts.libraries import LIBRARY_NAME
from tfrepair.facts.tensorflow import PUBLISHED_AS
from tfrepair.hosts.catalog import Catalog
from tfrepair.hosts.requirement import wanted_tensorflow
from tfrepair.loader.system import base_system
from tfrepair.model import Binary, Platform
from tfrepair.packages.loose import Loose
from tfrepair.packages.openings import Openings, stem
from tfrepair.packages.package import Package
from tfrepair.packages.wheel.archive import Wheel, open_wheel
from tfrepair.support.errors import InputError
from tfrepair.symbols.interning import Interner

_BATCH_FILES = 200


@dataclass
class Loaded:
    """Keyed by member name."""

    package: Package
    facts: Facts
    readings: dict[str, tasks.Reading]
    binaries: dict[str, list[Binary]]  # one for each architecture in the file
    files: dict[str, Path]  # where each may be unpacked, if there is a scratch folder
    interner: Interner
    # `binaries` as they were before any edit. They are seldom wanted, and too large to keep.
    read_again: Callable[[], dict[str, list[Binary]]]

    def all_binaries(self) -> list[Binary]:
        return [binary for found in self.binaries.values() for binary in found]


def opened(given: Path | Loose, output_folder: Path | None = None) -> Wheel | Loose:
    """A folder's own outputs are not among its libraries."""
    return given.read(output_folder) if isinstance(given, Loose) else open_wheel(given)


def this_platform() -> Platform:
    """That of the running machine."""
    processor = machine().lower()
    arch = {"amd64": "x86_64", "arm64": "aarch64"}.get(processor, processor)
    return Platform({"darwin": "macho", "win32": "pe"}.get(sys.platform, "elf"), arch)


def native_members(package: Package) -> dict[str, list[Platform]]:
    """The members that the package's platform could load. Code for any other is only data."""
    found = {}
    own_formats = {platform.format for platform in package.platforms}
    for name, member in package.members.items():
        head = member.head(formats.HEAD)
        try:
            found[name] = formats.identify(head, name, own_formats)
        except InputError as error:
            tasks.check_files([member], ())  # a bad CRC is the better explanation
            raise InputError(f"{name}: {error}") from None
    platforms = package.platforms
    if package.is_portable:
        counts = Counter(platform for claimed in found.values() for platform in claimed)
        platforms = [platform for platform, _ in counts.most_common(1)]
    native = {name: [p for p in claimed if p in platforms] for name, claimed in found.items()}
    return {name: claimed for name, claimed in native.items() if claimed}


def holds_libraries(package: Package, native: Collection[str]) -> bool:
    """On a platform without TensorFlow, which is not read, they are known by their names."""
    unread = not package.is_portable and PUBLISHED_AS.keys().isdisjoint(package.platforms)
    return bool(native) or (unread and any(map(LIBRARY_NAME.search, package.members)))


def load(
    package: Package,
    native: dict[str, list[Platform]],
    workers: Workers,
    catalogs: Sequence[Catalog] = (),
    debug_files: Sequence[Path] = (),
    scratch: Path | None = None,
) -> Loaded:
    """Without catalogs, binaries keep every hidden name. With `scratch`, they can be edited."""
    targets, members = [catalog.target for catalog in catalogs], package.members
    readings = {
        name: tasks.Reading(name, package.installed_path(name), platforms, targets, debug_files)
        for name, platforms in native.items()
    }
    # Scratch files are numbered, so that no name from the package reaches the file system.
    files = {name: scratch / str(number) for number, name in enumerate(native)} if scratch else {}
    kept = files if isinstance(package, Wheel) else {}  # so that none is inflated twice
    largest_first = sorted(native, key=lambda name: -members[name].size)
    reading = workers.start(
        [
            (n, partial(tasks.read_library, members[n], readings[n], kept.get(n)))
            for n in largest_first
        ]
    )
    others = [m for m in members.values() if m.name not in native or tasks.lacks_digest(m)]
    batches = [others[i : i + _BATCH_FILES] for i in range(0, len(others), _BATCH_FILES)]
    stems = frozenset(map(stem, native))
    checking = workers.start([(b[0].name, partial(tasks.check_files, b, stems)) for b in batches])
    read, interner, system = {}, Interner(), base_system()
    for name, listings in zip(largest_first, reading, strict=True):
        binaries = read[name] = [listing.binary(interner) for listing in listings]
        # The analysis will ask this, and now it overlaps with the workers' reading.
        for binary, catalog in product(binaries, catalogs):
            if binary.platform == catalog.target.platform:
                catalog.duplicates(binary.exports)
                catalog.duplicates(binary.hidden)
    checked = list(checking)
    if isinstance(package, Wheel):
        package = package.with_digests(
            {n: true for _, found in checked for n, true in found.items()}
        )
    paths = (package.installed_path(name) for name in native)
    platforms = {*package.platforms, *(each for found in native.values() for each in found)}
    facts = Facts(
        package.key,
        frozenset(posixpath.dirname(path) or "." for path in paths if path),
        any(wanted_tensorflow(package, platform).names for platform in platforms),
        Openings.of_all(found for found, _ in checked),
        package.libc,
        system,
    )
    return Loaded(
        *(package, facts, readings, {name: read[name] for name in native}, files, interner),
        lambda: load(package, native, workers, catalogs, debug_files).binaries,
    )
