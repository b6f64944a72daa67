"""The `exposed-copy` finding, and the plan that binds a wheel to its own copy.

The aim is that every reference ends where it would if TensorFlow were not in the process.
"""

import hashlib
from fnmatch import fnmatchcase

from tfrepair.model import (
    NO_NAMES,
    Binary,
    Component,
    Copy,
    Finding,
    Names,
    Severity,
    Strategy,
    mark,
    refusal,
)
from tfrepair.plan.sharing import Shared
from tfrepair.plan.state import Case
from tfrepair.symbols.names import is_cxx, scope

# These may be in other TensorFlow releases even where this one lacks the name.
_WHOLE = (Component.PROTOBUF, Component.ABSEIL, Component.GRPC, Component.LLVM)


def plan_isolation(
    case: Case, shared: Shared, groups: list[list[Binary]], doubted: set[Binary]
) -> None:
    """Report each copy that is not shared, and plan to hide or rename those that are exposed.

    The copies of the `doubted` libraries are not called private.
    """
    offered: dict[Binary, dict[Component, Names]] = {}
    for group in groups:
        offered |= _offered(case, group, frozenset(shared[group[0]]))
    everything = {binary: NO_NAMES.union(*offered[binary].values()) for binary in case.binaries}
    taken, loose = _importers(case, everything)
    linked = _linked(case, everything, taken)
    kept = _kept(case, NO_NAMES.union(*everything.values()))
    # A name that siblings share, and that must stay as it is, cannot be isolated.
    fixed = linked & (kept | loose)
    fixed |= NO_NAMES.union(
        *(
            (name for name in everything[binary] & linked if not is_cxx(name))
            for binary in case.binaries
            if case.loader.is_replaceable_file(binary)
        )
    )
    exposed = {
        binary: _report(case, binary, offered[binary], taken[binary], fixed, kept | loose)
        for binary in case.binaries
    }
    renamed: set[str] = set()
    for group in groups:
        components = set().union(*(exposed[binary] for binary in group))
        for binary in group:
            names = NO_NAMES.union(*(offered[binary].get(c, NO_NAMES) for c in components)) - fixed
            if case.policy.ignores("exposed-copy", binary.member):
                continue
            renamed |= names & linked
            alone = NO_NAMES if binary.executable else names - linked
            protect = alone & (kept | loose) & binary.replaceable
            case.edit(binary, hide=alone - kept - loose, protect=protect)
    # An imported name can be exposed in the importer alone, which may be in another group.
    for binary in case.binaries:
        wanted = case.catalog.split(taken[binary] - fixed)
        renamed.update(*(wanted[component] for component in exposed[binary]))
    _rename(case, {b: (everything[b] | taken[b]) & renamed for b in case.binaries})
    for binary in case.binaries:
        if binary not in doubted:
            _report_private(case, binary, exposed[binary] | shared[binary].keys())


def _rename(case: Case, names: dict[Binary, Names]) -> None:
    """Plan to rename these, and the same names wherever the loader would merge them."""
    loader, changed = case.loader, True
    while changed:
        changed = False
        for own_scope in loader.scopes.values():
            merging = [binary for binary in own_scope.siblings if loader.merged(binary)]
            together = NO_NAMES.union(*(names[b] for b in own_scope.siblings if merging))
            for binary in merging:
                edit = case.edit_of(binary)
                behind = (loader.merged(binary) & together) - names[binary] - edit.hide
                if behind := behind - (edit.share.exported if edit.share else NO_NAMES):
                    names[binary] |= behind
                    changed = True
    suffix = ".tfr" + hashlib.sha256(case.facts.name.encode()).hexdigest()[:6]
    for binary in filter(names.get, case.binaries):
        # An import from outside the wheel keeps its name, though a sibling has a namesake.
        own = names[binary].difference(loader.bound_elsewhere(binary))
        case.edit(binary, rename={name: name + suffix for name in own})


def _offered(
    case: Case, group: list[Binary], shared: frozenset[Component]
) -> dict[Binary, dict[Component, Names]]:
    """The exports to isolate if any of their component turns out to be exposed."""
    copies = [copy for binary in group for copy in case.contents[binary].copies.values()]
    components = {
        copy.component
        for binary in group
        for copy in case.contents[binary].copies.values()
        if case.loader.is_open(binary, copy)
    } - shared
    # "Other" is many libraries, and one that is all inline functions is not a copy.
    others = {scope(n)[:1] for c in copies if c.component is Component.OTHER for n in c.strong}
    uses_tensorflow = not case.loader.users.isdisjoint(group)
    offered: dict[Binary, dict[Component, Names]] = {}
    for binary in group:
        duplicates = case.contents[binary].exported
        whole = case.catalog.split(binary.exports) if components.intersection(_WHOLE) else {}
        found = offered[binary] = {
            component: (whole if component in _WHOLE else duplicates)[component]
            for component in components
        }
        if Component.OTHER in found:
            found[Component.OTHER] = frozenset(
                name for name in found[Component.OTHER] if scope(name)[:1] in others
            )
        if Component.ABSEIL in found and uses_tensorflow:
            # Inline code hashes with this seed into tables that TensorFlow built.
            found[Component.ABSEIL] -= {n for n in found[Component.ABSEIL] if "5kSeedE" in n}
    return offered


