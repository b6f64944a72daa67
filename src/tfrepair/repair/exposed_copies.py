"""The `exposed-copy` finding, and the choice of what to isolate from the host."""

from itertools import filterfalse, product

from tfrepair.diagnose import symptoms
from tfrepair.diagnose.case import Case
from tfrepair.diagnose.exposure import Exposure, Mixing, capturing, exposure, is_open
from tfrepair.diagnose.global_libraries import may_be_global
from tfrepair.diagnose.labels import embedded, of_copies
from tfrepair.facts.interfaces import STABLE_NAME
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
from tfrepair.repair.crossing_copies import refuse_crossing, refuse_leaving_behind
from tfrepair.repair.importers import refuse_borrowers, refuse_halves, sources_of
from tfrepair.repair.isolation import isolate, kept
from tfrepair.repair.private_names import ByLibrary
from tfrepair.repair.registrations import Shared
from tfrepair.repair.remainders import remainder
from tfrepair.symbols.components import WHOLE_COMPONENTS, is_hash_seed
from tfrepair.symbols.names import examples, scope, variable_of

_PRIVATE = "Harmless: it keeps its copy of {} to itself."
_RETIRED = "Harmless: it holds a retired copy of {}, which a repair replaced with {}'s."
_Offered = dict[Binary, dict[Component, Names]]


def plan_isolation(
    case: Case, shared: Shared, groups: list[list[Binary]], doubted: set[Binary]
) -> None:
    """Report each copy that is not shared, and plan to isolate those that are exposed.

    The copies of the `doubted` libraries are not called private.
    """
    offered: _Offered = {}
    for group in groups:
        offered |= _offered(case, group, frozenset(shared[group[0]]))
    # In Python's process no library gets anything from a program.
    exports = {
        b: NO_NAMES if b.executable else NO_NAMES.union(*offered[b].values()) for b in case.binaries
    }
    withdrawn = dict.fromkeys(case.binaries, NO_NAMES)
    exposed: dict[Binary, set[Component]] = {}
    reported: dict[Binary, set[Component]] = {}
    wanted: set[str] = set()  # exposed in a library that imports them
    for binary in case.binaries:
        taken = case.catalog.split(sources_of(case, binary, exports).taken)
        exposed[binary], reported[binary] = set(), set()
        # A program has a process of its own, and only follows its libraries' private names.
        for component in () if binary.executable else Component:
            own = offered[binary].get(component, NO_NAMES)
            if found := _examine(case, binary, component, own, taken[component]):
                finding, gone = found
                reported[binary].add(component)
                if case.report(finding) and finding.repair:
                    exposed[binary].add(component)
                    withdrawn[binary] |= gone
                    wanted |= taken[component]
                    _refuse_forced_sharing(case, binary, component)
    chosen = _chosen(case, groups, offered, exposed, frozenset(wanted))
    _carry_out(case, chosen, withdrawn)
    for binary in case.binaries:
        if binary not in doubted:
            _report_private(case, binary, reported[binary] | shared[binary].keys())


def _offered(case: Case, group: list[Binary], shared: frozenset[Component]) -> _Offered:
    """The exports to isolate if any of their component turns out to be exposed."""
    copies = [(b, copy) for b in group for copy in case.contents[b].copies.values()]
    components = {copy.component for b, copy in copies if is_open(case, b, copy)} - shared
    # "Other" is many libraries, and one that is all inline functions is not a copy.
    others = {_outermost(n) for _, c in copies if c.component is Component.OTHER for n in c.strong}
    uses_host = not case.loader.users.isdisjoint(group)
    # An add-on has the variables of the headers too, and shares those that the host leaves alone.
    inline = NO_NAMES.union(*(b.weak.intersection(b.sizes) for b in case.binaries if b.is_linkable))
    inline -= case.catalog.provided(inline)
    offered: _Offered = {}
    for binary in group:
        duplicates = case.contents[binary].exported
        # Other host releases may have the names that this one lacks.
        is_whole = components.intersection(WHOLE_COMPONENTS)
        whole = case.catalog.split(binary.exports - inline) if is_whole else {}
        found = offered[binary] = {
            component: (whole if component in is_whole else duplicates)[component]
            for component in components
        }
        if Component.OTHER in found:
            found[Component.OTHER] = frozenset(
                name
                for name in found[Component.OTHER]
                if _outermost(name) in others and not _is_meant_for_all(case, name)
            )
        if Component.CORE in found and not case.target.is_tensorflow:
            # What comes from the host's headers is the host's, and its variables must stay one.
            found[Component.CORE] -= binary.weak
        if Component.ABSEIL in found and uses_host:
            # Inline code hashes with this seed into tables that the host built.
            found[Component.ABSEIL] -= set(filter(is_hash_seed, found[Component.ABSEIL]))
    return offered


