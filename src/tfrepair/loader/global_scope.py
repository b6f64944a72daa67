"""Which libraries each package puts in the global scope, where they serve every later library."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np

from tfrepair.facts.tensorflow import GLOBAL_MODE_FILE, PACKAGE, PLUGIN_FOLDER, library_role
from tfrepair.formats.elf.openings import global_openings
from tfrepair.loader.installation import PYTHON, Installation, Library, unresolved
from tfrepair.packages.installed import Package
from tfrepair.packages.preloads import Preload, imports_after, texts_for

GLOBAL_MODE_SWITCH = f"{PACKAGE}/{GLOBAL_MODE_FILE}"
# `libfoo.so.1`, `libfoo-1a2b3c4d.so`, `foo.abi3.so` and `libfoo*` are `foo`.
_STEM = re.compile(r"(?:lib)?([\w+-]*?)(?:-[0-9a-f]{8})?(?:[.*{%].*|$)", re.DOTALL)
# Functions that only build a path. They say nothing of which library is meant.
_PATH_FUNCTIONS = {
    *("join", "dirname", "abspath", "realpath", "basename", "normpath", "exists", "isfile", "str"),
    *("Path", "resolve", "format", "glob", "rglob", "listdir", "sorted", "list", "fspath", "get"),
    *("split", "next", "iter", "joinpath", "with_name", "find_library"),
}

_LISTINGS = {"listdir", "scandir", "iterdir", "walk", "glob", "iglob", "rglob"}


@dataclass(frozen=True)
class Host:
    """What importing one package makes global."""

    package: Package
    libraries: list[Library]  # with their dependencies, in the order of the search
    cause: str  # the place that asks for it
    certain: bool = True


def is_tensorflow(package: Package) -> bool:
    return any(m.startswith(f"{PACKAGE}/") and library_role(m) for m in package.libraries)


def uses_tensorflow(installation: Installation, library: Library) -> bool:
    """Return whether it links TensorFlow, calls it without linking it, or is its plugin."""
    linkage = library.linkage
    if library.member.startswith(f"{PLUGIN_FOLDER}/") or any(map(library_role, linkage.needed)):
        return True
    if not len(linkage.from_tensorflow):
        return False
    missing = unresolved(library, installation.of[library.package] + installation.scope(library))
    return bool(np.isin(linkage.hashes[missing], linkage.from_tensorflow).any())


def find_hosts(installation: Installation) -> list[Host]:
    hosts = []
    if python := installation.python:
        hosts.append(Host(PYTHON, installation.scope(python), "a program's symbols are global"))
    for package in installation.packages:
        openings = list(_openings(installation, package))
        done: set[Library] = set()
        is_helper = not package.libraries and any(p.helper or p.calls for p in package.preloads)
        owner = _only_user(installation, package) if is_helper else package
        for certain in (True, False):
            chosen = [(c, roots) for c, roots, sure in openings if roots and sure == certain]
            libraries = installation.loaded_with(root for _, roots in chosen for root in roots)
            if not done.issuperset(libraries):
                cause = f"{chosen[0][0]} uses RTLD_GLOBAL" + " in some setups" * (not certain)
                hosts.append(Host(owner, [x for x in libraries if x not in done], cause, certain))
                done.update(libraries)
    return hosts


def _only_user(installation: Installation, helper: Package) -> Package:
    """Return the package that calls a helper, and so is the one imported, if that is known."""
    users = [package for package in installation.packages if helper.key in package.requires]
    return users[0] if len(users) == 1 else helper


def _openings(
    installation: Installation, package: Package
) -> Iterator[tuple[str, list[Library], bool]]:
    """Yield each place that opens libraries globally, those libraries, and whether that is sure."""
    own = installation.of[package]
    if is_tensorflow(package):
        if package.has(GLOBAL_MODE_SWITCH):
            roles = (library for library in own if library_role(library.file_name))
            yield GLOBAL_MODE_SWITCH, sorted(roles, key=lambda library: not library.is_module), True
        return
    for preload in package.preloads:
        place = f"{preload.file}:{preload.line}"
        if preload.sets_flags and preload.helper:
            yield place, _imported_by_callers(installation, package, preload), preload.certain
        elif preload.sets_flags:
            yield place, _imported(installation, package, preload), preload.certain
        else:
            roots, named = _opened(installation, package, preload)
            yield place, roots, preload.certain and named
    for library in (library for library in own if library.linkage.opens_libraries):
        texts = global_openings(library.linkage, lambda: library.contents)  # noqa: B023
        yield library.member, _matching(installation, package, texts), True


def _stem(text: str) -> str:
    match = _STEM.fullmatch(text.rpartition("/")[2])
    return match[1] if match else ""


def _matching(installation: Installation, package: Package, texts: Iterable[str]) -> list[Library]:
    """Return the libraries that these strings name: the package's own, or else anyone's."""
    found: list[Library] = []
    own = installation.of[package]
    required = [p for p in installation.packages if p.key in package.requires]
    for text in sorted(texts):
        name, stem = text.rpartition("/")[2], _stem(text)
        matches = _called(own, name, stem)
        if not matches and stem and (".so" in name or not own):
            matches = _called([x for p in required for x in installation.of[p]], name, stem)
        if not matches and stem and ".so" in name:
            system = installation.in_system(text if text.startswith("/") else name)
            matches = [system] if system else installation.named(name)[:1]
        found += matches
    return list(dict.fromkeys(found))


def _called(libraries: list[Library], name: str, stem: str) -> list[Library]:
    exact = [x for x in libraries if ".so" in name and fnmatchcase(x.file_name, name)]
    return exact or [x for x in libraries if stem and _stem(x.file_name) == stem]


def _opened(
    installation: Installation, package: Package, preload: Preload
) -> tuple[list[Library], bool]:
    """Return what a dlopen opens, and whether that is known and not a guess among several."""
    roots = _matching(installation, package, preload.texts)
    names = preload.calls - _PATH_FUNCTIONS
    if preload.helper and not roots:
        names |= {preload.helper}
    if names and not roots:
        roots = _matching(installation, package, _texts(package, names))
    if preload.helper:
        for user in (p for p in installation.packages if _may_call(p, package)):
            roots += _matching(installation, user, _texts(user, frozenset([preload.helper])))
    if roots or any(_stem(text) and ".so" in text for text in preload.texts):
        return roots, True
    own = installation.of[package]
    if not own and not preload.calls.isdisjoint(_LISTINGS):
        return _lent_to(installation, package), True
    plain = [x for x in own if not x.is_module and not installation.dependents.get(x)]
    return plain or own, len(plain or own) == 1


def _lent_to(installation: Installation, helper: Package) -> list[Library]:
    """Return what a helper that opens whole folders is there for.

    Those are the libraries that no module loads, of its users and of what they require.
    """
    users = [package for package in installation.packages if helper.key in package.requires]
    served = set(users).union(*map(installation.required_by, users))
    found = []
    for own in (installation.of[p] for p in installation.packages if p in served):
        linked = set(installation.loaded_with(library for library in own if library.is_module))
        found += [library for library in own if library not in linked]
    return found


def _may_call(user: Package, helper: Package) -> bool:
    """A small package without libraries exists to open those of others, declared or not."""
    is_small_helper = not helper.libraries and len(user.linkages) in range(1, 10)
    return user is not helper and (helper.key in user.requires or is_small_helper)


def _texts(package: Package, names: frozenset[str]) -> frozenset[str]:
    words = [name.encode() for name in names]
    sources = (text for _, text in package.sources() if any(word in text for word in words))
    return frozenset().union(*(texts_for(text, names) for text in sources))


def _imported(installation: Installation, package: Package, preload: Preload) -> list[Library]:
    """Return the extension modules that are imported while Python's flags have RTLD_GLOBAL."""
    words = {word for module in preload.modules for word in module.split(".")}
    tops = {module.partition(".")[0] for module in preload.modules}
    own = [library for library in installation.of[package] if library.is_module]
    named = [library for library in own if _module_name(library) in words]
    if preload.lasting or (not named and not tops.isdisjoint({"", *package.tops})):
        named = own
    for other in (p for p in installation.packages if p is not package):
        modules = [library for library in installation.of[other] if library.is_module]
        if not tops.isdisjoint(other.tops):
            named += [library for library in modules if _module_name(library) in words] or modules
        elif preload.lasting and (package.key in other.requires or not package.libraries):
            named += modules
    return named


def _imported_by_callers(
    installation: Installation, helper: Package, preload: Preload
) -> list[Library]:
    name, found = preload.helper or "", []
    for user in installation.packages:
        if user is helper or (user.linkages and _may_call(user, helper)):
            sources = (text for _, text in user.sources() if name.encode() in text)
            modules = frozenset().union(*(imports_after(text, name) for text in sources))
            found += _imported(installation, user, replace(preload, modules=modules))
    return found


def _module_name(library: Library) -> str:
    return library.file_name.partition(".")[0]
