"""The TensorFlow release that a library was built with, told from its abseil and protobuf.

Neither has ever gone back between TensorFlow's releases, so a bisection finds those that have the
library's. Several may, and the newest one that the symbols agree with is taken.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from packaging.version import Version

from tfrepair.hosts.target import Target
from tfrepair.model import Binary
from tfrepair.symbols.components import protobuf_generation
from tfrepair.symbols.names import abseil_releases

_MOST_ALIKE = 4  # TensorFlow 2.16 to 2.19 have one abseil


class Build(NamedTuple):
    abseil: str | None
    protobuf: str | None  # a range of releases, such as "3.15 to 3.21"

    @staticmethod
    def of(binaries: Sequence[Binary]) -> Build:
        """Imports come from TensorFlow's headers, while definitions may be of a private copy."""
        imports = [name for binary in binaries for name in binary.imports]
        exports = [name for binary in binaries for name in binary.exports]
        releases = abseil_releases(imports) or abseil_releases(exports)
        generation = protobuf_generation(imports, whole=False) or protobuf_generation(exports)
        return Build(max(releases, key=_age, default=None), generation)

    def __str__(self) -> str:
        return " and ".join(f"{name} {it}" for name, it in self._asdict().items() if it)

    def against(self, target: Target) -> int:
        """1 if the target has later releases, -1 if it has earlier ones, and else 0."""
        pairs = [
            (self.abseil, target.index.abseil),
            (self.protobuf, target.index.protobuf_generation),
        ]
        for ours, theirs in pairs:
            if ours and theirs and ours != theirs:
                return 1 if _age(theirs) > _age(ours) else -1
        return 0


def _age(label: str) -> list[int]:
    """Older abseil writes its date as 2020_09_23, and newer as 20210324."""
    return [int(number) for number in re.findall(r"\d+", label.replace("_", ""))]


def trace(
    build: Build,
    versions: Sequence[Version],
    fetch: Callable[[Version], Target | None],
    fits: Callable[[Target], bool],
) -> Target | None:
    """`versions` are oldest first."""
    release = cache(fetch)

    def too_late(version: Version) -> bool:
        target = release(version)
        return target is not None and build.against(target) > 0

    if not any(build) or not versions:
        return None
    end = bisect_left(versions, True, key=too_late) if too_late(versions[-1]) else len(versions)
    for target in filter(None, map(release, versions[:end][::-1][:_MOST_ALIKE])):
        if build.against(target):
            break
        if fits(target):
            return target
    return None
