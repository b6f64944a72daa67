"""The collisions that one run met: those of the model, given the loads that were observed."""

from collections.abc import Iterator
from dataclasses import replace

from tfrepair.diagnose.collisions.captures import AT_SOURCE, duplicates, is_runtime
from tfrepair.diagnose.collisions.collision import Collision, Side
from tfrepair.diagnose.collisions.evidence import Pairs, family_of, short
from tfrepair.diagnose.collisions.find import find_collisions
from tfrepair.diagnose.collisions.meetings import Meeting, Names, as_pairs
from tfrepair.diagnose.failures import unreachable
from tfrepair.diagnose.failures.fault import named
from tfrepair.loader.drivers import Drivers
from tfrepair.loader.installation import Library
from tfrepair.loader.moves import replaced_dependencies
from tfrepair.loader.observed import PROGRAM, ObservedLoads
from tfrepair.model import Policy, Severity
from tfrepair.model.linkage import IMPORT, LOOKED_UP, WEAK
from tfrepair.model.remedy import Remedy
from tfrepair.packages.installed import Installed
from tfrepair.support.words import count
from tfrepair.symbols.names import is_cxx

UNPROVED = 30  # the likelihood of a difference that nothing shows to be harmful is below this
_OWN_LOADS = (f"Once {PROGRAM} is imported", "Behind a library that the program opens itself")
STABLE = 5  # that of one in an interface whose builds are meant to stand in for each other
# This part of std::regex holds a string, and yet has one name in both of libstdc++'s ABIs.
_SCANNER = "_ZNSt8__detail8_Scanner"
_ABIS = {"_ZNSt7__cxx11": "the C++11 ABI", "_ZNSs": "the old C++ ABI"}


def find_suspects(loads: ObservedLoads, policy: Policy, users: list[Installed]) -> list[Collision]:
    """Return the collisions, and then every other difference from what a package gets alone."""
    found = [*find_collisions(loads, policy, users), *unreachable.find_unreachable(loads)]
    told = {frozenset(side.library for side in each.sides) for each in found}
    others = (
        each
        for each in _differences(loads)
        if frozenset(side.library for side in each.sides) not in told
        if not any(policy.ignores(each.code, side.library.member) for side in each.sides)
    )
    found += sorted(others, key=lambda each: (-each.likelihood, each.key))
    return [replace(each, message=each.message.replace(*_OWN_LOADS)) for each in found]


def is_met(collision: Collision, loads: ObservedLoads) -> bool:
    """Return whether the loader's own record shows it."""
    harmed, other = (loads.at(side.library.path) for side in collision.sides)
    if not (harmed and other and other in loads.touched):
        return False
    if collision.code == "soname-clash":
        return harmed not in loads.touched and harmed in loads.loaded_by
    if harmed not in loads.touched:
        return False
    if collision.code in ("pybind11-type", unreachable.CODE):
        return True
    providers = [other, harmed] if collision.code == "merged-state" else [other]
    return any(
        not collision.symbols.isdisjoint(names)
        for provider in providers
        for user, names in loads.taken_from.get(provider, {}).items()
        if user.package is not provider.package or not user.package.is_package
    )


def _differences(loads: ObservedLoads) -> Iterator[Collision]:
    names, process = Names(loads, Drivers(loads)), loads.process
    contested = names.offered_by(process.libraries)
    first = {load.library: package for package, load in reversed(loads.sequence)}
    for package, alone in loads.alone.items():
        for user, own, other in replaced_dependencies(alone, process):
            builds = {library.contents.elf.build_id or library.path for library in (own, other)}
            if own not in process.numbers and other in process.load_of and len(builds) > 1:
                yield _namesake(package, user, own, other, first[process.load_of[other].library])
        rows = {}
        for user in (x for x in loads.libraries_of(package) if x in process.load_of):
            if first[process.load_of[user].library] is package and not is_runtime(user):
                own_rows = user.linkage.rows(LOOKED_UP)
                rows[user] = own_rows[contested.has(user.linkage.hashes[own_rows])]
        for pairs in as_pairs(Meeting(package, package, alone, process).moves(rows)):
            ours, theirs = pairs.ours.package, pairs.theirs.package
            is_apart = ours is not theirs and not loads.are_linked(ours, theirs)
            # A runtime is meant to serve everyone, but for a library that has one of its own.
            is_served = is_runtime(pairs.theirs) and pairs.ours not in names.runtimes
            # Where a whole library is replaced, its soname is the cause.
            is_apart &= alone.names.get(pairs.theirs.name, pairs.theirs) is pairs.theirs
            if is_apart and pairs.ours in process.numbers and not is_served:
                load = process.load_of.get(pairs.theirs)
                yield from _captured(package, pairs, first.get(load.library) if load else None)


