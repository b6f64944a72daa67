"""Each import of a Windows library against the exports of the TensorFlow library that it names."""

from __future__ import annotations

from collections import Counter

from tfrepair.model import Binary, Finding, Names, Severity
from tfrepair.plan.compatibility import build_evidence, mismatch
from tfrepair.plan.state import Case
from tfrepair.symbols.names import examples


def plan(case: Case, binary: Binary) -> None:
    loader, catalog = case.loader, case.catalog
    installed = {loader.key(library.name) for library in case.target.index.libraries}
    unlinked = loader.unlinked(binary)
    # An ordinal cannot be checked, and means nothing in any library but the one it was linked to.
    unlinked -= {n for n in unlinked if "#" in n and binary.qualifiers[n] in installed}
    available = catalog.provided(unlinked)
    if absent := unlinked - available:
        message = f"needs {examples(absent)}, which {case.target} does not export"
        case.report(mismatch(case, binary, message, absent, build_evidence(case, binary.imports)))

    rebind = dict(case.edit_of(binary).rebind)
    for library in catalog.providers(available):
        names = catalog.provided_by(library, available)
        if case.report(_misdirected(binary, names, library.name)):
            rebind |= dict.fromkeys(names, library.name)
    # A sibling that shares its copy stops exporting it.
    for name in binary.imports:
        sibling = loader.sibling(binary, binary.qualifiers[name])
        edit = case.edit_of(sibling) if sibling else None
        if edit and edit.share and name in edit.share.exported:
            rebind[name] = edit.rebind[name]
        elif name not in available:
            rebind.pop(name, None)
    _plan_dependencies(case, binary, rebind)


def _misdirected(binary: Binary, names: Names, provider: str) -> Finding:
    named = " and ".join(sorted({binary.qualifiers[name] for name in names}))
    return Finding(
        "missing-dependency",
        Severity.ERROR,
        binary.member,
        f"imports {examples(names)} from {named}, and the installed provider is {provider}",
        repair="repoint those imports",
        at_source=f"link with the import library of {provider}, and do not bundle TensorFlow",
        symbols=names,
    )


def _plan_dependencies(case: Case, binary: Binary, rebind: dict[str, str]) -> None:
    """A dependency that loses all its imports is replaced by the library that gets most."""
    destinations: dict[str, Counter[str | None]] = {}
    for name in sorted(binary.imports):
        destinations.setdefault(binary.qualifiers[name], Counter())[rebind.get(name)] += 1
    replaced = {
        dependency: str(counts.most_common(1)[0][0])
        for dependency, counts in destinations.items()
        if None not in counts
    }
    have = {replaced.get(dependency, dependency) for dependency in binary.needed}
    added = tuple(sorted(set(rebind.values()) - have))
    case.edit(binary, rebind=rebind, replace_needed=replaced, add_needed=added)
