"""The `split-runtime` finding, and the plan that binds a group to the host's copy."""

from functools import lru_cache

from tfrepair.diagnose import symptoms
from tfrepair.diagnose.case import Case
from tfrepair.diagnose.compatibility import sharing_conflict
from tfrepair.diagnose.crossing import Crossing
from tfrepair.diagnose.global_libraries import may_be_global
from tfrepair.diagnose.labels import of_copies
from tfrepair.facts import allocators
from tfrepair.loader.windows import ORDINAL
from tfrepair.model import (
    NO_NAMES,
    Binary,
    Component,
    Copy,
    Finding,
    Names,
    Severity,
    Share,
    Strategy,
    mark,
    refusal,
)
from tfrepair.repair.registrations import (
    REGISTRIES,
    Clash,
    Shared,
    double_registrations,
    registrations,
)
from tfrepair.symbols import msvc
from tfrepair.symbols.final_calls import about_final_call, is_final
from tfrepair.symbols.names import abseil_releases, demangle, is_from_header, scope

_CLASS_TABLES = ("_ZTV", "_ZTI", "_ZTS", "_ZTT", "_ZTC")


def settle(case: Case, shared: Shared, groups: list[list[Binary]]) -> None:
    """Withdraw the doubtful choices that cannot be carried out, so that they are isolated."""
    clashing = {binary for binary, _ in double_registrations(case, shared)}
    for group in groups:
        crossings = shared[group[0]]
        doubtful = {component for component, found in crossings.items() if not found.certain}
        if doubtful and any(
            binary in clashing
            or binary.stripped
            or (Component.ABSEIL in doubtful and _has_other_abseil_types(case, binary))
            or sharing_conflict(case, binary, frozenset(crossings))
            or any(case.policy.strategy_for(binary, c) is Strategy.ISOLATE for c in doubtful)
            for binary in group
            if not binary.executable
        ):
            for component in doubtful:
                del crossings[component]


def plan_sharing(case: Case, shared: Shared) -> None:
    """Report each copy that is to be shared, and plan its repair or say what prevents it."""
    clashes = dict(double_registrations(case, shared))
    owners = registrations(case, shared)[0]
    case.result.registered = frozenset(
        entry
        for entry, binaries in owners.items()
        if any(not case.loader.users.isdisjoint(case.loader.loaded_by[b]) for b in binaries)
    )
    for binary in case.binaries:
        for component, copy in case.contents[binary].copies.items():
            if mark("left", component) in binary.marks:
                case.report(_left_behind(case, binary, copy))
        if not binary.executable and (copies := _copies(case, binary, shared)):
            _share(case, binary, copies, shared[binary], clashes.get(binary))
    moved = case.catalog.union(e.share.exported for e in case.result.edits.values() if e.share)
    for binary in case.binaries:
        if moved and (names := _moved_imports(case, binary, moved, bool(shared[binary]))):
            case.edit(binary, rebind={**case.edit_of(binary).rebind, **case.providers(names)})


def _moved_imports(case: Case, binary: Binary, moved: Names, group_shares: bool) -> Names:
    """Return its imports that are tied to a sibling's definition, which sharing takes away."""
    loader = case.loader
    # The tie is the sibling's name, or its symbol version.
    names = ((binary.imports | binary.optional_imports) & moved).intersection(binary.qualifiers)
    if case.rules.searches:
        return names - loader.from_host[binary] if group_shares else NO_NAMES

    def is_shared(name: str) -> bool:
        sibling = loader.sibling(binary, binary.qualifiers[name])
        share = case.edit_of(sibling).share if sibling else None
        return share is not None and name in share.exported

    return frozenset(filter(is_shared, names))


def _left_behind(case: Case, binary: Binary, copy: Copy) -> Finding:
    return Finding(
        "split-runtime",
        Severity.WARNING,
        binary.member,
        f"It may still crash beside {case.host}: its hidden copy of {of_copies([copy])} stays in"
        f" use, though the exported part is now {case.host}'s.",
        at_source=case.advice.share(binary, [copy]),
        component=copy.component,
        embedded=copy.libraries,
    )


def _copies(case: Case, binary: Binary, shared: Shared) -> list[Copy]:
    """Those of its copies that are to be shared and that no earlier repair has dealt with."""
    copies = [
        copy
        for component, copy in case.contents[binary].copies.items()
        if component in shared[binary]
        and binary.marks.isdisjoint((mark("retired", component), mark("left", component)))
    ]
    if any(copy.component is Component.CORE for copy in copies) or _abseil_crosses(case, binary):
        return copies
    return [copy for copy in copies if copy.is_exported or copy.component is not Component.ABSEIL]


def _abseil_crosses(case: Case, binary: Binary) -> bool:
    """Only copies whose objects cross are relinked. protobuf's hold abseil's since 4.22."""
    if case.target.index.protobuf_generation == "4.22 or later":
        return True
    return bool(abseil_releases(case.loader.from_host[binary]))


