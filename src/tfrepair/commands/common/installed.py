"""Reading installed packages, in the workers."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from tfrepair.commands.common.workers import Workers
from tfrepair.model import Platform
from tfrepair.packages.installed import Installed, read_package
from tfrepair.support.progress import Progress, Step


def read_packages(
    unread: Iterable[Installed], platform: Platform, workers: Workers, progress: Progress
) -> list[Installed]:
    """Return them with what their files show, by name. The largest are read first."""
    found = sorted(((_weight(p), p) for p in unread), key=lambda pair: -pair[0])
    results = workers.start([(p.name, partial(read_package, p, platform)) for _, p in found])
    packages = []
    for done, package in enumerate(results, 1):
        progress(Step(f"reading {package}", done, len(found)))
        packages.append(package)
    return sorted(packages, key=lambda package: package.key)


def _weight(package: Installed) -> int:
    with suppress(OSError):
        return (package.info / "RECORD").stat().st_size if package.info else 0
    return 0