def _importers(case: Case, offered: dict[Binary, Names]) -> tuple[dict[Binary, Names], Names]:
    """What each library takes from a sibling's copy, and the names whose source is unclear."""
    loader = case.loader
    everything = NO_NAMES.union(*offered.values()) & loader.exported
    taken: dict[Binary, Names] = {}
    loose: set[str] = set()
    for binary in case.binaries:
        wanted = (binary.imports | binary.optional_imports) & everything
        own_scope = loader.scopes[binary]
        found = NO_NAMES.union(*(wanted & offered[sibling] for sibling in own_scope.siblings))
        rest = (wanted - found).difference(*(sibling.exports for sibling in own_scope.siblings))
        if binary in loader.users:
            rest -= case.catalog.provided(rest)
        # With nowhere else to come from, these lean on a sibling that something else loads.
        if own_scope.foreign:
            roots = loader.loaded_by[binary]
            near = {sibling for root in roots for sibling in loader.scopes[root].siblings}
            preloads = "RTLD_GLOBAL" in case.facts.python_names
            loose.update(*(rest & offered[other] for other in (offered if preloads else near)))
        else:
            found |= rest.difference(binary.qualifiers)
        taken[binary] = found
    return taken, frozenset(loose)


def _linked(case: Case, offered: dict[Binary, Names], taken: dict[Binary, Names]) -> Names:
    """Return the names that tie two libraries together, which must be renamed and not hidden."""
    linked = set().union(*taken.values())
    for binary, own_scope in case.loader.scopes.items():
        linked |= case.loader.must_rename(binary, offered[binary])
        if len(own_scope.siblings) > 1 and len(case.loader.loaded_by[binary]) == 1:
            seen: set[str] = set()
            for sibling in own_scope.siblings:
                linked |= offered[sibling] & seen
                seen |= offered[sibling]
    return frozenset(linked)


def _kept(case: Case, names: Names) -> Names:
    """Those that Python may look up, and those that the user asked to keep."""
    asked = {name for pattern in case.policy.keep for name in names if fnmatchcase(name, pattern)}
    return names & case.facts.python_names | asked


def _report(
    case: Case,
    binary: Binary,
    offered: dict[Component, Names],
    taken: Names,
    fixed: Names,
    visible: Names,
) -> set[Component]:
    """Report each exposed component of a library, and return them."""
    if binary.executable:  # it has a process of its own, and only follows its libraries' renames
        return set()
    names = case.catalog.split(taken)
    settled = fixed | (visible & binary.exports) - binary.replaceable
    exposed = set()
    for component in Component:
        duplicates = case.catalog.provided(names[component] | offered.get(component, NO_NAMES))
        copy = case.contents[binary].copies.get(component)
        exposure = duplicates and case.loader.exposure(binary, duplicates - settled, copy)
        if not exposure:
            continue
        forced = copy and case.policy.strategy_for(binary, component) is Strategy.SHARE
        source = "embeds" if copy else "uses the wheel's copy of"
        finding = Finding(
            "exposed-copy",
            exposure.severity,
            binary.member,
            f"{source} {component.label}; that copy and TensorFlow's get mixed {exposure.when}",
            repair="isolate",
            at_source=case.advice.isolate,
            component=component,
            symbols=exposure.names,
            evidence=(_why(case, binary, component), *exposure.evidence),
        )
        if case.report(finding):
            exposed.add(component)
            if forced and not case.loader.users:
                reason = "you chose to share, but the wheel does not use TensorFlow"
                case.report(refusal(binary.member, reason, "use --strategy auto"))
    return exposed


def _why(case: Case, binary: Binary, component: Component) -> str:
    if case.loader.users.isdisjoint(case.loader.loaded_by[binary]):
        return "it does not use TensorFlow, so no object crosses"
    if component is Component.PROTOBUF:
        return "the runtime serves the wheel's own messages"
    return "TensorFlow does not need to share this copy's state"


def _report_private(case: Case, binary: Binary, handled: set[Component]) -> None:
    copies = case.contents[binary].copies
    retired = [c for c in copies.values() if mark("retired", c.component) in binary.marks]
    private = [
        copy
        for component, copy in copies.items()
        if component not in handled
        and copy not in retired
        and mark("left", component) not in binary.marks
    ]
    for found, fate in ((private, "private"), (retired, "retired")):
        if found:
            labels = ", ".join(map(_label, found))
            message = f"holds a {fate} copy of {labels}"
            if found is retired:
                message += ": the code is still in the file, and nothing live refers to its state"
            case.report(Finding("private-copy", Severity.INFO, binary.member, message))


def _label(copy: Copy) -> str:
    return copy.component.label + (f" ({copy.version})" if copy.version else "")