def _namesake(
    package: Installed, user: Library, own: Library, other: Library, first: Installed
) -> Collision:
    can_pin = own.package.is_package and user.package is own.package
    return Collision(
        *("soname-clash", Severity.WARNING),
        Side(own, Remedy.PIN, names=frozenset([own.name])) if can_pin else Side(own, None, package),
        Side(other, Remedy.UNNAME) if other.package.is_package else Side(other, None, first),
        f"Once {first.name} is imported, {package.name} gets {named(other)} in place of"
        f" {named(own)}, which has the same soname.",
        (),
        "give the bundled library a soname of its own, as auditwheel does",
        20,
        safe_first=True,
    )


def _likelihood(strong: int) -> int:
    """The more of what no header provides has moved, the likelier."""
    return min(2 * STABLE + 2 * strong.bit_length(), UNPROVED - 1)


def _abi(library: Library) -> str | None:
    """Return it as the strings that the library takes from its runtime show it."""
    names = library.linkage.names(library.linkage.rows(IMPORT))
    return next((abi for mark, abi in _ABIS.items() if any(mark in n for n in names)), None)


def _mixed_regex(pairs: Pairs) -> tuple[str, ...]:
    """Return the evidence, if std::regex is handed to a build that lays it out differently."""
    if not any(name.startswith(_SCANNER) for name in pairs.names):
        return ()
    own, theirs = _abi(pairs.ours), _abi(pairs.theirs)
    text = f"std::regex, built for {own}, calls a parser that was built for {theirs}"
    return (text,) if own and theirs and own != theirs else ()


def _captured(package: Installed, pairs: Pairs, host: Installed | None) -> Iterator[Collision]:
    """The standard library's inline code is left out unless its size differs, and tells little."""
    is_strong = ~pairs.having(WEAK)
    differs = pairs.ours.file.sizes[pairs.rows] != pairs.theirs.file.sizes[pairs.their_rows]
    families = [family_of(name) for name in pairs.names]
    telling = [
        name
        for name, family, strong in zip(pairs.names, families, is_strong, strict=True)
        if family or (strong and is_cxx(name))
    ]
    likelihood = _likelihood(int(is_strong.sum())) if telling else STABLE
    if evidence := _mixed_regex(pairs):
        telling, likelihood = [n for n in pairs.names if n.startswith(_SCANNER)], UNPROVED + 10
        differs[:] = True
    differs &= pairs.ours.package.is_package
    pairs = pairs.where([n for n, f in enumerate(families) if f or is_strong[n] or differs[n]])
    if not len(pairs):
        return
    ours, theirs = pairs.ours, pairs.theirs
    can_withdraw = theirs.package.is_package and not theirs.package.is_tensorflow
    own = Remedy.HIDE_RUNTIME if is_runtime(theirs) else Remedy.ISOLATE
    yield Collision(
        "static-libstdcxx" if is_runtime(theirs) else "captured-symbols",
        Severity.WARNING,
        Side(ours, own) if ours.package.is_package else Side(ours, None, package),
        Side(theirs, Remedy.WITHDRAW) if can_withdraw else Side(theirs, None, host),
        f"Once {(host or theirs.package).name} is imported, {package.name} can crash or go wrong:"
        f" {count(len(pairs), 'reference')} meant for {named(ours)}, such as"
        f" {short(min(telling or pairs.names, key=len))}, went to {named(theirs)}.",
        evidence,
        AT_SOURCE,
        likelihood,
        frozenset(pairs.names),
        duplicates(ours, theirs).union(pairs.names),
        safe_first=True,
        host=host,
    )