def _is_meant_for_all(case: Case, name: str) -> bool:
    """Return whether the host lends a stable interface, so that the process has one OpenMP."""
    is_lent = not case.target.is_tensorflow and case.target.is_global(case.catalog.provider(name))
    return is_lent and bool(STABLE_NAME.match(name))


def _outermost(name: str) -> tuple[str, ...]:
    return scope(variable_of(name))[:1]


def _examine(
    case: Case, binary: Binary, component: Component, own: Names, taken: Names
) -> tuple[Finding, Names] | None:
    """Return the finding for one component of a library, and the exports to withdraw."""
    if not (duplicates := case.catalog.provided(own | taken)):
        return None
    spared, copy = kept(case, duplicates), case.contents[binary].copies.get(component)
    lent = capturing(case, binary, duplicates & own - spared)
    variables = {name for name in spared if any(name in b.sizes for b in case.binaries)}
    bound = duplicates & case.made_private(binary) | spared & own - binary.replaceable
    if not (found := exposure(case, binary, duplicates - variables - bound, lent, copy)):
        return None
    obstacle = _against_withdrawing(case, binary, component, lent) if lent else None
    # The rest of the copy goes too. dyld takes nothing but weak definitions from it.
    gone = lent | own & binary.weak if case.rules.two_level else own
    finding = _finding(case, binary, component, found, obstacle)
    return finding, gone if lent and not obstacle else NO_NAMES


def _against_withdrawing(
    case: Case, binary: Binary, component: Component, names: Names
) -> str | None:
    """Return why exports that would capture the host's references have to stay, if they do."""
    is_global = may_be_global(case, binary) and not case.rules.two_level
    if is_global and component is Component.OTHER:
        return f"withdrawing only {case.host}'s names would leave other packages half of this copy"
    is_chosen = case.policy.strategy_for(binary, component) is Strategy.ISOLATE
    if mark("retired", component) in binary.marks and not is_chosen:
        return "sharing kept these bodies; --strategy isolate withdraws them"
    # Nothing is looked up that the host has only from a header.
    is_interface = bool(case.catalog.strong(names)) and case.facts.openings.has_foreign_calls
    if (is_global or is_interface) and not is_chosen:
        return (
            "the wheel may look these names up; if it does not, --strategy isolate withdraws them"
        )
    return None


def _finding(
    case: Case, binary: Binary, component: Component, found: Exposure, obstacle: str | None
) -> Finding:
    releases = embedded(case, binary, component, found.names)
    is_own = component in case.contents[binary].copies
    stays = obstacle if found.mixing is Mixing.CAPTURING else None
    return Finding(
        "exposed-copy",
        found.severity,
        binary.member,
        symptoms.exposed(case.target, binary, found, releases, own=is_own),
        repair=None if stays else "isolate",
        at_source=case.advice.isolate(_holder(case, binary, found.names)),
        component=component,
        symbols=found.names,
        evidence=(stays or _why(case, binary, component), *found.evidence),
        embedded=releases,
    )


def _refuse_forced_sharing(case: Case, binary: Binary, component: Component) -> None:
    is_forced = case.policy.strategy_for(binary, component) is Strategy.SHARE
    if is_forced and component in case.contents[binary].copies and not case.loader.users:
        reason = f"you chose to share, but the wheel does not use {case.host}"
        case.report(refusal(binary.member, reason, "use --strategy auto"))


