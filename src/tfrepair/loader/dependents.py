"""The names that an installed package, and those that use it, may look up while they run."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tfrepair.facts.libraries import FOREIGN_CALLS, LIBRARY_NAME
from tfrepair.formats.elf.reader import pieces_in
from tfrepair.formats.texts import string_ends
from tfrepair.loader.global_scope import find_hosts
from tfrepair.loader.installation import Installation
from tfrepair.model import NO_NAMES
from tfrepair.model.mentions import Mentions
from tfrepair.packages.installed import Package
from tfrepair.packages.wheel.mentions import PYTHON_FILES, is_python, mentions_in, words_in
from tfrepair.packages.wheel.openings import MAY_OPEN
from tfrepair.support import limits
from tfrepair.symbols.pieces import name_formats

_QUOTED = re.compile(rb"""["'/](\w+)(?=["'/.])""")


def own_mentions(package: Package) -> Mentions:
    """Return what all of its files mention, as `fix` would find in its wheel."""
    return Mentions.of_all([Mentions(), *_mentions_by_file(package)])


def _mentions_by_file(package: Package) -> Iterator[Mentions]:
    files = package.files()
    sources = {_module(member) for member in files if member.endswith(".py")}
    code = [
        member
        for member in files
        if is_python(member, b"" if member.endswith(PYTHON_FILES) else package.head(member))
        if "__pycache__/" not in member or _module(member) not in sources
    ]
    has_foreign_calls = False
    for member, text in _read(package, code):
        yield (found := mentions_in(member, text))
        has_foreign_calls |= not FOREIGN_CALLS.isdisjoint(found.words)
    rest = (member for member in files if has_foreign_calls and not member.endswith(PYTHON_FILES))
    texts = _read(package, [member for member in rest if b"\0" not in package.head(member)])
    yield from (Mentions(words_in(text)) for _, text in texts)


def _module(member: str) -> str:
    return member.rpartition("/")[2].partition(".")[0]


def _read(package: Package, members: list[str]) -> Iterator[tuple[str, bytes]]:
    for member in members:
        with suppress(OSError):
            if (file := package.site / member).stat().st_size <= limits.METADATA_BYTES:
                yield member, file.read_bytes()


def dependents_mentions(installation: Installation, package: Package) -> Mentions:
    """Return the symbols and sonames that its users could reach through ctypes, dlsym or dlopen.

    An edit of the package has to leave those as they are, like the ones that it names itself. Its
    libraries that any package's code makes global are given as preloaded.
    """
    lent = (x for host in find_hosts(installation) if host.certain for x in host.libraries)
    found = [Mentions(preloaded=frozenset(x.file_name for x in lent if x.package is package))]
    locating = (other for other in installation.packages if _locates(other, package))
    for user in dict.fromkeys([*users_of(installation, package), *locating]):
        found.append(Mentions.of_all([Mentions(), *_concerning(user, package)]))
        for library in installation.of[user]:
            if library.linkage.opens_libraries or library.linkage.imports("dlsym"):
                texts = string_ends(library.contents.data, library.contents.spans(".rodata"))
                searched = frozenset(filter(LIBRARY_NAME.search, texts))
                built = frozenset(name_formats(texts)), pieces_in(library.contents.elf)
                found.append(Mentions(texts, searched, assembled=built[0], pieces=built[1]))
    return Mentions.of_all(found)


def _concerning(user: Package, package: Package) -> Iterator[Mentions]:
    """A search of folders is taken for one of this package's only in a file that names it."""
    for found in _mentions_by_file(user):
        if package.tops.isdisjoint(found.words):
            specific = frozenset(p for p in found.patterns if not p.startswith("lib*"))
            found = replace(found, patterns=specific, listed=NO_NAMES)
        yield replace(found, preloaded=NO_NAMES)


def _locates(user: Package, package: Package) -> bool:
    """Return whether it opens libraries and has the package's name in a string, to find them by."""
    texts = [text for _, text in user.sources()] if user is not package else []
    quoted = (word.decode() for text in texts for word in _QUOTED.findall(text))
    return any(map(MAY_OPEN.search, texts)) and not package.tops.isdisjoint(quoted)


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
