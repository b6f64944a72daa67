"""Which pyproject.toml a command works with."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from tfrepair.config import PROJECT_FILE, has_settings
from tfrepair.hosts.project import Project, under_cibuildwheel
from tfrepair.support.errors import TfrepairError
from tfrepair.support.folders import project_files


class Found(NamedTuple):
    settings: Path | None  # it has a [tool.tfrepair]
    project: Path | None  # it describes the wheels' build


def discover(chosen: Path | None, wheels: Sequence[Path] = ()) -> Found:
    """`chosen` is a file or a package's folder. A package may leave the settings to the root."""
    if chosen and not chosen.is_dir():
        return Found(chosen if has_settings(chosen) else None, chosen)
    here = Path.cwd()
    nearest = _first_file([folder / PROJECT_FILE for folder in (here, *here.parents)])
    if chosen:
        project = _first_file([chosen / PROJECT_FILE])
        files = [project, nearest]
    else:
        project = _project_of(wheels, nearest)
        files = [nearest, project]
    return Found(next((file for file in files if file and has_settings(file)), None), project)


def _first_file(paths: Sequence[Path]) -> Path | None:
    return next((path for path in paths if path.is_file()), None)


def _project_of(wheels: Sequence[Path], nearest: Path | None) -> Path | None:
    """cibuildwheel repairs in the repository's root, wherever the package is."""
    name = Project.read(nearest).name if nearest else None
    if not under_cibuildwheel():
        return nearest if name else None
    names = {canonicalize_name(wheel.name.partition("-")[0]) for wheel in wheels}
    if name in names or not names:
        return nearest
    matches = []
    for file in project_files(Path()):
        with suppress(TfrepairError):  # a broken file is some other project's
            if file.name == PROJECT_FILE and Project.read(file).name in names:
                matches.append(file)
    if len(matches) > 1 and any(map(has_settings, matches)):
        raise TfrepairError(
            f"{matches[0]} and {matches[1]} both describe the wheel: add --config {{package}}"
        )
    return matches[0] if len(matches) == 1 else nearest
