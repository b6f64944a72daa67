"""Which of a wheel's imports end in a sibling's copy, so that isolation must keep them there."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from tfrepair.diagnose.case import Case
from tfrepair.diagnose.protobuf_runtimes import needing_its_runtime, runtime_parts
from tfrepair.facts.tensorflow import SELF_CONTAINED_LIBRARY, UNRELATED_LIBRARY, library_role
from tfrepair.model import NO_NAMES, Binary, Component, Names, refusal
from tfrepair.model.mentions import UNKNOWN_LIBRARY
from tfrepair.repair.lookups import (
    may_be_global,
    may_promote_itself,
    named_in_python,
    outside_preloads,
)
from tfrepair.symbols.names import examples, is_cxx

Offered = dict[Binary, Names]  # the exports of each library that may be isolated


@dataclass
class Sources:
    """Where a library's imports end when TensorFlow's symbols are not global."""

    sibling: set[str] = field(default_factory=set)
    tensorflow: set[str] = field(default_factory=set)
    unclear: set[str] = field(default_factory=set)


def importers(case: Case, offered: Offered) -> tuple[dict[Binary, Names], dict[Binary, Names]]:
    """Return what each library takes from a sibling's copy, and what it may or may not."""
    loader = case.loader
    everything = NO_NAMES.union(*offered.values()) & loader.exported
    taken, unclear = {}, {}
    for binary in case.binaries:
        wanted = (binary.imports | binary.optional_imports) & everything
        siblings = loader.scopes[binary].siblings
        found = NO_NAMES.union(*(wanted & offered[sibling] for sibling in siblings))
        # A version, or a library's name, ties an import to something that the linker saw.
        rest = (wanted - found).difference(binary.qualifiers, *(s.exports for s in siblings))
        sources = _unlinked(case, binary, rest, offered) if rest else Sources()
        unclear[binary] = frozenset(sources.unclear | sources.sibling & sources.tensorflow)
        taken[binary] = found | sources.sibling - unclear[binary]
    return taken, unclear


def _unlinked(case: Case, binary: Binary, names: Names, offered: Offered) -> Sources:
    """Return the sources of imports that no sibling which it links provides."""
    loader, sources = case.loader, Sources()
    certain, possible = _preloaded(case, binary)
    # What was opened with RTLD_GLOBAL comes before any library's own dependencies.
    sources.sibling.update(*(names & offered[library] for library in certain))
    names -= sources.sibling
    maybe_global = NO_NAMES.union(*(names & offered[library] for library in possible))
    for root in _roots(case, binary):
        rest = names
        foreign = outside_preloads(case)
        for entry in loader.scopes[root].order:
            if isinstance(entry, Binary):
                hits = rest & offered[entry]
                doubtful = _may_provide(case, foreign, hits)
                sources.unclear |= doubtful
                sources.sibling |= hits - doubtful
                rest -= rest & entry.exports
            elif library_role(entry):
                theirs = case.catalog.within(loader.loaded_with(entry), case.catalog.provided(rest))
                sources.tensorflow |= theirs
                rest -= theirs
            else:
                foreign.append(entry)
        if not loader.users.isdisjoint((root, binary)):
            # dyld's flat lookup goes by the order of loading, and TensorFlow is loaded first.
            theirs = case.catalog.provided(names if loader.two_level else rest)
            sources.tensorflow |= theirs
            sources.sibling -= theirs if loader.two_level else NO_NAMES
            rest -= theirs
        outside = _may_provide(case, foreign, rest)
        sources.unclear |= outside & maybe_global
        # With nowhere else to come from, these lean on a sibling that something else loads.
        leaning = rest - outside
        if loader.protecting_isolates:  # another package may supply a C name, unless one is global
            sources.unclear |= {name for name in leaning - maybe_global if not is_cxx(name)}
        sources.sibling |= leaning - sources.unclear
    sources.unclear |= sources.tensorflow & maybe_global
    return sources


def _roots(case: Case, binary: Binary) -> list[Binary]:
    """Return the libraries whose opening loads this one."""
    loaded_by = case.loader.loaded_by
    return [
        root
        for root in loaded_by[binary]
        if len(loaded_by[root]) == 1
        or root.is_module
        or (root in case.loader.users and named_in_python(case, root))
    ] or loaded_by[binary]


def _may_provide(case: Case, foreign: list[str], names: Names) -> Names:
    """Return those of the names that libraries outside the wheel might define."""
    if any(not UNRELATED_LIBRARY.match(case.loader.key(library)) for library in foreign):
        return names
    return frozenset(name for name in names if foreign and not is_cxx(name))