def _chosen(
    case: Case,
    groups: list[list[Binary]],
    offered: _Offered,
    exposed: dict[Binary, set[Component]],
    wanted: Names,
) -> dict[Binary, Names]:
    """Return the exports to isolate. Whoever offers one of them goes along, with its whole copy."""
    names = set(wanted)
    for group in groups:
        components = set().union(*(exposed[binary] for binary in group))
        for binary in (b for b in group if not case.policy.ignores("exposed-copy", b.member)):
            names.update(*(offered[binary].get(c, NO_NAMES) for c in components))
    waiting = [own for parts in offered.values() for own in parts.values()]
    while begun := [own for own in waiting if not names.isdisjoint(own)]:
        waiting = [own for own in waiting if own not in begun]
        names.update(*begun)
    going = {b: filterfalse(names.isdisjoint, offered[b].values()) for b in case.binaries}
    return {binary: NO_NAMES.union(*copies) for binary, copies in going.items()}


def _carry_out(case: Case, chosen: ByLibrary, withdrawn: ByLibrary) -> None:
    others = {b: case.catalog.of_component(names, Component.OTHER) for b, names in chosen.items()}
    remainders = {}
    for binary, names in others.items():
        known = (own for c, own in case.contents[binary].exported.items() if c != Component.OTHER)
        remainders[binary] = remainder(case, binary, names).difference(*known)
        _refuse_lending(case, binary, names, remainders[binary])
    sources = isolate(case, chosen, remainders, withdrawn)
    refuse_halves(case, chosen)
    refuse_borrowers(case, {binary: found.taken for binary, found in sources.items()})
    _refuse_parting(case, chosen)
    refuse_crossing(case, chosen)
    refuse_leaving_behind(case, chosen)


def _refuse_lending(case: Case, holder: Binary, isolated: Names, rest: Names) -> None:
    """Refuse to bind a library to itself while it lends `rest` through the global scope.

    Behind a global host, a later package takes the `isolated` names from the host and the
    rest from this library. They work on one state only while this library uses the host's too.
    """
    is_chosen = case.policy.strategy_for(holder, Component.OTHER) is Strategy.ISOLATE
    changed = isolated & holder.replaceable
    if changed and rest and not is_chosen and may_be_global(case, holder):
        reason = (
            "it may be opened with RTLD_GLOBAL, and a later package would then run half of each"
            f" copy: {case.host}'s ({examples(changed, 1)}) and this one ({examples(rest, 1)})"
        )
        advice = (
            "link it where it is needed, and drop RTLD_GLOBAL; if the wheel never opens it that"
            " way, use --strategy isolate"
        )
        case.report(refusal(holder.member, reason, advice))


def _refuse_parting(case: Case, isolated: ByLibrary) -> None:
    """Refuse to isolate one copy and share another, if RTLD_GLOBAL may have made them one."""
    sharing = [(b, share.exported) for b in case.binaries if (share := case.edit_of(b).share)]
    for binary, (other, shared) in product(case.binaries, sharing):
        if case.catalog.split(isolated[binary] & shared)[Component.PROTOBUF]:
            if may_be_global(case, binary) or may_be_global(case, other):
                reason = (
                    f"RTLD_GLOBAL may give it one protobuf with {other.file_name}, which must use"
                    f" {case.host}'s, so isolation could give the two a runtime each"
                )
                advice = f"link both with {case.advice.library} instead of protobuf"
                case.report(refusal(binary.member, reason, advice))


def _holder(case: Case, binary: Binary, names: Names) -> Binary:
    """Return the library that defines these names for `binary`, which may be itself."""
    siblings = case.loader.scopes[binary].siblings
    return next((sibling for sibling in siblings if not names.isdisjoint(sibling.exports)), binary)


def _why(case: Case, binary: Binary, component: Component) -> str:
    if case.loader.users.isdisjoint(case.loader.loaded_by[binary]):
        return f"it does not use {case.host}"
    if component is Component.PROTOBUF:
        return "this protobuf serves the wheel's own messages"
    return f"{case.host} needs nothing from this one"


def _report_private(case: Case, binary: Binary, handled: set[Component]) -> None:
    copies = case.contents[binary].copies
    renamed = case.edit_of(binary).rename  # for a sibling, which the host would capture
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
            text = message.format(of_copies(found), case.host)
            releases = tuple(release for copy in found for release in copy.libraries)
            finding = Finding("private-copy", Severity.INFO, binary.member, text, embedded=releases)
            case.report(finding)
