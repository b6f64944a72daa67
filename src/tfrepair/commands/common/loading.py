"""Reading all of a wheel: every member checked, and its binaries modelled."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

from tfrepair import formats
from tfrepair.commands.common import tasks
from tfrepair.commands.common.workers import Workers
from tfrepair.diagnose.case import WheelFacts
from tfrepair.facts.libc import promised_libc
from tfrepair.facts.libraries import FOREIGN_CALLS, LIBRARY_NAME
from tfrepair.facts.tensorflow import PUBLISHED_AS
from tfrepair.hosts.catalog import Catalog
from tfrepair.hosts.requirement import wanted_tensorflow
from tfrepair.model import Binary, Platform
from tfrepair.model.mentions import Mentions
from tfrepair.packages.loose import Loose
from tfrepair.packages.wheel.archive import Wheel, open_wheel
from tfrepair.packages.wheel.mentions import PYTHON_FILES
from tfrepair.support.errors import InputError
from tfrepair.support.folders import scratch_folder
from tfrepair.symbols.interning import Interner

_BATCH_FILES = 200


@dataclass
class Loaded:
    """Keyed by member name."""

    wheel: Wheel
    facts: WheelFacts
    readings: dict[str, tasks.Reading]
    binaries: dict[str, list[Binary]]  # one for each architecture in the file
    files: dict[str, Path]  # unpacked copies, if they were asked for
    interner: Interner
    # `binaries` as they were before any edit. They are seldom wanted, and too large to keep.
    read_again: Callable[[], dict[str, list[Binary]]]

    def all_binaries(self) -> list[Binary]:
        return [binary for found in self.binaries.values() for binary in found]


@contextmanager
def opened(given: Path | Loose, output_folder: Path | None = None) -> Iterator[Wheel]:
    """A wheel, or loose libraries as one. A folder's own outputs are not among its libraries."""
    if isinstance(given, Loose):
        with scratch_folder() as folder:
            yield given.wrap(Path(folder), output_folder)
    else:
        yield open_wheel(given)


def native_members(wheel: Wheel) -> dict[str, list[Platform]]:
    """The members that the wheel's platform could load. Code for any other is only data."""
    found = {}
    own_formats = {platform.format for platform in wheel.platforms}
    for name, member in wheel.members.items():
        head = member.head(formats.HEAD)
        try:
            found[name] = formats.identify(head, name, own_formats)
        except InputError as error:
            member.verify()  # a bad CRC is the better explanation
            raise InputError(f"{name}: {error}") from None
    platforms = wheel.platforms
    if wheel.is_portable:
        counts = Counter(platform for claimed in found.values() for platform in claimed)
        platforms = [platform for platform, _ in counts.most_common(1)]
    native = {name: [p for p in claimed if p in platforms] for name, claimed in found.items()}
    return {name: claimed for name, claimed in native.items() if claimed}


def holds_libraries(wheel: Wheel, native: Collection[str]) -> bool:
    """On a platform without TensorFlow, which is not read, they are known by their names."""
    unread = not wheel.is_portable and PUBLISHED_AS.keys().isdisjoint(wheel.platforms)
    return bool(native) or (unread and any(map(LIBRARY_NAME.search, wheel.members)))


def load(
    wheel: Wheel,
    native: dict[str, list[Platform]],
    workers: Workers,
    catalogs: Sequence[Catalog] = (),
    debug_files: Sequence[Path] = (),
    scratch: Path | None = None,
) -> Loaded:
    """Without catalogs, binaries keep every hidden name. With `scratch`, they are unpacked."""
    targets = [catalog.target for catalog in catalogs]
    readings = {
        name: tasks.Reading(name, wheel.installed_path(name), platforms, targets, debug_files)
        for name, platforms in native.items()
    }
    # Scratch files are numbered, so that no name from the wheel reaches the file system.
    files = {name: scratch / str(number) for number, name in enumerate(native)} if scratch else {}
    largest_first = sorted(native, key=lambda name: -wheel.members[name].size)
    reading = workers.start(
        [
            (
                name,
                partial(tasks.read_library, wheel.members[name], readings[name], files.get(name)),
            )
            for name in largest_first
        ]
    )
    others = [m for m in wheel.members.values() if m.name not in native or not m.has_strong_digest]
    batches = [others[i : i + _BATCH_FILES] for i in range(0, len(others), _BATCH_FILES)]
    checking = workers.start([(b[0].name, partial(tasks.check_files, b)) for b in batches])
    read, interner = {}, Interner()
    for name, listings in zip(largest_first, reading, strict=True):
        binaries = read[name] = [listing.binary(interner) for listing in listings]
        # The analysis will ask this, and now it overlaps with the workers' reading.
        for binary, catalog in product(binaries, catalogs):
            if binary.platform == catalog.target.platform:
                catalog.duplicates(binary.exports)
                catalog.duplicates(binary.hidden)
    checked = list(checking)
    wheel = wheel.with_digests({name: true for _, found in checked for name, true in found.items()})
    mentions = Mentions.of_all([found for found, _ in checked])
    if native and not FOREIGN_CALLS.isdisjoint(mentions.words):
        rest = [[m for m in batch if _may_declare(wheel, m.name)] for batch in batches]
        work = [(b[0].name, partial(tasks.read_declarations, b)) for b in rest if b]
        mentions = Mentions.of_all([mentions, *workers.start(work)])
    paths = (wheel.installed_path(name) for name in native)
    facts = WheelFacts(
        wheel.name,
        frozenset(posixpath.dirname(path) or "." for path in paths if path),
        any(wanted_tensorflow(wheel, platform).names for platform in wheel.platforms),
        mentions,
        promised_libc(tag.platform for tag in wheel.tags),
    )
    return Loaded(
        *(wheel, facts, readings, {name: read[name] for name in native}, files, interner),
        lambda: load(wheel, native, workers, catalogs, debug_files).binaries,
    )


def _may_declare(wheel: Wheel, member: str) -> bool:
    return not member.endswith(PYTHON_FILES) and not member.startswith(f"{wheel.dist_info}/")
