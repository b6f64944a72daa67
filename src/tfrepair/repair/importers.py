"""Which of a package's imports end in a sibling's copy, so that isolation must keep them there."""

from typing import NamedTuple

from tfrepair.diagnose.case import Case, Draft
from tfrepair.diagnose.global_libraries import may_load_globally
from tfrepair.diagnose.protobuf_runtimes import needing_its_runtime, runtime_parts
from tfrepair.facts.tensorflow import UNRELATED_LIBRARY
from tfrepair.model import NO_NAMES, Binary, Component, Names, refusal
from tfrepair.repair.private_names import ByLibrary
from tfrepair.symbols.components import WHOLE_COMPONENTS, classify
from tfrepair.symbols.names import examples, is_cxx

_LINK_IT = "link it with the library that it means"


class Sources(NamedTuple):
    """Where one library's imports of the names in question end, if no other package is global."""

    taken: Names = NO_NAMES  # in a sibling
    unclear: Names = NO_NAMES  # in a sibling, or else outside: they are left as they are
    lenders: tuple[Binary, ...] = ()  # siblings that it does not link, and finds only if global


def sources_of(case: Draft, binary: Binary, offered: ByLibrary) -> Sources:
    """`offered` are the exports of each library that may be isolated."""
    loader, imports = case.loader, (binary.imports | binary.optional_imports) & case.loader.exported
    if not (names := NO_NAMES.union(*(imports & own for own in offered.values()))):
        return Sources()
    # What it links itself is what the linker saw.
    linked = loader.providers(loader.alone(binary, hosted=False), binary, names)
    taken = {n for by, own in linked.items() if isinstance(by, Binary) for n in own & offered[by]}
    # A version, or a library's name, ties an import to something else that the linker saw.
    if not (rest := linked.get(None, NO_NAMES).difference(binary.qualifiers)):
        return Sources(frozenset(taken))
    if case.rules.two_level:  # dyld's flat lookup goes by the order of loading
        is_hosts = isinstance(case, Case) and not loader.users.isdisjoint(loader.loaded_by[binary])
        hosts = case.catalog.provided(rest) if isinstance(case, Case) and is_hosts else NO_NAMES
        return Sources(rest.union(taken) - hosts)
    lenders = _lenders(case, binary, imports)
    lent = NO_NAMES.union(*(rest & offered[lender] for lender in lenders))
    by_root, unclear = _by_root(case, binary, rest - lent, offered)
    if not lenders and (leaning := _leaning(case, binary, unclear)):
        lenders = [b for b in case.binaries if not (b.executable or leaning.isdisjoint(offered[b]))]
        lent, unclear = leaning, unclear - leaning
    return Sources(lent.union(taken, by_root), unclear, tuple(lenders if lent else ()))


def _by_root(case: Draft, binary: Binary, names: Names, offered: ByLibrary) -> tuple[Names, Names]:
    """Return those that a sibling answers in every load that brings it in, and the unclear ones."""
    loader, inside, outside, unclear = case.loader, set[str](), set[str](), set[str]()
    for root in loader.roots(binary):
        for provider, own in loader.providers(loader.alone(root), binary, names).items():
            if provider is None:
                uses_host = isinstance(case, Case) and not loader.users.isdisjoint((root, binary))
                hosts = case.catalog.provided(own) if isinstance(case, Case) else NO_NAMES
                outside |= hosts if uses_host else NO_NAMES
                unclear |= own - hosts if uses_host else own
            elif isinstance(provider, Binary):
                doubtful = NO_NAMES if provider is root else _may_provide(case, root, own)
                inside |= own & offered[provider] - doubtful
                unclear |= doubtful
            else:
                outside |= own
    unclear |= outside if may_load_globally(case) else outside & inside
    return frozenset(inside - unclear), frozenset(unclear)


def _may_provide(case: Draft, root: Binary, names: Names) -> Names:
    """Return those of the names that a dependency outside the package might define."""
    foreign = case.loader.scopes[root].foreign
    if any(not UNRELATED_LIBRARY.match(case.rules.key(library)) for library in foreign):
        return names
    return frozenset(name for name in names if foreign and not is_cxx(name))


