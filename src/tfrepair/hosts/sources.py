"""A host's files, installed or still in their wheel. Nothing here imports them."""

from __future__ import annotations

import re
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from packaging.tags import Tag
from xxhash import xxh3_128

from tfrepair.facts import tensorflow
from tfrepair.facts.tensorflow import PACKAGE
from tfrepair.formats import HEAD, Data, identify, mapped
from tfrepair.model import Platform
from tfrepair.packages.package import File, Package, PlainFile
from tfrepair.packages.wheel.listing import as_member, list_zip
from tfrepair.support.errors import InputError, TargetError

TEXT_BYTES = 1 << 16  # more than either of the files in which a version is looked up
PROTOBUF_HEADER = "google/protobuf/stubs/common.h"


class Source(Package, ABC):
    """One build of a host. Its members are its libraries, and other paths start at `root`."""

    root = ""  # a folder in site-packages
    # Whether its `libraries` are just those that importing it loads, so that each of them counts.
    is_whole = False
    location: Path
    requirements = ()
    tags: frozenset[Tag] = frozenset()

    @property
    def name(self) -> str:
        return self.distribution()[0]

    @property
    def version(self) -> str:
        return self.distribution()[1]

    @property
    def path(self) -> Path:
        return self.location

    @cached_property
    def members(self) -> Mapping[str, File]:
        return {file.name: file for file in filter(None, map(self.file, self.libraries))}

    @property
    def platforms(self) -> list[Platform]:
        """Those that its libraries are for. An installed one has no tags."""
        return identify(self.head(self.libraries[0]) or b"", self.libraries[0])

    @abstractmethod
    def file(self, path: str) -> File | None: ...

    def head(self, path: str, count: int = HEAD) -> bytes | None:
        """Return a file's first bytes, or None if there is no such file."""
        return file.head(count) if (file := self.file(path)) else None

    @abstractmethod
    def open(self, path: str) -> AbstractContextManager[Data]: ...

    @abstractmethod
    def stamp(self) -> str:
        """Text that is quick to get, and changes whenever the libraries do."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Text that depends on the libraries' content, and not on where they are."""

    @cached_property
    @abstractmethod
    def libraries(self) -> list[str]:
        """The paths of those that another package can bind to."""

    def libraries_for(self, platform: Platform) -> list[str]:
        """Return those of its `libraries` that this platform can load."""
        return self.libraries if platform in self.platforms else []

    @abstractmethod
    def distribution(self) -> tuple[str, str]:
        """Return its distribution's name and version, which may be "unknown"."""

    def modules(self) -> list[File]:
        """Return its other libraries. Nothing binds to them, but Python may load them."""
        return []

    def loads_globally(self) -> bool:
        """Return whether importing it puts all of its libraries in the global scope."""
        return False

    def protobuf_version(self) -> str | None:
        """Return the protobuf release that its headers declare, if it has headers."""
        return None


class _TensorFlow(Source):
    root, is_whole = PACKAGE, True

    @abstractmethod
    def _files(self) -> list[str]:
        """At least those in the package's top folder and in `python/`."""

    def _all_files(self) -> Iterable[str]:
        return self._files()

    @abstractmethod
    def _neighbours(self) -> list[str]:
        """The folders beside the package."""

    @cached_property
    def libraries(self) -> list[str]:
        """The path of one library for each role that it has, in the order of the roles.

        A wheel cannot hold symbolic links, so some are there three times. The name with two dots is
        the one that others link against.
        """
        by_role: dict[str, str] = {}
        for path in sorted(self._files(), key=lambda p: (abs(p.count(".") - 2), p), reverse=True):
            if (role := tensorflow.library_role(path)) and path.count("/") <= 1:
                by_role[role] = path
        return [by_role[role] for role in tensorflow.LIBRARY_ROLES if role in by_role]

    def modules(self) -> list[File]:
        paths = (path for path in self._all_files() if path.endswith((".so", ".dylib")))
        others = (path for path in sorted(paths) if not tensorflow.library_role(path))
        return list(filter(None, map(self.file, others)))

    def distribution(self) -> tuple[str, str]:
        found = list(filter(None, map(tensorflow.DIST_INFO.match, self._neighbours())))
        if found:
            # `tensorflow` may only be a pointer to a longer-named distribution beside it.
            best = max(found, key=lambda match: (len(match[1]), match[0]))
            return best[1].lower().replace("_", "-"), best[2]
        setup = self.head(tensorflow.VERSION_FILE, TEXT_BYTES) or b""
        version = tensorflow.VERSION_LINE.search(setup)
        return tensorflow.DISTRIBUTIONS[0], version[1].decode() if version else "unknown"

    def loads_globally(self) -> bool:
        return self.head(tensorflow.GLOBAL_MODE_FILE) is not None

    def protobuf_version(self) -> str | None:
        return declared_protobuf(self.head(f"{tensorflow.HEADERS}/{PROTOBUF_HEADER}", TEXT_BYTES))


