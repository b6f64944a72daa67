"""Dependencies on TensorFlow's libraries: missing ones, bundled ones, and imports it lacks."""

from collections.abc import Sequence

from tfrepair.facts.tensorflow import (
    ENGINE_FILE,
    PACKAGE,
    UNRELATED_LIBRARY,
    library_role,
    registers_op,
)
from tfrepair.hosts.index import Library
from tfrepair.model import NO_NAMES, Binary, Component, Edit, Finding, Names, Severity
from tfrepair.plan.compatibility import build_evidence, mismatch
from tfrepair.plan.state import Case, WheelFacts
from tfrepair.symbols.components import is_tensorflow_api, mentions_tensorflow
from tfrepair.symbols.names import examples, is_cxx


def grafted(binaries: Sequence[Binary], facts: WheelFacts) -> list[Binary]:
    """The TensorFlow libraries bundled by a wheel that means to run inside the installed one.

    A wheel that only embeds TensorFlow's C library as its own engine must keep it.
    """
    bundled = [binary for binary in binaries if library_role(binary.file_name)]
    if not bundled or any((binary.path or "").startswith(f"{PACKAGE}/") for binary in bundled):
        return []
    if any(ENGINE_FILE.match(binary.file_name) for binary in binaries):
        return []
    others = (binary for binary in binaries if binary not in bundled)
    extends = any(registers_op(name) for binary in others for name in binary.imports)
    return bundled if extends or facts.requires_tensorflow else []


def plan_removal(case: Case, bundled: Sequence[Binary]) -> None:
    for binary in bundled:
        finding = Finding(
            "grafted-tensorflow",
            Severity.ERROR,
            binary.member,
            "is a second TensorFlow: ops register with it, and the real one never sees them",
            repair="remove it, and link the installed TensorFlow",
            at_source="pass --exclude 'libtensorflow_*' to auditwheel or delocate",
        )
        if case.report(finding):
            case.result.edits[binary.member] = Edit(remove=True)


def plan_links(case: Case) -> None:
    if case.loader.checks_links:
        return
    for binary in case.binaries:
        _repoint(case, binary)
        needed: list[Library] = []
        if not case.loader.users.isdisjoint(case.loader.loaded_by[binary]):
            needed = _check_imports(case, binary)
        edit = case.edit_of(binary)
        if edit.share or (edit.rebind and case.loader.two_level):
            needed += case.catalog.providers(edit.rebind) or case.target.index.libraries[:1]
        if needed:
            # The framework is what `tf.sysconfig.get_link_flags()` names, and the others need it.
            have = {case.target.library_for(name) for name in binary.needed if library_role(name)}
            wanted = dict.fromkeys([case.target.index.libraries[0], *needed])
            added = (
                case.loader.dependency_on(library) for library in wanted if library not in have
            )
            case.edit(binary, add_needed=tuple(added))


def _repoint(case: Case, binary: Binary) -> None:
    """Dependencies on TensorFlow by a name that the installed one does not answer to."""
    replaced = {}
    for dependency in binary.needed:
        if not library_role(dependency) or case.loader.sibling(binary, dependency):
            continue
        library = case.target.library_for(dependency)
        if library is None:
            message = f"needs {dependency}, which {case.target} does not have"
            case.report(mismatch(case, binary, message, NO_NAMES, []))
        elif (name := case.loader.dependency_on(library)) != dependency:
            finding = Finding(
                "missing-dependency",
                Severity.ERROR,
                binary.member,
                f"links TensorFlow as {dependency}, and the installed library is {name}",
                repair="link the installed library",
                at_source="link with tf.sysconfig.get_link_flags(), and do not bundle TensorFlow",
            )
            if case.report(finding):
                replaced[dependency] = name
    case.edit(binary, replace_needed=replaced)


def _check_imports(case: Case, binary: Binary) -> list[Library]:
    """Report the imports that do not resolve, and return the libraries that would cure them."""
    loader, catalog = case.loader, case.catalog
    foreign = loader.scopes[binary].foreign
    unknown = [name for name in foreign if not UNRELATED_LIBRARY.match(loader.key(name))]
    unlinked = loader.unlinked(binary)
    # A sibling that Python loads first may be what an import counts on.
    unlinked -= loader.exported - catalog.provided(unlinked)
    by_component = catalog.split(unlinked)
    api = frozenset(filter(is_tensorflow_api, unlinked))
    ours = (
        NO_NAMES if unknown else by_component[Component.PROTOBUF] | by_component[Component.ABSEIL]
    )
    others = unlinked - by_component[Component.RUNTIME]
    others = frozenset(name for name in others if not (unknown if is_cxx(name) else foreign))

    # Whatever its namespace, a function that takes TensorFlow's types is TensorFlow's to provide.
    api |= frozenset(filter(mentions_tensorflow, others))

    if absent := (api | ours) - catalog.provided(unlinked):
        evidence = build_evidence(case, binary.imports)
        message = f"needs {examples(absent)}, which {case.target} does not export"
        doubt = None if evidence else _doubt(case, binary, unknown)
        if doubt:
            case.report(mismatch(case, binary, message, absent, [doubt], Severity.WARNING))
        else:
            case.report(mismatch(case, binary, message, absent, evidence))
        if not unknown:
            return []  # no dependency would make it load
    available = catalog.provided(api | others)
    return _missing_dependencies(case, binary, available) if available else []


def _doubt(case: Case, binary: Binary, unknown: list[str]) -> str | None:
    """Why names that TensorFlow lacks may not mean that the wheel is for another TensorFlow."""
    if unknown:
        return f"{', '.join(unknown)} is outside the wheel, and may provide them"
    scopes = case.loader.scopes
    linking = {root for root in case.binaries if scopes[root].tensorflow}
    if linking and linking.isdisjoint(case.loader.loaded_by[binary]):
        return "unlike the wheel's other libraries it does not link TensorFlow, so it may be unused"
    return None


def _missing_dependencies(case: Case, binary: Binary, names: Names) -> list[Library]:
    wanted = []
    for library in case.catalog.providers(names):
        symbols = case.catalog.provided_by(library, names)
        dependency = case.loader.dependency_on(library)
        finding = Finding(
            "missing-dependency",
            Severity.WARNING if case.target.loads_globally else Severity.ERROR,
            binary.member,
            f"needs {examples(symbols)} from {library.name}, which it does not link",
            repair="add that dependency",
            at_source=f"link with -l:{library.path.rpartition('/')[2]}",
            symbols=symbols,
        )
        if case.report(finding):
            wanted.append(library)
            rebind = {**case.edit_of(binary).rebind, **dict.fromkeys(symbols, dependency)}
            case.edit(binary, rebind=rebind)
    return wanted
