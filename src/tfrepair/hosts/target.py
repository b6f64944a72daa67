"""A host as the analysis sees it."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path

from tfrepair.facts.libraries import unhashed
from tfrepair.facts.profiles import TENSORFLOW, Profile
from tfrepair.hosts.cache import load_index
from tfrepair.hosts.index import Index, Library
from tfrepair.hosts.sources import Source
from tfrepair.model import NO_NAMES, Component, Names, Platform
from tfrepair.support.progress import Progress
from tfrepair.symbols.components import Vocabulary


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
    profile: Profile = TENSORFLOW
    root: str = TENSORFLOW.module  # the folder in site-packages that its libraries' paths start at
    global_paths: Names = NO_NAMES  # unless it `loads_globally`: the libraries that are global
    is_admitted: bool = True  # by the package's requirement
    sought: Names = NO_NAMES  # imports that no library which the package links accounts for
    is_optional: bool = False  # it may be absent where the package is in use
    # Libraries that it links and does not hold, and the folders where it looks for them.
    passed_on: Names = NO_NAMES
    outer_folders: tuple[str, ...] = ()
    # For a file name that it has several libraries of, their folders.
    variants: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @staticmethod
    def load(source: Source, platform: Platform, reason: str, progress: Progress) -> Target:
        """Return the target for a TensorFlow, which is indexed now unless the cache has it."""
        return Target(
            *source.distribution(),
            platform,
            source.location,
            reason,
            platform.format == "elf" and source.loads_globally(),
            source.protobuf_version(),
            load_index(source, platform, progress),
        )

    def __reduce__(self) -> tuple[type[Target], tuple[object, ...]]:
        """Pickle without the cached values, which another thread may be adding to."""
        return Target, tuple(getattr(self, each.name) for each in fields(self))

    def __str__(self) -> str:
        return f"{self.distribution} {self.version}"

    @property
    def is_tensorflow(self) -> bool:
        return self.profile.is_tensorflow

    @property
    def host(self) -> str:
        """What a sentence calls it, whatever the release."""
        return self.profile.name

    @property
    def option(self) -> str:
        """By which the user names a release of it."""
        return "--tensorflow" if self.is_tensorflow else "--beside"

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.profile)

    def label(self, component: Component) -> str:
        """Return what a sentence calls one of its components."""
        own = {Component.MESSAGES: ".proto messages", Component.CORE: "core"}.get(component)
        return f"{self.host}'s {own}" if own else component.label

    def place(self, library: Library) -> str:
        """Return a library's path from site-packages."""
        return posixpath.join(self.root, library.path)

    def is_global(self, library: Library) -> bool:
        """Return whether importing the host puts this library in the global scope."""
        return self.loads_globally or library.path in self.global_paths

    @cached_property
    def messages(self) -> Names:
        """The classes of its generated messages, such as `tensorflow::OpDef`."""
        return frozenset(self.index.messages)

    @property
    def protobuf_minor(self) -> int | None:
        """The minor number of its protobuf, if its headers declare one."""
        return int(self.protobuf.split(".")[1]) if self.protobuf else None

    def claims(self, dependency: str) -> bool:
        """Return whether a dependency means a library of the host's, which this build may lack."""
        return bool(self.profile.role(dependency) or self.library_for(dependency))

    def library_for(self, dependency: str) -> Library | None:
        """Return its counterpart of the host's library that a dependency names, if any."""
        if self.is_tensorflow:  # its libraries keep their interface under other names
            return self._by_name.get(self.profile.role(dependency) or "")
        name = file_key(dependency, self.platform)
        return self._by_name.get(name) or self._by_name.get(unhashed(name))

    def links_of(self, library: Library) -> list[Library]:
        """Return those of its libraries that this one links."""
        if self.is_tensorflow:
            return self.index.libraries[: self.index.libraries.index(library)][::-1]
        return [*filter(None, map(self.library_for, library.needed))]

    @cached_property
    def _by_name(self) -> dict[str, Library]:
        libraries = self.index.libraries
        if self.is_tensorflow:
            return {str(self.profile.role(library.path)): library for library in libraries}
        return by_name(libraries, self.platform)


def file_key(dependency: str, platform: Platform) -> str:
    """Return the name of the file that a dependency asks for."""
    name = dependency.rpartition("/")[2]
    return name.lower() if platform.format == "pe" else name


def by_name(libraries: list[Library], platform: Platform) -> dict[str, Library]:
    """Return what each name stands for. Of copies under several names, one is the real library."""
    found: dict[str, Library] = {}
    for library in sorted(libraries, key=lambda x: file_key(x.name, platform) != x.file_name):
        real = found.setdefault(file_key(library.name, platform), library)
        found.setdefault(file_key(library.path, platform), real)
    return found