class Folder(_TensorFlow):
    def __init__(self, location: Path) -> None:
        self.location = location

    def _files(self) -> list[str]:
        found = (file for place in tensorflow.LIBRARY_PLACES for file in self.location.glob(place))
        return [file.relative_to(self.location).as_posix() for file in found if file.is_file()]

    def _all_files(self) -> Iterable[str]:
        return (file.relative_to(self.location).as_posix() for file in self.location.rglob("*"))

    def _neighbours(self) -> list[str]:
        return [folder.name for folder in self.location.parent.glob("*.dist-info")]

    def file(self, path: str) -> File | None:
        file = self.location / path
        return PlainFile(f"{PACKAGE}/{path}", file) if file.is_file() else None

    def open(self, path: str) -> AbstractContextManager[Data]:
        return mapped(self.location / path)

    def stamp(self) -> str:
        return stamp_of(self.location / path for path in self.libraries)

    def fingerprint(self) -> str:
        return fingerprint_of(self.location, self.libraries)


class Archive(_TensorFlow):
    def __init__(self, location: Path) -> None:
        self.location = location
        self._entries = {entry.filename: entry for entry in list_zip(location)}

    def _files(self) -> list[str]:
        return [n.partition("/")[2] for n in self._entries if n.startswith(f"{PACKAGE}/")]

    def _neighbours(self) -> list[str]:
        return list({name.partition("/")[0] for name in self._entries})

    def file(self, path: str) -> File | None:
        entry = self._entries.get(f"{PACKAGE}/{path}")
        return as_member(self.location, entry) if entry else None

    def open(self, path: str) -> AbstractContextManager[Data]:
        return extracted(self.members[f"{PACKAGE}/{path}"])

    def stamp(self) -> str:
        return stamp_of([self.location])

    def fingerprint(self) -> str:
        return repr([(name, entry.file_size, entry.CRC) for name, entry in self._entries.items()])


@contextmanager
def extracted(member: File) -> Iterator[Data]:
    """Yield a member's content from a scratch file, since it may be too large to hold."""
    with tempfile.TemporaryDirectory(prefix="tfrepair-", ignore_cleanup_errors=True) as folder:
        file = Path(folder, "library")
        member.extract(file)
        with mapped(file) as data:
            yield data


def stamp_of(files: Iterable[Path]) -> str:
    statuses = ((str(file), file.stat()) for file in files)
    return repr([(name, s.st_size, s.st_mtime_ns, s.st_ino) for name, s in statuses])


def fingerprint_of(folder: Path, paths: list[str]) -> str:
    digest = xxh3_128(repr(paths).encode())
    for path in paths:
        with (folder / path).open("rb", buffering=0) as file:
            while piece := file.read(1 << 18):
                digest.update(piece)
    return digest.hexdigest()


def declared_protobuf(header: bytes | None) -> str | None:
    """Return the release that the text of `PROTOBUF_HEADER` declares."""
    match = re.search(rb"#define GOOGLE_PROTOBUF_VERSION (\d+)(\d{3})(\d{3})", header or b"")
    return match and ".".join(str(int(part)) for part in match.groups())


def open_source(path: Path) -> Source:
    """Return the TensorFlow in a wheel, package folder, site-packages or virtual environment.

    Raises TargetError if there is none.
    """
    path = path.resolve()
    if path.is_dir():
        patterns = (
            PACKAGE,
            f"lib*/python*/site-packages/{PACKAGE}",
            f"Lib/site-packages/{PACKAGE}",
        )
        folders = [path, *(found for pattern in patterns for found in sorted(path.glob(pattern)))]
        candidates: list[Source] = [Folder(folder) for folder in folders]
    else:
        try:
            candidates = [Archive(path)]
        except InputError as error:
            raise TargetError(f"{path}: {error}") from None
    for source in candidates:
        if source.libraries:
            return source
    raise TargetError(f"{path}: it holds none of TensorFlow's libraries")


def installed_tensorflow(paths: Sequence[str] | None = None) -> Source | None:
    """The TensorFlow that a Python with this search path would import. Default: the running one."""
    for entry in sys.path if paths is None else paths:
        source = Folder(Path(entry, "tensorflow").resolve())
        with suppress(OSError):
            if source.libraries:
                return source
    return None
