"""Imports that do not resolve: those that the host lacks, and those that are not linked to it."""

from tfrepair.diagnose.case import Case
from tfrepair.diagnose.compatibility import build_evidence, cause_of_absence, mismatch
from tfrepair.diagnose.symptoms import unloadable
from tfrepair.diagnose.unresolved import report_unresolved
from tfrepair.facts.libraries import library_stem
from tfrepair.facts.tensorflow import UNRELATED_LIBRARY
from tfrepair.hosts.index import Library
from tfrepair.model import NO_NAMES, Binary, Component, Finding, Names, Severity
from tfrepair.support.words import listed
from tfrepair.symbols.names import examples, is_cxx


def check_imports(case: Case, binary: Binary) -> dict[Library, Names]:
    """Report the imports that do not resolve, and return those to bind, by their provider."""
    loader, catalog = case.loader, case.catalog
    if loader.users.isdisjoint(loader.loaded_by[binary]):
        return {}
    unlinked = loader.unlinked(binary)
    required, wanted = _expected(case, binary, unlinked)
    available = catalog.provided(wanted)
    absent, unknown = required - catalog.provided(required), bool(_unknown_libraries(case, binary))
    doubted = bool(absent and _doubt(case, binary))
    if rest := absent - report_unresolved(case, binary, unlinked, absent, unknown, doubted):
        _report_absent(case, binary, rest)
    lacking = (n for n in binary.needed if case.target.claims(n) and not case.target.library_for(n))
    is_incomplete = not case.target.is_tensorflow and any(lacking)
    if (is_incomplete or (absent and not unknown)) and case.rules.lists_dependencies:
        available = NO_NAMES  # no further dependency would make it load
    to_bind = {}
    for library in catalog.providers(available):
        names = catalog.provided_by(library, available)
        if case.report(_not_linked(case, binary, library, names)):
            to_bind[library] = names
    if case.rules.two_level:
        _report_named(case, binary, unlinked.intersection(binary.qualifiers))
    _report_versions(case, binary)
    return to_bind


def _unknown_libraries(case: Case, binary: Binary) -> list[str]:
    """Return the dependencies that cannot be read, and in which a search might find C++ names."""
    loader = case.loader
    foreign = loader.scopes[binary].foreign if case.rules.searches else ()
    return [name for name in foreign if not UNRELATED_LIBRARY.match(case.rules.key(name))]


def _expected(case: Case, binary: Binary, unlinked: Names) -> tuple[Names, Names]:
    """Return the imports that only the host can provide, and those to take from it if it can."""
    loader, catalog = case.loader, case.catalog
    if not case.rules.searches:  # each of them names one of the host's libraries
        return unlinked, unlinked
    if case.target.is_optional and not loader.scopes[binary].of_host:
        return NO_NAMES, NO_NAMES  # a plugin may take them from its program
    foreign, unknown = loader.scopes[binary].foreign, _unknown_libraries(case, binary)
    # A sibling that Python loads first may be what an import counts on.
    unlinked -= loader.exported - catalog.provided(unlinked)
    parts = catalog.split(unlinked)
    others = unlinked - parts[Component.RUNTIME]
    others = frozenset(name for name in others if not (unknown if is_cxx(name) else foreign))
    api = frozenset(filter(case.target.vocabulary.is_api, unlinked))
    # Whatever its namespace, a function that takes the host's types is the host's to provide.
    api |= frozenset(filter(case.target.vocabulary.mentions, others))
    embedded = NO_NAMES if unknown else parts[Component.PROTOBUF] | parts[Component.ABSEIL]
    return api | embedded, api | others


def _report_absent(case: Case, binary: Binary, absent: Names) -> None:
    cause = f"it needs {examples(absent)}, which {case.target} does not export"
    if not build_evidence(case, binary.imports) and (doubt := _doubt(case, binary)):
        message = unloadable(binary, cause, certain=False)
        case.report(mismatch(case, binary, message, absent, [doubt], Severity.WARNING))
    else:
        evidence = cause_of_absence(case, binary, absent)
        case.report(mismatch(case, binary, unloadable(binary, cause), absent, evidence))


