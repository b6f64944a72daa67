"""The names that an installed package, and those that use it, may look up while they run."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tfrepair.facts.libraries import LIBRARY_NAME
from tfrepair.formats.elf.reader import pieces_in
from tfrepair.formats.texts import string_ends
from tfrepair.hosts.installed import Package
from tfrepair.loaders.installation import Installation
from tfrepair.model import NO_NAMES
from tfrepair.model.mentions import Mentions
from tfrepair.wheel.mentions import PYTHON_FILES, mentions_in, words_in

_DECLARATIONS = (".h", ".cdef", ".txt")  # what cffi's `cdef` may be given


def own_mentions(package: Package) -> Mentions:
    """Return what all of its Python files mention, as `fix` would find in its wheel."""
    files = package.files()
    sources = {
        member.rpartition("/")[2].partition(".")[0] for member in files if member.endswith(".py")
    }
    code = [
        member
        for member in files
        if member.endswith(PYTHON_FILES)
        if "__pycache__/" not in member
        or member.rpartition("/")[2].partition(".")[0] not in sources
    ]
    found = Mentions.of_all([Mentions(), *(mentions_in(*read) for read in _read(package, code))])
    declarations = [m for m in files if m.endswith(_DECLARATIONS)] if "cdef" in found.words else []
    return Mentions.of_all(
        [found, *(Mentions(words_in(t)) for _, t in _read(package, declarations))]
    )


def _read(package: Package, members: list[str]) -> Iterator[tuple[str, bytes]]:
    for member in members:
        with suppress(OSError):
            yield member, (package.site / member).read_bytes()


def dependents_mentions(installation: Installation, package: Package) -> Mentions:
    """Return the symbols and sonames that its users could reach through ctypes, dlsym or dlopen.

    An edit of the package has to leave those as they are, like the ones that it names itself.
    """
    found = [Mentions()]
    for user in users_of(installation, package):
        own = own_mentions(user)
        found.append(replace(own, preloaded=NO_NAMES, patterns=NO_NAMES, listed=NO_NAMES))
        for library in installation.of[user]:
            if library.linkage.opens_libraries or library.linkage.imports("dlsym"):
                texts = string_ends(library.contents.data, library.contents.spans(".rodata"))
                searched = frozenset(filter(LIBRARY_NAME.search, texts))
                found.append(Mentions(texts, searched, pieces=pieces_in(library.contents.elf)))
    return Mentions.of_all(found)


def uses(installation: Installation, user: Package, package: Package) -> bool:
    """Return whether it requires, links or imports the package."""
    if user is package:
        return False
    if package.key in user.requires or installation.is_built_on(user, package):
        return True
    return not package.tops.isdisjoint(user.imported)


def users_of(installation: Installation, package: Package) -> list[Package]:
    """Return the packages that use it, directly or through others."""
    return _reached(installation, package, lambda each, other: uses(installation, other, each))


def used_by(installation: Installation, package: Package) -> list[Package]:
    """Return the packages that it uses, directly or through others."""
    return _reached(installation, package, partial(uses, installation))


def _reached(
    installation: Installation, first: Package, leads: Callable[[Package, Package], bool]
) -> list[Package]:
    order = [first]
    for each in order:
        order += [p for p in installation.packages if p not in order and leads(each, p)]
    return order[1:]