def _is_bound(binary: Binary, copy: Copy) -> bool:
    """Whether the linker has tied the library's code to this copy, as -Bsymbolic does."""
    if not copy.is_exported:
        return True
    exported = copy.strong & copy.exported
    return (exported.difference(binary.sizes) or exported).isdisjoint(binary.replaceable)


def _share(
    case: Case,
    binary: Binary,
    copies: list[Copy],
    crossings: dict[Component, Crossing],
    clash: Clash | None,
) -> None:
    # The copy that the finding is about; the others follow from it.
    lead = min(
        copies, key=lambda copy: (copy.component is not Component.MESSAGES, not copy.has_state)
    )
    bound = _is_bound(binary, lead)
    applies = bound or not case.target.loads_globally
    # A hidden runtime that only may meet the host's messages was made private on purpose.
    is_open = bound and lead.is_exported and lead.component is not Component.ABSEIL
    certain = crossings[lead.component].certain or is_open
    conflict = sharing_conflict(case, binary, frozenset(crossings))
    obstacle = _obstacle(case, binary, copies, clash, bound)
    wanted = case.report(
        Finding(
            "split-runtime",
            Severity.ERROR if applies and certain else Severity.WARNING,
            binary.member,
            symptoms.split(copies, case.host, here=applies),
            repair=None if conflict or obstacle else "share",
            at_source=case.advice.share(binary, copies),
            component=lead.component,
            symbols=case.catalog.union(copy.strong for copy in copies),
            evidence=(crossings[lead.component].why,),
            embedded=tuple(release for copy in copies for release in copy.libraries),
        )
    )
    if wanted and (blocker := conflict or obstacle):
        case.report(blocker)
    elif wanted:
        share = _plan(case, binary, copies, frozenset(crossings), bound, relink=clash is None)
        _edit(case, binary, share)


def _edit(case: Case, binary: Binary, share: Share) -> None:
    """Record the plan to share, with the provider of each name that it makes an import."""
    if not case.rules.marks_inline:
        share = _with_functions(case, binary, share)
    rebind = case.providers(share.exported, share.hidden)
    if imported := share.hidden & binary.imports:  # a linker map lists an import's thunk as well
        rebind = {name: provider for name, provider in rebind.items() if name not in imported}
    case.edit(binary, share=share, rebind=rebind)
    by_ordinal = case.rules.key(binary.file_name) + ORDINAL
    for user in case.loader.loaded_by[binary] if share.exported and case.format == "pe" else ():
        if any(name.startswith(by_ordinal) for name in user.imports):
            reason = f"{user.file_name} imports from it by ordinal, which may mean the copy"
            case.report(refusal(binary.member, reason, "import by name"))


def _with_functions(case: Case, binary: Binary, share: Share) -> Share:
    """Add the functions of a copy that only its variables could prove."""
    components = set(share.hidden_components)
    if Component.MESSAGES in components:  # the core's registries hide in its functions
        components.add(Component.CORE)
    hidden = NO_NAMES.union(*(case.contents[binary].hidden[c] for c in components))
    functions = frozenset(
        name
        for name in hidden | share.exported
        if name not in binary.sizes and not msvc.is_from_header(name)
    )
    return share._replace(hidden=share.hidden | functions & hidden, strong=share.strong | functions)


def _obstacle(
    case: Case, binary: Binary, copies: list[Copy], clash: Clash | None, bound: bool
) -> Finding | None:
    for copy in copies:
        if case.policy.strategy_for(binary, copy.component) is Strategy.ISOLATE:
            label = case.target.label(copy.component)
            reason = f"you chose to isolate {label}, but its objects pass to {case.host}"
            return refusal(binary.member, reason, "use --strategy auto")
    if _would_expose_host(case, binary):
        reason = (
            f"it may be opened with RTLD_GLOBAL, and linking it to {case.host} would then put"
            f" {case.host}'s symbols in front of every later package's"
        )
        return refusal(binary.member, reason, "link it where it is needed, and drop RTLD_GLOBAL")
    for allocator in filter(_is_allocator, case.loader.scopes[binary].siblings):
        if any(map(allocators.DELETE.fullmatch, binary.imports & allocator.exports)):
            reason = (
                f"it may take its operator delete from {allocator.file_name}, and then it and"
                f" {case.host} cannot free each other's objects"
            )
            return refusal(binary.member, reason, allocators.WITHOUT)
    replaced = {copy.component for copy in copies}
    if Component.ABSEIL in replaced and _has_other_abseil_types(case, binary):
        reason = (
            f"its abseil was compiled as C++14 or earlier, and {case.host}'s as C++17, so functions"
            " of one name lay out a string_view differently"
        )
        return refusal(binary.member, reason, case.advice.compile_as_cxx17("abseil and its users"))
    strong = case.catalog.union(copy.strong for copy in copies)
    for user in case.loader.loaded_by[binary]:
        for name in filter(is_final, sorted(user.imports & strong)):
            return refusal(
                binary.member, *about_final_call(user.file_name, demangle(name), case.host)
            )
    exported_runtime = any(c.component in REGISTRIES and c.is_exported for c in copies)
    if clash and (bound or exported_runtime):
        return refusal(binary.member, *clash)
    return None


