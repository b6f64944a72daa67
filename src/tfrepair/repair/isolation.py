"""The `exposed-copy` finding, and the plan that binds a wheel to its own copy.

The aim is that every reference ends where it would if TensorFlow were not in the process.
"""

from collections import Counter
from itertools import product
from typing import NamedTuple

from tfrepair.diagnose import symptoms
from tfrepair.diagnose.case import Case
from tfrepair.diagnose.labels import embedded, of_copies
from tfrepair.model import (
    NO_NAMES,
    Binary,
    Component,
    Finding,
    Names,
    Severity,
    Strategy,
    mark,
    refusal,
)
from tfrepair.repair.importers import importers, lent_outside, refuse_borrowers, refuse_halves
from tfrepair.repair.lookups import (
    is_opened_globally,
    kept,
    looked_up,
    may_be_global,
)
from tfrepair.repair.private_symbols import bind_to_itself, rename_alike
from tfrepair.repair.remainders import (
    refuse_lending,
    remainder,
    report_lending,
    rest_of_families,
    to_bind,
)
from tfrepair.repair.sharing import Shared
from tfrepair.symbols.names import examples, scope, variable_of

# These may be in other TensorFlow releases even where this one lacks the name.
_WHOLE = (Component.PROTOBUF, Component.ABSEIL, Component.GRPC, Component.LLVM)
_PRIVATE = "Harmless: it keeps its copy of {} to itself."
_RETIRED = "Harmless: it holds a retired copy of {}, which a repair replaced with TensorFlow's."


def plan_isolation(
    case: Case, shared: Shared, groups: list[list[Binary]], doubted: set[Binary]
) -> None:
    """Report each copy that is not shared, and plan to hide or rename those that are exposed.

    The copies of the `doubted` libraries are not called private.
    """
    offered: dict[Binary, dict[Component, Names]] = {}
    for group in groups:
        offered |= _offered(case, group, frozenset(shared[group[0]]))
    ties, wholes, lent = _with_remainders(case, offered)
    everything, taken, unclear, linked, fixed, visible = ties
    exposed = {
        binary: _report(case, binary, offered[binary], taken[binary], fixed, visible)
        for binary in case.binaries
    }
    renamed: set[str] = set()
    alone = dict.fromkeys(case.binaries, NO_NAMES)
    for group in groups:
        components = set().union(*(exposed[binary] for binary in group))
        for binary in group:
            names = NO_NAMES.union(*(offered[binary].get(c, NO_NAMES) for c in components)) - fixed
            if not case.policy.ignores("exposed-copy", binary.member):
                renamed |= names & linked
                alone[binary] = NO_NAMES if binary.executable else names - linked
    # An imported name can be exposed in the importer alone, which may be in another group.
    for binary in case.binaries:
        wanted = case.catalog.split(taken[binary])
        renamed.update(*(wanted[component] for component in exposed[binary]))
    _complete(case, wholes, ties, renamed, alone)
    _refuse_splits(case, unclear, NO_NAMES.union(renamed, *alone.values()))
    isolated = {b: alone[b] | everything[b] & renamed for b in case.binaries}
    refuse_halves(case, isolated)
    _refuse_parting(case, isolated)
    for binary, rest in lent.items():
        refuse_lending(case, binary, isolated[binary] & (wholes[binary] - rest), rest)
    refuse_borrowers(case, {b: taken[b] & renamed for b in case.binaries})
    for binary in case.binaries:
        bind_to_itself(case, binary, alone[binary], visible)
    rename_alike(case, {b: (everything[b] | taken[b]) & renamed for b in case.binaries}, visible)
    for binary in case.binaries:
        if binary not in doubted:
            _report_private(case, binary, exposed[binary] | shared[binary].keys())