def _doubt(case: Case, binary: Binary) -> str | None:
    """Return why names that the host lacks may not mean that the wheel is for another one."""
    known = case.facts.of_hosts | case.target.passed_on
    unknown = [n for n in _unknown_libraries(case, binary) if case.rules.key(n) not in known]
    if unknown := [name for name in unknown if _may_be_a_part(case, name)]:
        return f"{', '.join(unknown)} is outside the wheel, and may provide them"
    loader = case.loader
    linking = {root for root in case.binaries if loader.scopes[root].of_host}
    if case.rules.searches and linking and linking.isdisjoint(loader.loaded_by[binary]):
        return (
            f"unlike the wheel's other libraries it does not link {case.host}, so it may be unused"
        )
    return None


def _may_be_a_part(case: Case, library: str) -> bool:
    """Return whether it may add to the host's namespaces, as libarrow_cuda does to libarrow's.

    Many projects have put code in TensorFlow's.
    """
    stems = (library_stem(each.path) for each in case.target.index.libraries)
    return case.target.is_tensorflow or library_stem(library).startswith(tuple(stems))


def _not_linked(case: Case, binary: Binary, library: Library, names: Names) -> Finding:
    """Return the finding for imports that `library` provides, but where the loader may not look."""
    if case.rules.lists_dependencies:
        cause = f"it needs {examples(names)} from {library.name}, which it does not link"
        repair = "add that dependency"
    else:
        named = " and ".join(sorted({binary.qualifiers[name] for name in names}))
        cause = f"it imports {examples(names)} from {named}, and the provider is {library.name}"
        repair = "repoint those imports"
    # A flat lookup finds the host's dylibs. Its extension module is RTLD_LOCAL.
    is_flat = library.path.endswith(".dylib") and names.isdisjoint(binary.qualifiers)
    works = case.target.is_global(library) or is_flat
    return Finding(
        "missing-dependency",
        Severity.WARNING if works else Severity.ERROR,
        binary.member,
        unloadable(binary, cause, certain=not works),
        repair=repair,
        at_source=case.advice.system.link.format(
            name=library.name,
            file=library.file_name,
            path=case.target.place(library),
            host=case.host,
        ),
        symbols=names,
    )


def _report_named(case: Case, binary: Binary, names: Names) -> None:
    """Report those of these unresolved imports that no finding covers yet.

    The loader looks in the library that each names and nowhere else, so any one stops the load.
    """
    names = names.difference(*(finding.symbols for finding in case.findings_of(binary)))
    if case.policy.ignores("missing-dependency", binary.member):
        names -= case.catalog.provided(names)
    if names:
        cause = f"it needs {examples(names)}, which {case.target} does not export where it looks"
        message = unloadable(binary, cause)
        case.report(mismatch(case, binary, message, names, cause_of_absence(case, binary, names)))


def _report_versions(case: Case, binary: Binary) -> None:
    """Report the imports that the host has only under another symbol version."""
    loader, catalog = case.loader, case.catalog
    if case.format != "elf" or case.target.is_tensorflow or loader.scopes[binary].foreign:
        return
    tied = catalog.provided(binary.imports.intersection(binary.qualifiers)) - loader.exported
    defined = {version for library in case.target.index.libraries for version in library.versions}
    names = frozenset(
        name
        for name in case.facts.system.lacks(tied - catalog.split(tied)[Component.RUNTIME])
        if catalog.provider(name).versions and binary.qualifiers[name] not in defined
    )
    if names:
        versions = listed(sorted({binary.qualifiers[name] for name in names}))
        cause = f"it needs {examples(names)} in version {versions}, which {case.target} lacks"
        evidence = cause_of_absence(case, binary, NO_NAMES)
        case.report(mismatch(case, binary, f"It fails to load: {cause}.", names, evidence))
