"""Weak imports that are null without the host, and must stay so beside it.

A library tests such a symbol to learn whether an optional library is there. Finding the host's
embedded one, it calls that with objects of its own.
"""

from tfrepair.diagnose.case import Case
from tfrepair.diagnose.labels import theirs
from tfrepair.diagnose.symptoms import importing
from tfrepair.model import NO_NAMES, Binary, Component, Finding, Names, Severity
from tfrepair.model.binary import Release
from tfrepair.repair.isolation import kept
from tfrepair.support.patterns import regex
from tfrepair.symbols.libraries import libraries_of
from tfrepair.symbols.names import examples, is_cxx

# A probe for the host itself is meant to find it, and the C runtime's names are the system's.
_OPTIONAL = (Component.PROTOBUF, Component.ABSEIL, Component.GRPC, Component.LLVM, Component.OTHER)
# The one library outside the base system that many manylinux wheels link, and all that it exports.
_ZLIB = "libz.so.1"
_IN_ZLIB = regex(r"adler32|crc32|(?:un)?compress|(?:de|in)flate|get_crc_table|gz|z[El]")


def plan_weak_imports(case: Case) -> None:
    """Report the weak imports that only the host answers, and plan names that nothing has.

    Isolation must be planned by now.
    """
    for binary in case.binaries:
        if not (names := _captured(case, binary)):
            continue
        releases = tuple(Release(name, name, None) for name in libraries_of(names))
        finding = Finding(
            "exposed-copy",
            Severity.WARNING,
            binary.member,
            f"After {importing(case.target)} it can call into the wrong library: it looks for the"
            f" optional {examples(names)}, and would find {theirs(case.target, releases)}.",
            repair="keep that test negative",
            at_source="build it without these weak references",
            symbols=names,
            embedded=releases,
        )
        if case.report(finding):
            rename = {name: case.private(name) for name in names}
            case.edit(binary, rename={**case.edit_of(binary).rename, **rename})


def _captured(case: Case, binary: Binary) -> Names:
    loader, catalog = case.loader, case.catalog
    if binary.executable or binary in loader.users or loader.scopes[binary].of_host:
        return NO_NAMES
    # An import with a version, or with a library's name, is of something that the linker saw.
    names = binary.optional_imports.difference(binary.qualifiers, loader.exported)
    parts = catalog.duplicates(names)
    names = NO_NAMES.union(*(parts[component] for component in _OPTIONAL))
    roots = loader.loaded_by[binary]
    if not loader.users.isdisjoint(roots):  # its C++ may count on the host that they load
        names = frozenset(name for name in names & parts[Component.OTHER] if not is_cxx(name))
    foreign = {name for root in roots for name in loader.scopes[root].foreign}
    if foreign - {_ZLIB} or case.facts.openings.asks_for_global:  # anything may answer
        return NO_NAMES
    return frozenset(n for n in names - kept(case, names) if not (foreign and _IN_ZLIB.match(n)))
