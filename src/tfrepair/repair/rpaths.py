"""The `missing-rpath` finding: a relative path to TensorFlow, and no build machine's folders."""

import posixpath
import re

from tfrepair.diagnose.case import Case
from tfrepair.facts.tensorflow import PACKAGE, library_role
from tfrepair.model import Binary, Finding, Severity

_BUILD_TREE = re.compile(rf"_solib_|\.runfiles|bazel-(?:out|bin)|^/.*-packages/{PACKAGE}\b")
_SYSTEM_FOLDER = re.compile(r"/(?:usr|opt|lib|lib64|System|Library|Applications)(?:/|$)")


def plan_rpaths(case: Case) -> None:
    """Plan the rpaths of each library that links TensorFlow. Links must be planned by now."""
    loader = case.loader
    if case.rules.origin is None:
        return
    for binary in case.binaries:
        edit = case.edit_of(binary)
        folders = {
            posixpath.dirname(f"{PACKAGE}/{library.path}")
            for name in (*binary.needed, *edit.add_needed)
            if library_role(name) and not loader.sibling(binary, name)
            if (library := case.target.library_for(name))
        }
        if not folders or binary.path is None:
            continue
        dead = [rpath for rpath in binary.rpaths if _is_dead(case, binary, rpath)]
        kept = [rpath for rpath in dict.fromkeys(binary.rpaths) if rpath not in dead]
        missing = sorted(folders.difference(loader.rpath_folder(binary, rpath) for rpath in kept))
        added = [
            f"{case.rules.origin}/{'../' * binary.path.count('/')}{folder}" for folder in missing
        ]
        finding = Finding(
            "missing-rpath",
            Severity.WARNING,
            binary.member,
            _message(binary, unreachable=bool(added), stale=bool(dead)),
            repair="rewrite its rpath",
            at_source="link with"
            f" -Wl,-rpath,'{case.rules.origin}/<path to site-packages>/tensorflow'",
        )
        if (added or dead) and case.report(finding):
            case.edit(binary, rpaths=(*kept, *added))


def _message(binary: Binary, *, unreachable: bool, stale: bool) -> str:
    if not unreachable:
        return "It can load a stray library: it still searches folders of the build machine."
    instead = ", but has folders of the build machine" * stale
    fails = "start" if binary.executable else "load unless TensorFlow is imported first"
    return f"It fails to {fails}: its search path does not lead to TensorFlow{instead}."


def _is_dead(case: Case, binary: Binary, rpath: str) -> bool:
    """Return whether an rpath can lead nowhere useful on a user's machine.

    A path into another package, or into a system folder, may be alive there. So may any other, if
    the library links or opens something outside the wheel.
    """
    folder = case.loader.rpath_folder(binary, rpath)
    if folder in case.facts.folders or rpath in case.facts.live_rpaths:
        return False
    if not rpath or _BUILD_TREE.search(rpath):
        return True
    if rpath.startswith(("$", "@")) or _SYSTEM_FOLDER.match(rpath):
        return False
    scope = case.loader.scopes[binary]
    return not scope.foreign and not any("dlopen" in each.imports for each in scope.siblings)
