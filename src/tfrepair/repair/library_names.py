"""New names for libraries that must no longer be taken for their namesakes.

A loader satisfies a dependency with any loaded library of that name, from whichever package. So a
library whose exports change would break the users of another copy, and that copy would break its.
"""

import hashlib
import posixpath
from collections.abc import Iterable
from fnmatch import fnmatchcase

from tfrepair.diagnose.case import Case
from tfrepair.facts.libraries import BUNDLED_HASH
from tfrepair.facts.tensorflow import PLUGIN_FOLDER
from tfrepair.model import Binary, refusal
from tfrepair.model.mentions import ANY_FOLDER
from tfrepair.repair.lookups import named_by_sibling, native_lister, opened_from_python, searcher


def plan_names(case: Case) -> None:
    """Give a new name to each library whose exports change. All other edits must be planned."""
    rename_libraries(case, [b for b in case.binaries if _changes_exports(case, b)])


def _changes_exports(case: Case, binary: Binary) -> bool:
    """Return whether it loses an export, or gains one that a sibling will need."""
    edit = case.edit_of(binary)
    renamed = binary.exports.intersection(edit.rename) - (edit.alias - case.loader.exported)
    return bool(edit.hide or renamed or (edit.share and edit.share.exported))


def rename_libraries(case: Case, libraries: Iterable[Binary]) -> None:
    """Plan names that no other wheel has for these libraries, and make their dependents follow.

    One that no dependency could name is left as it is.
    """
    loader = case.loader
    by_name: dict[str, list[Binary]] = {}
    for binary in case.binaries:
        if name := loader.public_name(binary):
            by_name.setdefault(name, []).append(binary)
    pending, done = list(libraries), set()
    for library in pending:
        if (name := loader.public_name(library)) and name not in done:
            done.add(name)
            _rename(case, name, by_name[name])
            # Otherwise a namesake of the library in between would bring its own copy of this one.
            # A project's own library has no namesake, and other packages may link it.
            pending += [
                user
                for user in case.binaries
                if is_bundled(user) or (loader.dependents[user] and not is_bundled(library))
                if any(_uses(case, user, copy) for copy in by_name[name])
            ]


def _uses(case: Case, user: Binary, library: Binary) -> bool:
    """Return whether it links the library, or leaves imports for whoever loads both to supply."""
    if user in case.loader.dependents[library]:
        return True
    names = (user.imports & library.exports) | (user.optional_imports & library.exports)
    linked = case.loader.scopes[user].siblings
    return bool(names.difference(user.qualifiers, *(sibling.exports for sibling in linked)))


def is_bundled(binary: Binary) -> bool:
    """Return whether auditwheel copied it into the wheel, so that no other package relies on it."""
    return bool(BUNDLED_HASH.search(binary.file_name))


def _rename(case: Case, name: str, copies: list[Binary]) -> None:
    """`copies` are all the wheel's files that answer to `name`, and they go on sharing one."""
    loader = case.loader
    identity = f"{case.facts.name} {BUNDLED_HASH.sub('', name)} {copies[0].file_name}"
    new = loader.private_name(name, hashlib.sha256(identity.encode()).hexdigest()[:8])
    if new == name:  # by the repair for an earlier target
        return
    if who := searcher(case, loader.key(name), copies):
        reason = f"the repair changes its exports, so it needs a new name, but {who} opens {name}"
        case.report(refusal(copies[0].member, reason, "open it by its path, and not by its name"))
    needed = set()
    for user in dict.fromkeys(user for copy in copies for user in loader.dependents[copy]):
        replaced = dict(case.edit_of(user).replace_needed)
        for dependency in user.needed:
            if (library := loader.sibling(user, dependency)) and library in copies:
                needed.add(loader.key(dependency))
                if (path := loader.dependency_by(user, dependency, library, new)) != dependency:
                    replaced[dependency] = path
        case.edit(user, replace_needed=replaced)
    folders = set()
    for library in sorted(copies, key=lambda copy: copy.file_name not in needed):
        case.edit(library, name=new)
        folder = posixpath.dirname(library.member)
        if needed and loader.name_is_file and folder not in folders:
            folders.add(folder)
            case.edit(library, file_name=new, forward=_opened_by_path(case, library))
            if case.edit_of(library).forward:
                _check_forwarder(case, library, new)


def _check_forwarder(case: Case, library: Binary, new: str) -> None:
    """Refuse if its file is copied, or if a search for it would now find two."""
    if any(fnmatchcase(library.file_name, name) for name in case.facts.mentions.copied):
        reason = f"it must move to {new}, and Python copies or links to its old path"
        case.report(refusal(library.member, reason, "copy a library that no sibling links"))
    folder = posixpath.basename(posixpath.dirname(library.member))
    is_listed = not case.facts.mentions.listed.isdisjoint((folder, ANY_FOLDER))
    if user := "Python" if is_listed else (host := native_lister(case, library)) and host.file_name:
        reason = f"it needs a second file, {new}, and {user} uses each library of a folder"
        case.report(refusal(library.member, reason, "open it by its exact path"))
        return
    for pattern in sorted(case.facts.mentions.patterns):
        if fnmatchcase(library.file_name, pattern) and fnmatchcase(new, pattern):
            reason = (
                f"it needs a second file, {new}, which Python's search for {pattern} would find"
            )
            case.report(refusal(library.member, reason, "open it by its exact path"))
            return


def _opened_by_path(case: Case, library: Binary) -> bool:
    """Return whether anything may open it by its file name, in this package or another."""
    if is_bundled(library) or posixpath.dirname(library.path or "") == PLUGIN_FOLDER:
        return opened_from_python(case, library) or named_by_sibling(case, library)
    return True
