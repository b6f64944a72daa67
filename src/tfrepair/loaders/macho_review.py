"""What two-level names and code signatures change in a diagnosis that is otherwise complete."""

from dataclasses import replace

from tfrepair.formats.macho.reader import SIGNED
from tfrepair.loaders.macho import MachOLoader
from tfrepair.model import NO_NAMES, Binary, Edit, Finding, Severity
from tfrepair.plan.compatibility import build_evidence, mismatch
from tfrepair.plan.state import Case
from tfrepair.symbols.names import examples

_AT_SOURCE = {
    "exposed-copy": (
        "export only the wheel's entry points: link with -Wl,-exported_symbols_list,FILE"
        " (-fvisibility=hidden does not cover a library that is already compiled)"
    ),
}


def review(case: Case, loader: MachOLoader) -> None:
    binaries = {binary.member: binary for binary in case.binaries}
    case.result.findings[:] = [
        _adjusted(case, loader, binaries[f.member], f) if f.member in binaries else f
        for f in case.result.findings
    ]
    _rename_together(case, loader)
    for binary in case.binaries:
        _keep_outside_names(case, loader, binary)
        _report_unresolved(case, loader, binary)
        if SIGNED in binary.marks and binary.member in case.result.edits:
            message = "is signed, and a repair replaces that signature with an ad hoc one"
            advice = "sign the wheel's libraries after the repair"
            case.report(
                Finding(
                    "signature-replaced", Severity.WARNING, binary.member, message, None, advice
                )
            )


def _adjusted(case: Case, loader: MachOLoader, binary: Binary, finding: Finding) -> Finding:
    finding = replace(finding, at_source=_AT_SOURCE.get(finding.code, finding.at_source))
    if finding.code != "missing-dependency":
        return finding
    if finding.symbols:
        library = case.catalog.provider(min(finding.symbols))
        finding = replace(finding, at_source=f"link with tensorflow/{library.path}")
        # A flat lookup finds TensorFlow's dylibs once it is imported. Its extension is RTLD_LOCAL.
        works = library.path.endswith(".dylib") and finding.symbols.isdisjoint(binary.qualifiers)
    else:
        works = all(loader.reaches(binary, name) for name in case.edit_of(binary).replace_needed)
    return replace(finding, severity=Severity.WARNING) if works else finding


def _rename_together(case: Case, loader: MachOLoader) -> None:
    """Libraries that load together share a weak definition, even if only one embeds a copy."""
    changed = True
    while changed:
        changed = False
        for scope in loader.scopes.values():
            renames = {k: v for b in scope.siblings for k, v in case.edit_of(b).rename.items()}
            for binary in scope.siblings if renames else ():
                edit = case.edit_of(binary)
                leaving = edit.hide | (edit.share.exported if edit.share else NO_NAMES)
                if behind := binary.weak.intersection(renames).difference(edit.rename, leaving):
                    case.edit(binary, rename={**edit.rename, **{n: renames[n] for n in behind}})
                    changed = True


def _keep_outside_names(case: Case, loader: MachOLoader, binary: Binary) -> None:
    """An import from outside the wheel keeps its name, though a sibling has a namesake."""
    edit, outside = case.edit_of(binary), loader.bound_elsewhere(binary)
    if not outside.keys().isdisjoint(edit.rename):
        edit = replace(edit, rename={k: v for k, v in edit.rename.items() if k not in outside})
        case.result.edits[binary.member] = edit
        if edit == Edit():
            del case.result.edits[binary.member]


def _report_unresolved(case: Case, loader: MachOLoader, binary: Binary) -> None:
    """dyld looks in the named library alone, so whatever that lacks stops the load."""
    reported = (f.symbols for f in case.result.findings if f.member == binary.member)
    names = frozenset(binary.qualifiers.keys() & loader.unlinked(binary)) - NO_NAMES.union(
        *reported
    )
    if case.policy.ignores("missing-dependency", binary.member):
        names -= case.catalog.provided(names)
    if names:
        message = f"needs {examples(names)}, which {case.target} does not export where it looks"
        case.report(mismatch(case, binary, message, names, build_evidence(case, binary.imports)))
