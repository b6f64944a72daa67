"""A load that failed for want of a library which is installed, where no search path leads."""

import posixpath
from collections.abc import Iterator

from tfrepair.diagnose.collisions.collision import Collision, Side
from tfrepair.diagnose.failures.messages import complaints_in
from tfrepair.loader.installation import Library
from tfrepair.loader.observed import ObservedLoads
from tfrepair.model import Severity
from tfrepair.model.remedy import Remedy

CODE = "missing-library"


def find_unreachable(loads: ObservedLoads) -> Iterator[Collision]:
    """Yield each such dependency of the load, though the loader stopped at the first."""
    process = loads.process
    for failure in loads.image.failures:
        root, complaints = loads.at(failure.path), complaints_in(failure.message)
        if root and root not in loads.loaded and any(c.kind == "library" for c in complaints):
            for library in process.search_list(root)[1:]:
                if library not in loads.loaded and (user := _astray(loads, library)):
                    yield _collision(user, library)


def _astray(loads: ObservedLoads, library: Library) -> Library | None:
    """Return the first to ask for it, if that one means this very file and cannot find it."""
    installation, users = loads.installation, loads.process.users(library)[1:]
    if not users or not (users[0].package.is_package and library.package.is_package):
        return None
    own, other = users[0].package, library.package
    if own.site != other.site or not (own is other or other.key in own.requires):
        return None
    for name, found in loads.process.dependencies[users[0]].items():
        paths = installation.rules.search_path(name, users, installation.library_path)
        if found is library and name == library.file_name:
            return None if library in map(installation.at, paths) else users[0]
    return None


def _collision(user: Library, library: Library) -> Collision:
    folder = posixpath.relpath(*(posixpath.dirname(x.path) for x in (library, user)))
    rpath = "$ORIGIN" + f"/{folder}" * (folder != ".")
    return Collision(
        CODE,
        Severity.WARNING,
        Side(user, Remedy.REACH, names=frozenset([rpath])),
        Side(library, None),
        f"{user} needs {library}, and has no search path that leads there.",
        (),
        f"link it with -Wl,-rpath,'{rpath}'",
        0,
    )
