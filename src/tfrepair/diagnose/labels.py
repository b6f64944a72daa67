"""What a finding calls the code that a library embeds: by name, and by version where it has one."""

from collections.abc import Iterable

from tfrepair.diagnose.case import Case
from tfrepair.facts.embedded import IN_TENSORFLOW
from tfrepair.hosts.target import Target
from tfrepair.model import Binary, Component, Copy, Names
from tfrepair.model.binary import Release
from tfrepair.support.words import listed
from tfrepair.symbols.libraries import libraries_of, unnamed


def embedded(
    case: Case, binary: Binary, component: Component, symbols: Names
) -> tuple[Release, ...]:
    """Return the libraries that these symbols of one component come from.

    A version is the library's own, or else that of a dependency from which it takes more of the
    same library: libssl leaves it to libcrypto.
    """
    siblings = case.loader.scopes[binary].siblings
    copies = [copy for b in siblings if (copy := case.contents[b].copies.get(component))]
    if component is not Component.OTHER:
        unseen = Release(component.value, case.target.label(component), None)
        return copies[0].libraries if copies else (unseen,)
    known = {release.library: release for release in binary.releases}
    for sibling in siblings[1:]:
        for release in sibling.releases:
            if release.library in libraries_of(binary.imports & sibling.exports):
                known.setdefault(release.library, release)
    return tuple(known.get(name, Release(name, name, None)) for name in libraries_of(symbols))


def of_copies(copies: Iterable[Copy]) -> str:
    """Return what to call these copies together."""
    names = (name for copy in copies for name in copy.libraries or [unnamed(copy.strong)])
    return listed(map(str, names), 6)


def label(releases: Iterable[Release], symbols: Names) -> str:
    """Return "OpenSSL 3.5.1 and zlib", or some of the symbols if no library is known."""
    return listed(map(str, releases)) or unnamed(symbols)


def theirs(target: Target, releases: Iterable[Release]) -> str:
    """Return what the host has in their place."""
    others = [IN_TENSORFLOW.get(release.library) for release in releases if target.is_tensorflow]
    return f"{target.host}'s" + (f" {others[0]}" if len(others) == 1 and others[0] else "")
