"""Two small edits to a package's ELF libraries: auditwheel's `.data` rpaths, and stripping."""

import platform
import posixpath
import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tfrepair import formats
from tfrepair.commands.common.loading import native_members
from tfrepair.commands.common.results import Bundling
from tfrepair.commands.common.tasks import Reading, pack_file
from tfrepair.formats.elf.file import ElfFile
from tfrepair.model import Binary, Edit
from tfrepair.packages.loose import Loose
from tfrepair.packages.package import Package
from tfrepair.packages.wheel.archive import Wheel, open_wheel
from tfrepair.packages.wheel.writer import write_wheel
from tfrepair.repair.audit import unplanned_change
from tfrepair.support.atomic import atomic_write
from tfrepair.support.errors import InputError, ToolError, UnsafeRepair
from tfrepair.support.folders import new_folder
from tfrepair.support.programs import complaint, run_program

_ORIGIN = "$ORIGIN/"


def correct_data_rpaths(wheel: Wheel, added: Sequence[str], choices: Bundling) -> Wheel:
    """auditwheel computes an rpath from a library's place in the zip, not its installed place."""
    folders = {posixpath.dirname(member) for member in added}

    def corrected(binary: Binary, rpath: str) -> str:
        start = posixpath.dirname(binary.member)
        reached = posixpath.normpath(posixpath.join(start, rpath.removeprefix(_ORIGIN)))
        if binary.path and rpath.startswith(_ORIGIN) and reached in folders:
            return _ORIGIN + "../" * binary.path.count("/") + reached
        return rpath

    def correct(file: Path, binary: Binary) -> Edit | None:
        edit = Edit(rpaths=tuple(corrected(binary, rpath) for rpath in binary.rpaths))
        if edit.rpaths == binary.rpaths:
            return None
        formats.handler("elf").apply(file, binary.platform.arch, edit)
        return edit

    moved = [name for name in wheel.members if wheel.installed_path(name) not in (name, None)]
    scratch = new_folder(wheel.path.parent)
    files = _changed(wheel, moved, correct, "correcting the rpath of", scratch)
    return _with_files(wheel, files, choices, scratch)


def strip(
    package: Wheel | Loose, choices: Bundling, scratch: Path
) -> tuple[Wheel | Loose, list[str]]:
    """The stripped package, and the libraries that changed."""

    def run_strip(file: Path, binary: Binary) -> Edit | None:
        if binary.stripped:
            return None
        # binutils is built for one architecture, and a cross build has that in its name.
        arch = binary.platform.arch
        names = [f"{arch}-linux-gnu-strip"] * (arch != platform.machine()) + ["strip"]
        if not (program := next(filter(None, map(shutil.which, names)), None)):
            raise ToolError("--strip needs binutils' strip on PATH")
        done = run_program(program, "-s", file)
        # Given a layout that it does not understand, strip warns, exits with 0, and breaks it.
        if done.returncode or done.stderr:
            raise UnsafeRepair(complaint(done))
        with formats.mapped(file) as data:
            if any((s.vaddr - s.offset) % max(s.align, 1) for s in ElfFile(data).loads):
                raise UnsafeRepair("strip misaligned a segment; use a newer binutils")
        return Edit()

    folder = new_folder(scratch)
    files = _changed(package, package.members, run_strip, "stripping", folder)
    if isinstance(package, Loose):
        return package.with_files(files), list(files)
    return _with_files(package, files, choices, folder), list(files)


def _changed(
    package: Package,
    members: Iterable[str],
    change: Callable[[Path, Binary], Edit | None],
    doing: str,
    scratch: Path,
) -> dict[str, Path]:
    """Return the members' new files. `change` edits a file in place, and says what it did."""
    native, changed = native_members(package), {}
    for number, name in enumerate(members):
        if name not in native or native[name][0].format != "elf":
            continue
        reading, file = (
            Reading(name, package.installed_path(name), native[name], (), ()),
            scratch / str(number),
        )
        package.members[name].extract(file)
        for listing in reading.read(file.read_bytes()):
            before = listing.binary()
            try:
                if (edit := change(file, before)) is None:
                    continue
                after = reading.read(file.read_bytes())[0].binary()
                if surprise := unplanned_change(before, after, edit):
                    raise UnsafeRepair(surprise)
            except (UnsafeRepair, InputError) as error:
                raise ToolError(f"{doing} {name} failed: {error.args[0]}") from None
            changed[name] = file
    return changed


def _with_files(wheel: Wheel, files: dict[str, Path], choices: Bundling, scratch: Path) -> Wheel:
    if not files:
        return wheel
    changed = {name: pack_file(file, choices.compression) for name, file in files.items()}
    with atomic_write(scratch / wheel.path.name) as output:
        write_wheel(wheel, output, changed, (), scratch)
    return open_wheel(scratch / wheel.path.name)
