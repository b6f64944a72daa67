"""What an edit of one package would break in the others."""

import numpy as np

from tfrepair.formats.elf.linkage import EXPORT, LOOKED_UP, STATE
from tfrepair.hosts.installed import Package
from tfrepair.loaders.global_scope import find_hosts
from tfrepair.loaders.installation import Installation, Library, unresolved
from tfrepair.loaders.search import rpath_folders
from tfrepair.plan.collisions.evidence import Pairs, some


def harm_done(before: Installation, after: Installation, old: Package, new: Package) -> str | None:
    """Return how some library would be worse off once `new` has replaced `old`, if any would."""
    now = {library.path: library for library in after.loaded_by}
    was_global, is_global = _global(before), _global(after)
    lends = any(library.package is old for library in was_global)
    for library in (x for x in before.loaded_by if x.package.info and x.path in now):
        uses = any(each.package is old for each in before.scope(library))
        if library.package is not old and (uses or lends):
            later = now[library.path]
            harm = _lost_import(before, after, library, later, was_global, is_global)
            if harm := harm or (uses and _lost_link(after, later, new)) or None:
                return harm
            if uses and (harm := _lost_state(before, after, library, later, old)):
                return harm
    dangling = sum(None in after.links(library).values() for library in after.of[new])
    if dangling > sum(None in before.links(library).values() for library in before.of[old]):
        return f"a library of {new} would no longer find its dependency"
    return None


def _global(installation: Installation) -> list[Library]:
    return [library for host in find_hosts(installation) for library in host.libraries]


def _lost_import(
    before: Installation,
    after: Installation,
    library: Library,
    later: Library,
    was_global: list[Library],
    is_global: list[Library],
) -> str | None:
    missing = unresolved(later, [*after.scope(later), *is_global])
    if not len(missing):
        return None
    lost = np.setdiff1d(
        missing, unresolved(library, [*before.scope(library), *was_global], missing)
    )
    return f"{library} needs {some(library.linkage.names(lost))} from it" if len(lost) else None


def _lost_link(after: Installation, user: Library, new: Package) -> str | None:
    """Without an rpath, a dependency is met only by a loaded library that still has its name."""
    folders = rpath_folders(user.path, user.linkage.rpaths)
    for name, found in after.links(user).items():
        if found and found.package is new and found.linkage.soname is None:
            if found.path.rpartition("/")[0] not in folders and not len(found.linkage.rows(EXPORT)):
                return f"{user} needs it under the name {name}"
    return None


def _lost_state(
    before: Installation, after: Installation, library: Library, later: Library, old: Package
) -> str | None:
    """A package that was built against this one may share a variable that both define."""

    def shared(installation: Installation, user: Library) -> set[str]:
        rows = user.linkage.rows(STATE | LOOKED_UP)
        providers = (x for x in installation.scope(user) if x.package.key == old.key)
        families = (Pairs.between(user, x, rows).families() for x in providers)
        return {name for found in families for pairs in found.values() for name in pairs.names}

    lost = shared(before, library) - shared(after, later)
    return f"{library} shares {some(sorted(lost))} with it" if lost else None