def _lenders(case: Draft, binary: Binary, imports: Names) -> list[Binary]:
    """Return the siblings that it does not load, and that alone have one of its imports.

    It cannot work unless one of them is in the global scope, where it comes before all else.
    """
    loader = case.loader
    names = imports.difference(binary.qualifiers)
    for root in loader.roots(binary):
        names &= loader.providers(loader.alone(root), binary, names).get(None, NO_NAMES)
        names -= _may_provide(case, root, names)
    names -= case.catalog.provided(names) if isinstance(case, Case) else NO_NAMES
    names = frozenset(name for name in names if classify(name, NO_NAMES) is not Component.RUNTIME)
    return [b for b in case.binaries if not b.executable and not names.isdisjoint(b.exports)]


def _leaning(case: Draft, binary: Binary, unclear: Names) -> Names:
    """Return the C++ names that nothing but a sibling in the global scope is left to answer."""
    loader, roots = case.loader, case.loader.roots(binary)
    if not may_load_globally(case) or not loader.users.isdisjoint((binary, *roots)):
        return NO_NAMES
    names = frozenset(filter(is_cxx, unclear))
    return names.difference(*(_may_provide(case, root, names) for root in roots))


def refuse_unclear(case: Draft, sources: dict[Binary, Sources], isolated: ByLibrary) -> None:
    """Refuse where a library may share a runtime or a variable with a sibling, or else may not."""
    everything = NO_NAMES.union(*isolated.values())
    state = NO_NAMES.union(*(names & binary.state for binary, names in isolated.items()))
    for binary, found in sources.items():
        names = found.unclear & everything
        names = case.catalog.provided(names) if isinstance(case, Case) else names
        split = {name for name in names if classify(name, NO_NAMES) in WHOLE_COMPONENTS}
        if split := split | (names & state if may_load_globally(case) else NO_NAMES):
            reason = (
                f"what was loaded first decides whether it takes {examples(split)} from a sibling"
                " that it does not link, so isolation could give the two a copy each"
            )
            case.report(refusal(binary.member, reason, _LINK_IT))


def refuse_halves(case: Case, isolated: ByLibrary) -> None:
    """Refuse where a library does not use the host, yet completes a partial protobuf with it.

    That works only while the host replaces the rest too. `isolated` has each one's exports.
    """
    loader = case.loader
    for binary in case.binaries if not case.rules.two_level else ():
        scopes = [loader.scopes[root] for root in loader.loaded_by[binary]]
        if any(scope.foreign or not loader.users.isdisjoint(scope.siblings) for scope in scopes):
            continue
        parts = case.catalog.split(loader.from_host[binary] - loader.exported)
        if lacking := runtime_parts(parts[Component.PROTOBUF]):
            own = NO_NAMES.union(*(isolated[b] for b in loader.scopes[binary].siblings))
            if case.catalog.split(own)[Component.PROTOBUF]:
                reason = (
                    f"its protobuf lacks {examples(lacking)}, which only {case.host}'s provides, so"
                    " isolation would give it two runtimes"
                )
                advice = f"link all of protobuf, or none of it and {case.advice.library}"
                case.report(refusal(binary.member, reason, advice))


def refuse_borrowers(case: Case, isolated: ByLibrary) -> None:
    """Refuse where a library needs the host's protobuf, and gets a sibling's without linking it.

    `isolated` has each library's imports that are to be tied to a sibling.
    """
    loader = case.loader
    for binary, names in isolated.items():
        scopes = (loader.scopes[root].siblings for root in loader.loaded_by[binary])
        unlinked = names.difference(*(sibling.exports for found in scopes for sibling in found))
        if lent := case.catalog.split(unlinked)[Component.PROTOBUF]:
            if needs := needing_its_runtime(case, loader.from_host[binary] - names):
                reason = (
                    f"it takes {examples(lent)} from a sibling that it does not link, and"
                    f" {examples(needs)} from {case.host}, so isolation would give it two runtimes"
                )
                case.report(refusal(binary.member, reason, _LINK_IT))
