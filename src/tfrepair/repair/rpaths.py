"""The `missing-rpath` finding: a relative path to the host, and no build machine's folders."""

import posixpath
from collections.abc import Iterator

from tfrepair.diagnose.case import Case
from tfrepair.hosts.index import Library
from tfrepair.model import Binary, Finding, Severity
from tfrepair.support.patterns import regex

_BUILD_TREE = regex(r"_solib_|\.runfiles|bazel-(?:out|bin)")
_INSTALLED = regex(r"/.*-packages/(\w+)")
_SYSTEM_FOLDER = regex(r"/(?:usr|opt|lib|lib64|System|Library|Applications)(?:/|$)")


def plan_rpaths(case: Case) -> None:
    """Plan the rpaths of each library that links the host. Links must be planned by now."""
    loader = case.loader
    if case.rules.origin is None:
        return
    for binary in case.binaries:
        folders = _folders(case, binary)
        if not folders or binary.path is None:
            continue
        dead = [rpath for rpath in binary.rpaths if _is_dead(case, binary, rpath)]
        kept = [rpath for rpath in dict.fromkeys(binary.rpaths) if rpath not in dead]
        missing = sorted(folders.difference(loader.rpath_folder(binary, rpath) for rpath in kept))
        added = [_way_to(case, binary, folder) for folder in missing]
        if added:
            added = [x for x in dict.fromkeys((*_inherited(case, binary), *added)) if x not in kept]
        finding = Finding(
            "missing-rpath",
            Severity.WARNING,
            binary.member,
            _message(binary, case.host, unreachable=bool(added), stale=bool(dead)),
            repair="rewrite its rpath",
            at_source="link with"
            f" -Wl,-rpath,'{case.rules.origin}/<path to site-packages>/{_main(case, folders)}'",
        )
        if (added or dead) and case.report(finding):
            case.edit(binary, rpaths=(*kept, *added))


def _way_to(case: Case, binary: Binary, folder: str) -> str:
    return f"{case.rules.origin}/{'../' * (binary.path or '').count('/')}{folder}"


def _inherited(case: Case, binary: Binary) -> Iterator[str]:
    """Yield the rpaths that it gets from what loads it, which its own would shadow or cut off."""
    loader = case.loader
    for user in () if loader.objects[binary].linkage.has_runpath else loader.loaded_by[binary]:
        if user is not binary and not loader.objects[user].linkage.has_runpath:
            for rpath in (each for each in user.rpaths if not _is_dead(case, user, each)):
                folder = loader.rpath_folder(user, rpath)
                yield _way_to(case, binary, folder) if folder else rpath


def _is_choice(case: Case, binary: Binary, library: Library) -> bool:
    """Report a library of which the host has several. Only its import knows which to load."""
    folders = case.target.variants.get(library.file_name, ())
    if folders and not any(case.loader.rpath_folder(binary, x) in folders for x in binary.rpaths):
        was_bundled = any(edit.remove for edit in case.result.edits.values())
        case.report(
            Finding(
                "missing-rpath",
                Severity.ERROR if was_bundled else Severity.WARNING,
                binary.member,
                f"It needs {case.host} to be imported first: that has {len(folders)} libraries"
                f" named {library.file_name}, and an rpath would choose one for the whole process.",
                at_source=f"import {case.host} before this library is loaded, and do not bundle it",
                evidence=folders,
            )
        )
    return bool(folders)


def _folders(case: Case, binary: Binary) -> set[str]:
    """Return where its dependencies on the host lie, and those that the host gets from others."""
    edit, target = case.edit_of(binary), case.target
    names = (name for name in binary.needed if name not in edit.remove_needed)
    outside = [n for n in (*names, *edit.add_needed) if not case.loader.sibling(binary, n)]
    libraries = [*filter(None, map(target.library_for, outside))]
    libraries = [library for library in libraries if not _is_choice(case, binary, library)]
    folders = {posixpath.dirname(target.place(library)) or "." for library in libraries}
    wanted = (case.rules.key(name) for name in outside if not case.rules.is_system(name))
    is_passed_on = not target.passed_on.isdisjoint(wanted)
    return folders.union(target.outer_folders if is_passed_on else ())


def _main(case: Case, folders: set[str]) -> str:
    return min(folders, key=lambda folder: (folder in case.target.outer_folders, folder))


def _message(binary: Binary, host: str, *, unreachable: bool, stale: bool) -> str:
    if not unreachable:
        return "It can load a stray library: it still searches folders of the build machine."
    instead = ", but has folders of the build machine" * stale
    fails = "start" if binary.executable else f"load unless {host} is imported first"
    return f"It fails to {fails}: its search path does not lead to {host}{instead}."


def _is_dead(case: Case, binary: Binary, rpath: str) -> bool:
    """Return whether an rpath can lead nowhere useful on a user's machine.

    A path into another package, or into a system folder, may be alive there. So may any other, if
    the library links or opens something outside the wheel.
    """
    folder = case.loader.rpath_folder(binary, rpath)
    if folder in case.facts.folders or rpath in case.facts.live_rpaths:
        return False
    tops = {case.target.place(x).partition("/")[0] for x in case.target.index.libraries}
    installed = _INSTALLED.match(rpath)
    if not rpath or _BUILD_TREE.search(rpath) or (installed and installed[1] in tops):
        return True
    if rpath.startswith(("$", "@")) or _SYSTEM_FOLDER.match(rpath):
        return False
    scope = case.loader.scopes[binary]
    return not scope.foreign and not any("dlopen" in each.imports for each in scope.siblings)