def isolate(case: Case, names: dict[Binary, Names], *, withdrawing: bool) -> None:
    """Plan to isolate these exports of each library, whatever host they were chosen for.

    `withdrawing` if they must also stop serving other packages' references.
    """
    # A third package may put a whole copy in the global scope, so the rest is bound inside too.
    tied = _ties(case, names).linked
    joined = {binary for binary in case.binaries if not tied.isdisjoint(names[binary])}
    rest = to_bind(case, {b: rest_of_families(case, b, names[b]) for b in case.binaries}, joined)
    everything, taken, unclear, linked, _, visible = _ties(
        case, {b: names[b] | rest[b] for b in names}
    )
    visible = visible.union(*rest.values(), () if withdrawing else lent_outside(case, names))
    _refuse_splits(case, unclear, NO_NAMES.union(*everything.values()))
    for binary in case.binaries:
        alone = NO_NAMES if binary.executable else everything[binary] - linked
        bind_to_itself(case, binary, alone, visible, withdrawing=withdrawing)
    rename_alike(case, {b: (everything[b] | taken[b]) & linked for b in case.binaries}, visible)


class _Ties(NamedTuple):
    """What limits the isolation of some exports."""

    exports: dict[Binary, Names]  # without the `fixed`
    taken: dict[Binary, Names]  # imported from a sibling
    unclear: dict[Binary, Names]  # imported from a sibling or from the host
    linked: Names  # they tie two libraries together
    fixed: Names  # the user keeps them for another package, which links the library by name too
    visible: Names  # they must stay exported under their own names


def _ties(case: Case, exports: dict[Binary, Names]) -> _Ties:
    taken, unclear = importers(case, exports)
    linked = _linked(case, exports, taken)
    fixed = kept(case, linked)
    exports = {binary: names - fixed for binary, names in exports.items()}
    taken = {binary: names - fixed for binary, names in taken.items()}
    visible = looked_up(case, NO_NAMES.union(*exports.values())).union(*unclear.values())
    return _Ties(exports, taken, unclear, linked, fixed, visible)


def _with_remainders(
    case: Case, offered: dict[Binary, dict[Component, Names]]
) -> tuple[_Ties, dict[Binary, Names], dict[Binary, Names]]:
    """Return the ties, the third-party names that go all or none, and the remainders that are lent.

    Those that TensorFlow lacks stay exported, as they may be the wheel's own entry points. In the
    global scope the others must then stay too, or a later package would get half of this copy.
    """
    exports = {binary: NO_NAMES.union(*offered[binary].values()) for binary in case.binaries}
    third_party = {b: offered[b].get(Component.OTHER, NO_NAMES) for b in case.binaries}
    remainders = {binary: remainder(case, binary, names) for binary, names in third_party.items()}
    ties = _ties(case, exports)
    joined = {b for b in case.binaries if not ties.linked.isdisjoint(third_party[b])}
    rest = to_bind(case, remainders, joined)
    if any(rest[binary] for binary in joined):
        ties = _ties(case, exports | {binary: exports[binary] | rest[binary] for binary in joined})
    visible = ties.visible.union(*rest.values(), lent_outside(case, exports))
    lent = {b: names for b, names in remainders.items() if names and may_be_global(case, b)}
    for binary in lent:
        visible |= third_party[binary]
        report_lending(case, binary, third_party[binary])
    wholes = {binary: (third_party[binary] | rest[binary]) - ties.fixed for binary in case.binaries}
    return ties._replace(visible=visible), wholes, lent


def _complete(
    case: Case,
    wholes: dict[Binary, Names],
    ties: _Ties,
    renamed: set[str],
    alone: dict[Binary, Names],
) -> None:
    """Add to `renamed` and `alone` the rest of each library of which they have a part."""
    waiting = [
        binary
        for binary in case.binaries
        if not binary.executable and not case.policy.ignores("exposed-copy", binary.member)
    ]
    while begun := [b for b in waiting if wholes[b] & renamed or wholes[b] & alone[b]]:
        for binary in begun:
            waiting.remove(binary)
            renamed |= wholes[binary] & ties.linked
            alone[binary] |= wholes[binary] - ties.linked


