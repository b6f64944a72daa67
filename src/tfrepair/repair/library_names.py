"""Making sure that a package gets its own edited libraries, which keep their paths and sonames.

A loader satisfies a dependency with any loaded library of that name, from whichever package, and a
namesake lacks the private names. So the dependents are *pinned*: they ask for a stub whose name no
other package has, and that leads to the library by its path. A library that must stop answering to
its soname takes that name itself, and leaves a stub at its old path.
"""

import hashlib
import posixpath
from collections import defaultdict
from collections.abc import Iterable

from tfrepair.diagnose.case import Draft
from tfrepair.facts.libraries import STUB_FOLDER, STUB_PREFIX, is_bundled
from tfrepair.loader.dyld import RPATH
from tfrepair.model import NO_NAMES, Binary, Edit, Names, Stub, refusal
from tfrepair.packages.openings import stem


def plan_names(case: Draft, pinned: Iterable[Binary] = (), unnamed: Iterable[Binary] = ()) -> None:
    """Pin each library that the edits set apart from its namesakes. They must all be planned.

    Besides those, the `pinned` are, and the `unnamed` also stop answering to their sonames.
    """
    if not case.rules.searches:
        return
    edited = [binary for binary in case.binaries if _is_set_apart(case.edit_of(binary))]
    harmful = [binary for binary in edited if _harms_namesakes_users(case, binary)]
    # A package that took a pinned library in between for its own would get this package's copy
    # through it, and could have loaded its own copy for its other libraries.
    apart = _with_users(case, [*pinned, *edited])
    between = [
        user
        for user in apart
        if is_bundled(user.member) and case.loader.dependents[user] and not _is_quoted(case, user)
        if any(_uses(case, user, library) for library in apart if library is not user)
    ]
    nameless = _with_users(case, [*unnamed, *harmful, *between], only_bundled=True)
    namesakes: dict[str, list[Binary]] = defaultdict(list)
    for binary in (binary for binary in case.binaries if not binary.executable):
        namesakes[binary.name or binary.member].append(binary)
    for library in _with_users(case, [*apart, *nameless]):
        if copies := namesakes.pop(library.name or library.member, None):
            pin = _pin_by_path if case.rules.two_level else _pin_by_stub
            pin(case, copies, keeps_name=not any(copy in nameless for copy in copies))


def is_pinned(case: Draft, user: Binary, library: Binary) -> bool:
    """Return whether it already asks for this very file."""
    own = (name for name in user.needed if name.startswith(STUB_PREFIX))
    return any(case.loader.sibling(user, name) is library for name in own)


def _is_set_apart(edit: Edit) -> bool:
    return bool(edit.hide or edit.protect or edit.rename or (edit.share and edit.share.exported))


def _harms_namesakes_users(case: Draft, library: Binary) -> bool:
    """Return whether a package that bundles the same library would be worse off with this one.

    It would if it lacked an export. It would also if its own references, which a rival still
    captures, reached one variable, while this library's code now uses another.
    """
    edit, loader = case.edit_of(library), case.loader
    if not (loader.dependents[library] or is_bundled(library.member)):
        return False
    lost = edit.withdrawn(library.exports) | (edit.share.exported if edit.share else NO_NAMES)
    is_used_for_it = any(not lost.isdisjoint(user.imports) for user in loader.dependents[library])
    parted = library.state & library.replaceable & edit.alias
    if parted:
        captured = loader.catalog.provided(library.exports) if loader.catalog else library.exports
        parted = (
            parted & captured if _has_more(library, captured) or not loader.catalog else NO_NAMES
        )
    is_harmful = is_used_for_it or (is_bundled(library.member) and bool(lost or parted))
    return is_harmful and not _is_quoted(case, library)


def _is_quoted(case: Draft, library: Binary) -> bool:
    """Return whether the package's Python may open it by its soname."""
    return stem(library.name or library.member) in case.facts.openings.quoted


def _has_more(library: Binary, captured: Names) -> bool:
    """Return whether its users can call code that the rival lacks."""
    return bool((library.exports - library.weak).difference(captured, library.sizes))


def _with_users(
    case: Draft, libraries: list[Binary], *, only_bundled: bool = False
) -> list[Binary]:
    """Add those that use them, since a namesake of one in between would bring its own copy."""
    found = dict.fromkeys(libraries)
    order = list(found)
    for library in order:
        for user in case.binaries:
            if user not in found and (is_bundled(user.member) or not only_bundled):
                if _uses(case, user, library):
                    found[user] = None
                    order.append(user)
    return order


def _uses(case: Draft, user: Binary, library: Binary) -> bool:
    """Return whether it links the library, or leaves imports for whoever loads both to supply."""
    loader = case.loader
    if user in loader.dependents[library] or library in case.lenders.get(user, ()):
        return True
    names = (user.imports & library.exports) | (user.optional_imports & library.exports)
    if not names or library in loader.scopes[user].siblings:
        return False
    found = loader.providers(loader.alone(user), user, names.difference(user.qualifiers))
    return None in found


def _digits(case: Draft, library: Binary) -> str:
    return hashlib.sha256(f"{case.facts.name} {library.member}".encode()).hexdigest()[:8]


def _links(case: Draft, copies: list[Binary]) -> list[tuple[Binary, str, Binary]]:
    """Return each library that links one of these, with its name for it, and which one that is."""
    links = case.loader.links
    return [(user, name, copy) for copy in copies for user, name in links[copy] if user is not copy]


def _repoint(case: Draft, user: Binary, old: str, new: str) -> None:
    if old != new:
        case.edit(user, replace_needed={**case.edit_of(user).replace_needed, old: new})


