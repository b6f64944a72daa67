"""A TensorFlow as the analysis sees it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tfrepair.facts.tensorflow import library_role
from tfrepair.hosts.cache import load_index
from tfrepair.hosts.index import Index, Library
from tfrepair.hosts.sources import Source
from tfrepair.model import Names, Platform
from tfrepair.support.progress import Progress


@dataclass(frozen=True, eq=False)
class Target:
    distribution: str
    version: str
    platform: Platform
    location: Path
    reason: str  # why it was chosen
    loads_globally: bool
    protobuf: str | None
    index: Index

    @staticmethod
    def load(source: Source, platform: Platform, reason: str, progress: Progress) -> Target:
        """Return the target for a source, which is indexed now unless the cache has it."""
        return Target(
            *source.distribution(),
            platform,
            source.location,
            reason,
            platform.format == "elf" and source.loads_globally(),
            source.protobuf_version(),
            load_index(source, platform, progress),
        )

    def __str__(self) -> str:
        return f"{self.distribution} {self.version}"

    @cached_property
    def messages(self) -> Names:
        """The classes of its generated messages, such as `tensorflow::OpDef`."""
        return frozenset(self.index.messages)

    @property
    def protobuf_minor(self) -> int | None:
        """The minor number of its protobuf, if its headers declare one."""
        return int(self.protobuf.split(".")[1]) if self.protobuf else None

    def library_for(self, dependency: str) -> Library | None:
        """Return its counterpart of the TensorFlow library that a dependency names, if any."""
        role = library_role(dependency)
        found = (item for item in self.index.libraries if library_role(item.path) == role)
        return next(found, None)
