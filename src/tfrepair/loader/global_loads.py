"""Which libraries each package opens with RTLD_GLOBAL, and whether importing it plainly does."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property, partial

from tfrepair.facts.tensorflow import GLOBAL_MODE_FILE, PACKAGE, library_role
from tfrepair.formats.elf.openings import global_openings
from tfrepair.loader.installation import Installation, Library
from tfrepair.loader.process import Load
from tfrepair.packages.import_time import runs_on_import
from tfrepair.packages.installed import Installed
from tfrepair.packages.preloads import Preload, imports_after, texts_for
from tfrepair.support.patterns import regex

GLOBAL_MODE_SWITCH = f"{PACKAGE}/{GLOBAL_MODE_FILE}"
# `libfoo.so.1`, `libfoo-1a2b3c4d.so`, `foo.abi3.so` and `libfoo*` are `foo`.
_STEM = regex(r"(?:lib)?([\w+-]*?)(?:-[0-9a-f]{8})?(?:[.*{%].*|$)", re.DOTALL)
# Functions that only build a path. They say nothing of which library is meant.
_PATH_FUNCTIONS = {
    *("join", "dirname", "abspath", "realpath", "basename", "normpath", "exists", "isfile", "str"),
    *("Path", "resolve", "format", "glob", "rglob", "listdir", "sorted", "list", "fspath", "get"),
    *("split", "next", "iter", "joinpath", "with_name", "find_library"),
}
_LISTINGS = {"listdir", "scandir", "iterdir", "walk", "glob", "iglob", "rglob"}


@dataclass(frozen=True, eq=False)
class GlobalLoad:
    """What one place in a package opens globally."""

    package: Installed
    roots: list[Library]
    place: str
    # None if it is only a guess that the place runs, or that it opens these.
    runs_on_import: Callable[[], bool] | None

    @property
    def loads(self) -> list[Load[Library]]:
        return [Load(root, True) for root in self.roots]

    @cached_property
    def is_plain(self) -> bool:
        """Whether importing the package is seen to make it. That takes parsing to tell."""
        return self.runs_on_import is not None and self.runs_on_import()

    @property
    def cause(self) -> str:
        return f"{self.place} uses RTLD_GLOBAL" + ", if it runs" * (not self.is_plain)


def global_loads(installation: Installation) -> Iterator[GlobalLoad]:
    for package in installation.packages:
        own = installation.of[package]
        if package.is_tensorflow:
            if package.has(GLOBAL_MODE_SWITCH):
                roles = (library for library in own if library_role(library.file_name))
                roots = sorted(roles, key=lambda library: not library.is_module)
                yield GlobalLoad(package, roots, GLOBAL_MODE_SWITCH, lambda: True)
            continue
        for preload in package.preloads:
            for caller in (package, *_users(installation, package, preload)):
                roots, is_named = _roots(installation, package, preload, caller)
                runs = partial(runs_on_import, caller, package, preload)
                if roots:
                    place = f"{preload.file}:{preload.line}"
                    yield GlobalLoad(
                        caller, roots, place, runs if is_named and preload.certain else None
                    )
        # Whether machine code runs cannot be read.
        for library in (library for library in own if library.file.opens_libraries):
            texts = global_openings(library.file, lambda: library.contents)  # noqa: B023
            if roots := _matching(installation, package, texts):
                yield GlobalLoad(package, roots, library.member, None)


def _users(installation: Installation, helper: Installed, preload: Preload) -> list[Installed]:
    """Return the packages that may hand a helper their libraries. It may be undeclared."""
    return [
        user
        for user in (installation.packages if preload.helper else ())
        if user is not helper
        if helper.key in user.requires
        or (user.libraries and not helper.libraries and user.imports(helper))
    ]


def _roots(
    installation: Installation, package: Installed, preload: Preload, caller: Installed
) -> tuple[list[Library], bool]:
    """Return what a place opens for this caller, and whether that is known and not a guess."""
    if preload.sets_flags and preload.helper:
        name = preload.helper
        sources = (text for _, text in caller.sources() if name.encode() in text)
        modules = frozenset().union(*(imports_after(text, name) for text in sources))
        return _imported(installation, caller, replace(preload, modules=modules)), True
    if preload.sets_flags:
        return _imported(installation, package, preload), True
    if caller is package:
        return _opened(installation, package, preload)
    roots = _matching(installation, caller, _texts(caller, frozenset([preload.helper or ""])))
    if not roots and not package.libraries and not preload.calls.isdisjoint(_LISTINGS):
        return _unlinked(installation, {caller, *installation.required_by(caller)}), True
    return roots, True


def _stem(text: str) -> str:
    match = _STEM.fullmatch(text.rpartition("/")[2])
    return match[1] if match else ""


def _matching(
    installation: Installation, package: Installed, texts: Iterable[str]
) -> list[Library]:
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
            system = installation.opened_by_name(text if text.startswith("/") else name)
            matches = [system] if system else installation.named(name)[:1]
        found += matches
    return list(dict.fromkeys(found))


def _called(libraries: list[Library], name: str, stem: str) -> list[Library]:
    exact = [x for x in libraries if ".so" in name and fnmatchcase(x.file_name, name)]
    return exact or [x for x in libraries if stem and _stem(x.file_name) == stem]


def _opened(
    installation: Installation, package: Installed, preload: Preload
) -> tuple[list[Library], bool]:
    roots = _matching(installation, package, preload.texts)
    if not roots and (names := preload.calls - _PATH_FUNCTIONS | {preload.helper or ""} - {""}):
        roots = _matching(installation, package, _texts(package, names))
    if roots or any(_stem(text) and ".so" in text for text in preload.texts):
        return roots, True
    own = installation.of[package]
    plain = [library for library in unlinked_in(own) if not library.is_module]
    return plain or own, len(plain or own) == 1


def unlinked_in(libraries: list[Library]) -> list[Library]:
    """Return those of a package's libraries that are there to be opened: no other needs them."""
    needed = (name for x in libraries for name in (*x.linkage.needed, *x.linkage.filters))
    asked = {name.rpartition("/")[2] for name in needed}
    return [
        library
        for library in libraries
        if library.is_module or asked.isdisjoint((library.name, library.file_name))
    ]


def _unlinked(installation: Installation, packages: set[Installed]) -> list[Library]:
    """Return what a helper that opens whole folders is there for: what no module loads."""
    found = []
    for own in (installation.of[p] for p in installation.packages if p in packages):
        linked = installation.bind(Load(library) for library in own if library.is_module).numbers
        found += [library for library in own if library not in linked]
    return found


def _texts(package: Installed, names: frozenset[str]) -> frozenset[str]:
    words = [name.encode() for name in names]
    sources = (text for _, text in package.sources() if any(word in text for word in words))
    return frozenset().union(*(texts_for(text, names) for text in sources))


def _imported(installation: Installation, package: Installed, preload: Preload) -> list[Library]:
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


def _module_name(library: Library) -> str:
    return library.file_name.partition(".")[0]