def _has_other_abseil_types(case: Case, binary: Binary) -> bool:
    """Return whether its abseil has its own string_view, and the host's the standard's."""
    return bool(binary.abseil_views) and not case.catalog.provided(binary.abseil_views)


def _is_allocator(library: Binary) -> bool:
    """Return whether it exports an operator delete, other than as a part of a C++ runtime."""
    is_runtime = "__cxa_allocate_exception" in library.exports and "free" not in library.exports
    return not is_runtime and not library.exports.isdisjoint(allocators.MANGLED.values())


def _would_expose_host(case: Case, binary: Binary) -> bool:
    """Return whether a library that loads it globally does not load the host yet."""
    loader = case.loader
    return not case.rules.two_level and any(
        not loader.scopes[root].of_host and root not in loader.users and may_be_global(case, root)
        for root in loader.loaded_by[binary]
    )


def _plan(
    case: Case,
    binary: Binary,
    copies: list[Copy],
    components: frozenset[Component],
    bound: bool,
    relink: bool,
) -> Share:
    contents, catalog = case.contents[binary], case.catalog
    strong = catalog.union(copy.strong for copy in copies)
    libraries = {*catalog.providers(strong), *case.loader.scopes[binary].of_host}
    hidden_components = frozenset(copy.component for copy in copies if copy.is_hidden)
    if bound:  # inline code that the linker bound must not keep state of its own either
        hidden_components |= {copy.component for copy in copies}
    # An inline function is no reason for one more dependency.
    exported = catalog.within(libraries, catalog.union(contents.exported[c] for c in components))
    # Hidden inline functions can stay: only what they refer to is redirected.
    hidden: set[str] = set()
    types = {name for name in binary.sizes if name.startswith("_ZTI")}
    # A copy that stays keeps all of its state.
    staying = contents.copies.keys() - {copy.component for copy in copies}
    for names in (contents.hidden[c] for c in components - staying if hidden_components):
        hidden.update(names & strong, names & binary.state, names & types)
    # A sibling reaches an export by importing it, or by looking up a name that it defines too.
    siblings = (sibling for sibling in case.loader.scopes[binary].siblings if sibling is not binary)
    own = binary.exports - exported
    roots = (own & case.loader.exported).union(*(own & sibling.replaceable for sibling in siblings))
    shared = catalog.within(libraries, frozenset(hidden))
    others = (copy.strong for c, copy in contents.copies.items() if c not in components)
    defined = exported.union(*(contents.hidden[c] for c in components - staying))
    inline = overriding = NO_NAMES
    if case.rules.marks_inline:
        plain = exported - strong - binary.weak
        plain = plain.difference(binary.sizes) | plain & binary.state
        overriding = plain - catalog.strong(plain)
        # Link-time optimisation may make every inline function strong, a template's too.
        overriding = NO_NAMES if any(map(is_from_header, overriding)) else overriding
        inline = _inline(binary, exported, strong) | overriding
    return Share(
        exported,
        shared,
        strong,
        catalog.one(roots),
        hidden_components,
        linker_bound=bound,
        has_hidden_copy=any(copy.is_hidden for copy in copies),
        relink=relink,
        shrink=case.policy.shrink,
        inline=catalog.one(inline),
        replaceable=catalog.one(defined - catalog.strong(defined)),
        overriding=overriding,
        components=frozenset(copy.component for copy in copies),
        others=catalog.union((*others, catalog.one(strong - exported - shared))),
        messages=case.target.messages,
        profile=case.target.profile,
        provenance=case.target.index.provenance,
    )


def _inline(binary: Binary, exported: Names, strong: Names) -> Names:
    """Return the exports that come from headers, which a correct rebuild defines for itself.

    One build of a host release may export them and another not. A class's tables are weak
    too, but the compiler writes them only beside its first virtual function that is not inline.
    """
    weak = (exported & binary.weak) - binary.state
    classes = _classes(strong)
    tables = (name for name in weak if name.startswith(_CLASS_TABLES))
    return weak.difference(name for name in tables if scope(name) in classes)


@lru_cache(maxsize=2)  # sibling libraries often have equal copies
def _classes(names: Names) -> frozenset[tuple[str, ...]]:
    """Return every scope that may be a class of which one of these is a member or a table."""
    scopes = frozenset(map(scope, names))
    return scopes.union(parts[:-1] for parts in scopes)