def _pin_by_path(case: Draft, copies: list[Binary], *, keeps_name: bool) -> None:
    """dyld needs no stub: a dependency can be a path from the library that has it."""
    for user, name, library in _links(case, copies):
        if user.path and library.path and name.startswith(RPATH):
            path = posixpath.relpath(f"/{library.path}", posixpath.dirname(f"/{user.path}"))
            _repoint(case, user, name, f"{case.rules.origin}/{path}")
    for library in () if keeps_name else copies:
        if (name := library.name or "").startswith(RPATH):
            # A path that leads nowhere, as delocate gives the libraries that it bundles.
            case.edit(library, name=f"/{_digits(case, library)}/{case.rules.key(name)}")


def _pin_by_stub(case: Draft, copies: list[Binary], *, keeps_name: bool) -> None:
    """`copies` are all the package's files that answer to one name."""
    every = _links(case, copies)
    pinned = {user for user, _, used in every if keeps_name and is_pinned(case, user, used)}
    # A program has a process of its own, in which no namesake is loaded.
    links = [
        (user, old)
        for user, old, _ in every
        if not (user in pinned or user.executable or old.startswith(STUB_PREFIX))
    ]
    borrowers = [user for user, lenders in case.lenders.items() if lenders.keys() & copies]
    library = every[0][2] if every else copies[0]
    if library.file_name.startswith(STUB_PREFIX):
        return
    if not (links or borrowers):
        for copy in () if keeps_name else copies:
            case.edit(copy, name="" if copy.name else None)
        return
    if other := next((copy for copy in copies if not _is_same(copy, library)), None):
        reason = f"{other.member} has its soname too, so which one is used depends on the order"
        case.report(refusal(library.member, reason, "give each a soname of its own"))
        return
    users = [user for user, _ in links] + borrowers
    soname = (library.name or next((old for _, old in links), library.file_name)) * keeps_name
    is_linked = keeps_name and case.rules.has_filters
    member = _add_link(case, library, users) if is_linked else _move(case, library, keeps_name)
    name = posixpath.basename(member)
    # A wheel holds no symbolic links, so it has a copy for each name. They must stay one library.
    for copy in (each for each in copies if each is not library or not is_linked):
        runpath = _from_origin(case, posixpath.dirname(_relative(member, copy.member, library)))
        case.result.stubs[copy.member] = Stub(library.member, soname, needed=name, runpath=runpath)
        if copy is not library:
            case.result.edits[copy.member] = Edit(forward=True)
    for user, old in links:
        _repoint(case, user, old, name)
        # It goes on asking for the old name too, so that this is loaded, and other tools see it.
        _add_needed(case, user, [old] * keeps_name)
    for user in borrowers:
        _add_needed(case, user, [name])
    for user in users:
        _add_rpath(case, user, posixpath.dirname(member), library)


def _add_link(case: Draft, library: Binary, users: list[Binary]) -> str:
    """Return a new stub in a folder of its own, where no search for libraries comes upon it.

    Its path to the library is optional. If a tool such as PyInstaller moves the files, the old
    name still finds the library.
    """
    folder = posixpath.dirname(library.member)
    if library.path and all(user.path for user in users):
        paths = sorted(root.path for root in case.loader.loaded_by[library] if root.path)
        tops = (path.partition("/")[0] for path in paths if "/" in path)
        top = next(filter(str.isidentifier, tops), "")
        folder = posixpath.join(library.member.removesuffix(library.path), top, STUB_FOLDER)
    member = posixpath.join(folder, f"{STUB_PREFIX}{_digits(case, library)}.link")
    path = _from_origin(case, _relative(library.member, member, library))
    case.result.stubs[member] = Stub(library.member, auxiliary=path)
    return member


def _move(case: Draft, library: Binary, keeps_name: bool) -> str:
    """Return the library's new place, under a name that no pattern for the old one finds."""
    name = f"{STUB_PREFIX}{_digits(case, library)}.library"
    member = posixpath.join(posixpath.dirname(library.member), name)
    case.edit(library, moved_to=member, forward=True, name=None if keeps_name else name)
    return member


def _from_origin(case: Draft, path: str) -> str:
    return posixpath.join(case.rules.origin or "", path).rstrip("/")


def _is_same(one: Binary, other: Binary) -> bool:
    """auditwheel gives each copy of a library its own rpath, so the build ID counts first."""
    return one.digest == other.digest and one.exports == other.exports


def _relative(target: str, start: str, library: Binary) -> str:
    """Return the way from one member to another, once both are installed."""
    schemes = (f"{start.partition('/')[0]}/{scheme}/" for scheme in ("platlib", "purelib"))
    for prefix in (library.member.removesuffix(library.path or library.member), *schemes):
        if prefix.partition("/")[0].endswith(".data"):
            target, start = target.removeprefix(prefix), start.removeprefix(prefix)
    return posixpath.relpath(f"/{target}", posixpath.dirname(f"/{start}"))


def _add_needed(case: Draft, user: Binary, names: list[str]) -> None:
    case.edit(user, add_needed=(*case.edit_of(user).add_needed, *names))


def _add_rpath(case: Draft, user: Binary, folder: str, library: Binary) -> None:
    if bool(user.path) != bool(library.path):  # the way between two schemes is not known
        return
    way = posixpath.dirname(_relative(f"{folder}/.stub", user.member, library))
    rpath, planned = _from_origin(case, way), case.edit_of(user)
    rpaths = user.rpaths if planned.rpaths is None else planned.rpaths
    if rpath not in rpaths:
        case.edit(user, rpaths=(*rpaths, rpath))