def _refuse_splits(case: Case, unclear: dict[Binary, Names], isolated: Names) -> None:
    """Refuse where a library may share a runtime with a sibling, or else use TensorFlow's."""
    for binary, names in unclear.items():
        parts = case.catalog.split(case.catalog.provided(names & isolated))
        if split := NO_NAMES.union(*(parts[component] for component in _WHOLE)):
            reason = (
                f"what was loaded first decides whether it takes {examples(split)} from a sibling"
                " that it does not link, so isolation could give the two a copy each"
            )
            case.report(refusal(binary.member, reason, "link it with the library that it means"))


def _refuse_parting(case: Case, isolated: dict[Binary, Names]) -> None:
    """Refuse to isolate one copy and share another, if RTLD_GLOBAL may have made them one."""
    sharing = [(b, share.exported) for b in case.binaries if (share := case.edit_of(b).share)]
    for binary, (other, shared) in product(case.binaries, sharing):
        if case.catalog.split(isolated[binary] & shared)[Component.PROTOBUF]:
            if is_opened_globally(case, binary) or is_opened_globally(case, other):
                reason = (
                    f"RTLD_GLOBAL may give it one protobuf with {other.file_name}, which must use"
                    " TensorFlow's, so isolation could give the two a runtime each"
                )
                advice = "link both with libtensorflow_framework instead of protobuf"
                case.report(refusal(binary.member, reason, advice))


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
    others = {_outermost(n) for c in copies if c.component is Component.OTHER for n in c.strong}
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
                name for name in found[Component.OTHER] if _outermost(name) in others
            )
        if Component.ABSEIL in found and uses_tensorflow:
            # Inline code hashes with this seed into tables that TensorFlow built.
            found[Component.ABSEIL] -= {n for n in found[Component.ABSEIL] if "5kSeedE" in n}
    return offered


def _outermost(name: str) -> tuple[str, ...]:
    return scope(variable_of(name))[:1]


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
    # A library that is opened with RTLD_GLOBAL lends its copy to each that has one too.
    if any(may_be_global(case, binary) for binary in offered if offered[binary]):
        counts = Counter(name for names in offered.values() for name in names)
        linked.update(name for name, count in counts.items() if count > 1)
    return frozenset(linked)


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
        releases = embedded(case, binary, component, exposure.names)
        finding = Finding(
            "exposed-copy",
            exposure.severity,
            binary.member,
            symptoms.exposed(binary, exposure, releases, own=copy is not None),
            repair="isolate",
            at_source=case.advice.isolate(_holder(case, binary, exposure.names)),
            component=component,
            symbols=exposure.names,
            evidence=(_why(case, binary, component), *exposure.evidence),
            embedded=releases,
        )
        if case.report(finding):
            exposed.add(component)
            if forced and not case.loader.users:
                reason = "you chose to share, but the wheel does not use TensorFlow"
                case.report(refusal(binary.member, reason, "use --strategy auto"))
    return exposed


def _holder(case: Case, binary: Binary, names: Names) -> Binary:
    """Return the library that defines these names for `binary`, which may be itself."""
    siblings = case.loader.scopes[binary].siblings
    return next((sibling for sibling in siblings if not names.isdisjoint(sibling.exports)), binary)


def _why(case: Case, binary: Binary, component: Component) -> str:
    if case.loader.users.isdisjoint(case.loader.loaded_by[binary]):
        return "it does not use TensorFlow"
    if component is Component.PROTOBUF:
        return "this protobuf serves the wheel's own messages"
    return "TensorFlow needs nothing from this one"


def _report_private(case: Case, binary: Binary, handled: set[Component]) -> None:
    copies = case.contents[binary].copies
    renamed = case.edit_of(binary).rename  # for a sibling, which TensorFlow would capture
    retired = [c for c in copies.values() if mark("retired", c.component) in binary.marks]
    private = [
        copy
        for component, copy in copies.items()
        if component not in handled
        and copy.strong.isdisjoint(renamed)
        and copy not in retired
        and mark("left", component) not in binary.marks
    ]
    for found, message in ((private, _PRIVATE), (retired, _RETIRED)):
        if found:
            text = message.format(of_copies(found))
            releases = tuple(release for copy in found for release in copy.libraries)
            finding = Finding("private-copy", Severity.INFO, binary.member, text, embedded=releases)
            case.report(finding)