def lent_outside(case: Case, offered: Offered) -> Names:
    """Return the exports that a dependency outside the wheel may take in place of its own choice.

    A library is ahead of its dependencies in their lookups too, and may pass them its objects.
    """
    loader = case.loader
    lent: set[str] = set()
    for binary, names in offered.items() if loader.protecting_isolates else ():
        foreign = (
            name for root in loader.loaded_by[binary] for name in loader.scopes[root].foreign
        )
        users = [name for name in foreign if not SELF_CONTAINED_LIBRARY.match(loader.key(name))]
        lent |= _may_provide(case, users, names)
    return frozenset(lent)


def _preloaded(case: Case, importer: Binary) -> tuple[list[Binary], list[Binary]]:
    """Return the libraries that Python puts in the global scope for it, and those that it may."""
    loader, patterns = case.loader, case.facts.mentions.preloaded
    globs = patterns - {UNKNOWN_LIBRARY}
    named = {b for b in case.binaries if any(fnmatchcase(b.file_name, glob) for glob in globs)}
    roots = loader.loaded_by[importer]
    # One that is preloaded too, and can do with TensorFlow's, may be the first of the two.
    in_order = named.isdisjoint(roots) or loader.users.isdisjoint(roots)
    certain = _leaned_on(case, importer)
    possible: list[Binary] = []
    for root in (b for b in case.binaries if b not in roots and not b.executable):
        if root in named and in_order:
            certain += loader.scopes[root].siblings
        elif may_be_global(case, root) or may_promote_itself(root):
            possible += loader.scopes[root].siblings
    return certain, possible


def _leaned_on(case: Case, importer: Binary) -> list[Binary]:
    """Return the siblings that it does not load, and that alone have one of its imports.

    It cannot work unless something has put one of them in the global scope.
    """
    loader = case.loader
    scopes = [loader.scopes[root] for root in loader.loaded_by[importer]]
    if any(scope.foreign for scope in scopes) or outside_preloads(case):
        return []
    loaded = {sibling for scope in scopes for sibling in scope.siblings}
    names = (importer.imports | importer.optional_imports) & loader.exported
    names = names.difference(importer.qualifiers, *(sibling.exports for sibling in loaded))
    names -= case.catalog.provided(names) | case.catalog.split(names)[Component.RUNTIME]
    return [b for b in case.binaries if not b.executable and not names.isdisjoint(b.exports)]


def refuse_halves(case: Case, isolated: dict[Binary, Names]) -> None:
    """Refuse where a library does not use TensorFlow, yet completes a partial protobuf with it.

    That works only while TensorFlow replaces the rest too. `isolated` has each one's exports.
    """
    loader = case.loader
    for binary in case.binaries if loader.protecting_isolates else ():
        scopes = [loader.scopes[root] for root in loader.loaded_by[binary]]
        if any(scope.foreign or not loader.users.isdisjoint(scope.siblings) for scope in scopes):
            continue
        parts = case.catalog.split(loader.from_tensorflow[binary] - loader.exported)
        if lacking := runtime_parts(parts[Component.PROTOBUF]):
            own = NO_NAMES.union(*(isolated[b] for b in loader.scopes[binary].siblings))
            if case.catalog.split(own)[Component.PROTOBUF]:
                reason = (
                    f"its protobuf lacks {examples(lacking)}, which only TensorFlow's provides, so"
                    " isolation would give it two runtimes"
                )
                advice = "link all of protobuf, or none of it and libtensorflow_framework"
                case.report(refusal(binary.member, reason, advice))


def refuse_borrowers(case: Case, isolated: dict[Binary, Names]) -> None:
    """Refuse where a library needs TensorFlow's protobuf, and gets a sibling's without linking it.

    `isolated` has each library's imports that are to be tied to a sibling.
    """
    loader = case.loader
    for binary, names in isolated.items():
        scopes = (loader.scopes[root].siblings for root in loader.loaded_by[binary])
        unlinked = names.difference(*(sibling.exports for found in scopes for sibling in found))
        if lent := case.catalog.split(unlinked)[Component.PROTOBUF]:
            if needs := needing_its_runtime(case, loader.from_tensorflow[binary] - names):
                reason = (
                    f"it takes {examples(lent)} from a sibling that it does not link, and"
                    f" {examples(needs)} from TensorFlow, so isolation would give it two runtimes"
                )
                advice = "link it with the library that it means"
                case.report(refusal(binary.member, reason, advice))
