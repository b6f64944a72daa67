"""Libraries that are given as files, or as a folder."""

from __future__ import annotations

import hashlib
import os
import shutil
import stat
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.tags import Tag

from tfrepair import formats
from tfrepair.facts.libraries import LIBRARY_NAME, STUB_FOLDER, STUB_PREFIX
from tfrepair.facts.tensorflow import is_own_module
from tfrepair.model import Platform
from tfrepair.packages.package import File, Package, PlainFile
from tfrepair.support.atomic import atomic_link, atomic_write
from tfrepair.support.errors import InputError
from tfrepair.support.folders import is_same, project_files

_TAGS = {
    Platform("elf", "x86_64"): "linux_x86_64",
    Platform("elf", "aarch64"): "linux_aarch64",
    Platform("macho", "x86_64"): "macosx_10_9_x86_64",
    Platform("macho", "aarch64"): "macosx_11_0_arm64",
    Platform("pe", "x86_64"): "win_amd64",
    Platform("pe", "aarch64"): "win_arm64",
}


@dataclass(frozen=True, eq=False)
class Loose(Package):
    """A folder's libraries, or some of them. Members are relative to the folder.

    The fields after the first two are filled by `read`.
    """

    folder: Path
    named: list[Path] | None = None  # None for all that is under it
    name: str = ""
    tags: frozenset[Tag] = frozenset()
    libraries: Mapping[str, Path] = field(default_factory=dict)
    links: Mapping[str, str] = field(default_factory=dict)  # other names of those libraries
    sources: tuple[Path, ...] = ()  # the Python files among them, which are only read
    modes: Mapping[str, int] = field(default_factory=dict)
    version: str = ""
    requirements: tuple[Requirement, ...] = ()

    @property
    def path(self) -> Path:
        return self.named[0] if self.named and len(self.named) == 1 else self.folder

    @cached_property
    def members(self) -> Mapping[str, File]:
        files = {file.relative_to(self.folder).as_posix(): file for file in self.sources}
        return {name: PlainFile(name, file) for name, file in (files | {**self.libraries}).items()}

    def read(self, but: Path | None = None) -> Loose:
        """Return it with its files listed. `but` is a folder to leave out, such as its output."""
        files = self.named or list(project_files(self.folder, but))
        if self.named:  # what an earlier repair added is one with them
            files = [*files, *sorted(self.folder.glob(f"{STUB_FOLDER}/{STUB_PREFIX}*"))]
        libraries, links, platforms = self._gather(files)
        if not platforms:
            hint = "; name its wheels, as in *.whl" * any(f.suffix == ".whl" for f in files)
            raise InputError(f"it holds no library for x86_64 or 64-bit Arm{hint}")
        if any(is_own_module(file.absolute().as_posix()) for file in libraries.values()):
            raise InputError("it holds TensorFlow itself; name the op's libraries, or run doctor")
        # Private names carry a hash of the package's name, which must differ from other repairs'.
        identity = repr((self.folder.resolve().name, sorted(libraries))).encode()
        return replace(
            self,
            name=f"libraries-{hashlib.sha256(identity).hexdigest()[:8]}",
            tags=frozenset(Tag("py3", "none", _TAGS[platform]) for platform in platforms),
            libraries=libraries,
            links=links,
            sources=tuple(file for file in files if file.suffix == ".py" and file.is_file()),
            modes={name: stat.S_IMODE(file.stat().st_mode) for name, file in libraries.items()},
        )

    def _gather(
        self, files: Iterable[Path]
    ) -> tuple[dict[str, Path], dict[str, str], set[Platform]]:
        libraries: dict[str, Path] = {}
        links, platforms, first = {}, set(), dict[Path, str]()
        for file in sorted(files, key=Path.is_symlink):
            name = file.relative_to(self.folder).as_posix()
            try:
                found = _platforms(file)
                if not found and self.named:
                    raise InputError("not a library for x86_64 or 64-bit Arm")
                if found and not name.isprintable():
                    raise InputError("its name is not plain text")
            except InputError as error:
                raise InputError(str(error) if file == self.path else f"{name}: {error}") from None
            if found and first.setdefault(file.resolve(), name) == name:
                libraries[name] = file
            elif found:
                links[name] = first[file.resolve()]
            platforms.update(found)
        return libraries, links, platforms

    def with_files(self, files: Mapping[str, Path | None]) -> Loose:
        """Return it with other content in these members, or without those that have none."""
        every = {**self.libraries, **files}
        return replace(self, libraries={name: file for name, file in every.items() if file})

    def outputs(self, folder: Path) -> list[Path]:
        return [folder / name for name in (*self.libraries, *self.links)]

    def write(self, folder: Path) -> Path:
        """Write its libraries into a folder. None takes its name until all are written."""
        with ExitStack() as stack:
            for name, source in self.libraries.items():
                file = stack.enter_context(atomic_write(folder / name))
                with source.open("rb") as content:
                    shutil.copyfileobj(content, file)
                file.flush()
                Path(file.name).chmod(self.modes.get(name, 0o755))
        for name, library in self.links.items():
            if library in self.libraries:
                target = os.path.relpath(folder / library, (folder / name).parent)
                atomic_link(folder / name, target)
        return folder if self.path == self.folder else folder / self.path.name


def group_inputs(paths: Sequence[Path]) -> list[Path | Loose]:
    """Files of one folder go together, because a repair of one may depend on the others."""
    inputs: list[Path | Loose] = []
    for path in paths:
        if os.path.isdir(path):  # noqa: PTH112
            inputs.append(Loose(path))
        elif not _is_library(path):
            inputs.append(path)
        else:
            groups = (g for g in inputs if isinstance(g, Loose) and is_same(g.folder, path.parent))
            if not (group := next(groups, None)):
                inputs.append(group := Loose(path.parent, []))
            if group.named is not None and group.folder / path.name not in group.named:
                group.named.append(group.folder / path.name)
    return inputs


def _is_library(path: Path) -> bool:
    """What cannot be read is left to be reported as a wheel."""
    try:
        return (
            path.suffix != ".whl"
            and path.is_file()
            and bool(LIBRARY_NAME.search(path.name) or _platforms(path))
        )
    except (OSError, InputError):
        return False


def _platforms(file: Path) -> list[Platform]:
    if not file.is_file():  # a broken link, or a pipe
        return []
    with file.open("rb") as opened:
        return formats.identify(opened.read(formats.HEAD), file.name)
