"""Libraries that are given as files. They are wrapped in a scratch wheel, and treated as one."""

from __future__ import annotations

import hashlib
import os
import shutil
import stat
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from tfrepair import formats
from tfrepair.facts.libraries import LIBRARY_NAME
from tfrepair.facts.tensorflow import is_own_module
from tfrepair.model import Platform
from tfrepair.packages.wheel.archive import Wheel, open_wheel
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


@dataclass
class Loose:
    """A folder's libraries, or some of them. Names are relative to the folder."""

    folder: Path
    named: list[Path] | None = None  # None for all that is under it
    libraries: dict[str, Path] = field(default_factory=dict)  # these two are filled by `wrap`
    links: dict[str, str] = field(default_factory=dict)  # other names of those libraries

    @property
    def path(self) -> Path:
        """What stands for it in a report."""
        return self.named[0] if self.named and len(self.named) == 1 else self.folder

    def wrap(self, scratch: Path, but: Path | None = None) -> Wheel:
        """`but` is a folder to leave out, such as an earlier run's output."""
        files = self.named or list(project_files(self.folder, but))
        tags = sorted({_TAGS[platform] for platform in self._gather(files)})
        if not tags:
            hint = "; name its wheels, as in *.whl" * any(f.suffix == ".whl" for f in files)
            raise InputError(f"it holds no library for x86_64 or 64-bit Arm{hint}")
        if any(is_own_module(file.absolute().as_posix()) for file in self.libraries.values()):
            raise InputError("it holds TensorFlow itself; name the op's libraries, or run doctor")
        # Renamed symbols carry a hash of the wheel's name, which must differ from other repairs'.
        identity = repr((self.folder.resolve().name, sorted(self.libraries))).encode()
        name = f"libraries_{hashlib.sha256(identity).hexdigest()[:8]}"
        path, info = scratch / f"{name}-0-py3-none-{'.'.join(tags)}.whl", f"{name}-0.dist-info"
        # Python files are read for the symbols that they look up. Nothing imports them from there.
        sources = [] if self.named else [f for f in files if f.suffix == ".py" and f.is_file()]
        content = self.libraries | {f"{info}/{n}.py": file for n, file in enumerate(sources)}
        with zipfile.ZipFile(path, "w") as archive:
            for member, file in content.items():
                with file.open("rb") as source, archive.open(member, "w", force_zip64=True) as copy:
                    shutil.copyfileobj(source, copy)
            archive.writestr(
                f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 0\n"
            )
            archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: false\n")
            archive.writestr(f"{info}/RECORD", "")
        return reopen(path)

    def _gather(self, files: Iterable[Path]) -> set[Platform]:
        platforms: set[Platform] = set()
        first: dict[Path, str] = {}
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
                self.libraries[name] = file
            elif found:
                self.links[name] = first[file.resolve()]
            platforms.update(found)
        return platforms

    def outputs(self, folder: Path) -> list[Path]:
        return [folder / name for name in (*self.libraries, *self.links)]

    def unwrap(self, wheel: Wheel, folder: Path) -> Path:
        """Write the libraries that `wheel` still has. None takes its name until all are written."""
        with ExitStack() as stack:
            for name in (n for n in wheel.members if not n.startswith(f"{wheel.dist_info}/")):
                file = stack.enter_context(atomic_write(folder / name))
                file.write(wheel.members[name].read())
                file.close()
                source = self.libraries.get(name)  # a renamed library has none
                Path(file.name).chmod(stat.S_IMODE(source.stat().st_mode) if source else 0o755)
        for name, library in self.links.items():
            if library in wheel.members:
                atomic_link(
                    folder / name, os.path.relpath(folder / library, (folder / name).parent)
                )
        return folder if self.path == self.folder else folder / self.path.name


def reopen(path: Path) -> Wheel:
    """A wheel that `wrap` made, or a repaired copy of one."""
    return replace(open_wheel(path), is_loose=True)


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
