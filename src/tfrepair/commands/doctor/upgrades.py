"""`doctor --search`: whether a package's newest release is free of the errors that it has now."""

import sys
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from tfrepair.commands.doctor.diagnosis import Doctor, Examined
from tfrepair.packages.installed import Installed, read_package
from tfrepair.packages.interpreter import download_for
from tfrepair.packages.unpacked import unpack
from tfrepair.packages.wheel.archive import open_wheel
from tfrepair.support.errors import InputError
from tfrepair.support.folders import new_folder
from tfrepair.support.programs import complaint


class NotSearched(Exception):
    """The index could not be asked."""


def clean_release(
    doctor: Doctor, examined: Examined, package: Installed, scratch: Path
) -> str | None:
    """Return the newest version that the other packages admit, if it would have no error here.

    One that did not come from an index is not looked up: its name may be someone else's there.
    """
    if not package.is_from_index or package.is_tensorflow:
        return None
    folder = new_folder(scratch)
    if not (file := _download(doctor, examined, package, folder)):
        return None
    try:
        unpacked = unpack(open_wheel(file), folder / "site", package.site)
        newer = read_package(unpacked, doctor.environment.platform)
    except InputError as error:
        raise NotSearched(f"{file.name}: {error}") from None
    after = doctor.examine(examined.installation.replacing(package, newer))
    return None if after.has_error(newer) else newer.version


def _download(doctor: Doctor, examined: Examined, package: Installed, folder: Path) -> Path | None:
    try:
        admitted = SpecifierSet(f">{package.version}")
    except InvalidSpecifier:
        return None
    for other in examined.installation.packages:
        for requirement in other.requirements if package.key in other.requires else ():
            if canonicalize_name(requirement.name) == package.key:
                # One that the installed release does not meet is for another platform or Python.
                if requirement.specifier.contains(package.version, prereleases=True):
                    admitted &= requirement.specifier
    interpreter = doctor.environment.interpreter
    doctor.environment.progress(f"downloading the newest {package.name}")
    python = interpreter.location if interpreter.version else Path(sys.executable)
    options = ("--no-deps", "--dest", folder)
    done = download_for(python, *options, "--", f"{package.name}{admitted}")
    is_absent = done.found_nothing and not done.failures
    if done.returncode and not is_absent:
        raise NotSearched(complaint(done))
    return next(folder.glob("*.whl"), None)
