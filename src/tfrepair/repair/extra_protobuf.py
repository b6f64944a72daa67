"""A protobuf library that was linked by mistake, beside the host that its user means.

Code compiled with the host's headers and linked with another `-lprotobuf` takes from that library
whatever it has, and exchanges objects with the host's. Neither isolating nor sharing it is right:
the dependency has to go, whether the library was bundled or stays outside the wheel.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from tfrepair.diagnose.case import Case
from tfrepair.diagnose.global_libraries import may_be_global
from tfrepair.diagnose.protobuf_runtimes import needing_its_runtime, runtime_parts
from tfrepair.facts.libraries import OF_THE_MACHINE
from tfrepair.facts.protobuf import is_runtime_library
from tfrepair.facts.tensorflow import UNRELATED_LIBRARY
from tfrepair.model import NO_NAMES, Binary, Component, Edit, Finding, Names, Severity, mark
from tfrepair.packages.openings import stem
from tfrepair.symbols.final_calls import about_final_call, is_final
from tfrepair.symbols.names import examples


@dataclass
class Surplus:
    """Keyed by member name."""

    findings: list[Finding] = field(default_factory=list)
    dependencies: dict[str, tuple[str, ...]] = field(default_factory=dict)
    files: set[str] = field(default_factory=set)

    def drop(self, user: Binary, names: Iterable[str]) -> None:
        self.dependencies[user.member] = (*self.dependencies.get(user.member, ()), *names)

    def without(self, binaries: Sequence[Binary]) -> list[Binary]:
        """Return the libraries as they will be once the surplus is dropped."""
        return [
            replace(b, needed=tuple(name for name in b.needed if name not in dropped))
            if (dropped := self.dependencies.get(b.member))
            else b
            for b in binaries
            if b.member not in self.files
        ]


def find_surplus(case: Case) -> Surplus:
    """Return the dependencies on a protobuf library that the host must and can replace."""
    loader, surplus = case.loader, Surplus()
    # Elsewhere each import names its library, and would have to be pointed anew.
    if case.rules.two_level or "protobuf" not in case.target.profile.share:
        return surplus
    for runtime in filter(partial(_is_runtime, case), case.binaries):
        reasons = {user: _why(case, user) for user in loader.dependents[runtime]}
        if not any(reasons.values()) or not _can_go(case, runtime):
            continue
        for user, why in reasons.items():
            taken = user.imports & runtime.exports
            surplus.findings += [_finding(case, user, runtime.file_name, taken, why)] if why else []
            surplus.drop(user, (n for n in user.needed if loader.sibling(user, n) is runtime))
        surplus.files.add(runtime.member)
    outside = {name for scope in loader.scopes.values() for name in scope.foreign}
    for name in sorted(n for n in outside if is_runtime_library(case.rules.key(n))):
        _add_outside(case, name, surplus)
    return surplus


def _add_outside(case: Case, name: str, surplus: Surplus) -> None:
    """Add a protobuf library that is not in the wheel, and so cannot be read or edited."""
    loader = case.loader
    roots = [b for b in case.binaries if name in loader.scopes[b].foreign and not b.executable]
    users = [b for b in case.binaries if any(b in loader.scopes[r].siblings for r in roots)]
    reasons = {user: why for user in users if (why := _handing_over(case, user))}
    if not reasons or any(case.policy.ignores("split-runtime", user.member) for user in users):
        return
    taken = {u: case.catalog.split(u.imports - loader.exported)[Component.PROTOBUF] for u in users}
    lacking = NO_NAMES.union(*(names - case.catalog.provided(names) for names in taken.values()))
    others = {n for root in roots for n in loader.scopes[root].foreign if n != name}
    obstacle = None
    if lacking:
        obstacle = f"{case.target} lacks {examples(lacking)}"
    elif final := frozenset(filter(is_final, NO_NAMES.union(*taken.values()))):
        obstacle, _ = about_final_call("it", examples(final), case.host)
    elif tied := {user.qualifiers[n] for user in users for n in taken[user] & {*user.qualifiers}}:
        obstacle = f"its imports ask for version {min(tied)}"
    elif unknown := sorted(n for n in others if not _is_apart(case, case.rules.key(n))):
        obstacle = f"{unknown[0]} is outside the wheel too, and may use it"
    for user, why in reasons.items():
        finding = _finding(case, user, name, taken[user], why)
        if obstacle:
            evidence = (why, f"the dependency cannot be dropped: {obstacle}")
            finding = finding._replace(repair=None, evidence=evidence)
        surplus.findings.append(finding)
    for user in () if obstacle else users:
        surplus.drop(user, (each for each in user.needed if each == name))


def _is_apart(case: Case, library: str) -> bool:
    """Return whether a library outside the wheel is known not to pass it protobuf's objects."""
    known = UNRELATED_LIBRARY.match(library) or OF_THE_MACHINE.match(library)
    return bool(known or is_runtime_library(library) or library in case.facts.of_hosts)


def _is_runtime(case: Case, binary: Binary) -> bool:
    """Return whether it is protobuf's library, and not what an earlier repair left of one."""
    return (
        is_runtime_library(binary.name or binary.file_name)
        and Component.PROTOBUF in case.contents[binary].copies
        and mark("retired", Component.PROTOBUF) not in binary.marks
    )


def _why(case: Case, user: Binary) -> str | None:
    """Return the evidence that a bundled library's user is meant to run on the host's protobuf."""
    if user.executable or case.loader.users.isdisjoint(case.loader.loaded_by[user]):
        return None
    imports = case.loader.from_host[user]
    if lacking := runtime_parts(case.catalog.split(imports)[Component.PROTOBUF]):
        return f"it was compiled for {case.host}'s, which alone has {examples(lacking)}"
    return _handing_over(case, user)


def _handing_over(case: Case, user: Binary) -> str | None:
    """Return the evidence that it passes protobuf's objects to the host, or gets them from it."""
    imports = case.loader.from_host[user]
    uses = needing_its_runtime(case, imports)
    uses -= runtime_parts(uses)  # those it may get from either
    return f"it exchanges messages with {case.host}: {examples(uses)}" if uses else None


def _can_go(case: Case, runtime: Binary) -> bool:
    """Return whether all of its users can do with the host's. They have one runtime, and must
    go on having one, so it is dropped for all of them or for none."""
    loader = case.loader
    if stem(runtime.member) in case.facts.openings.named or may_be_global(case, runtime):
        return False
    roots = (root for root in loader.loaded_by[runtime] if root is not runtime)
    users = {sibling for root in roots for sibling in loader.scopes[root].siblings} - {runtime}
    return all(_can_drop(case, user, runtime) for user in users)


def _can_drop(case: Case, binary: Binary, runtime: Binary) -> bool:
    taken = binary.imports & runtime.exports
    return (
        not case.policy.ignores("split-runtime", binary.member)
        and not (binary.executable and taken)
        and taken.isdisjoint(binary.qualifiers)
        and not any(map(is_final, taken))
        and case.catalog.provided(taken) == taken
    )


def _finding(case: Case, user: Binary, runtime: str, taken: Names, why: str) -> Finding:
    return Finding(
        "split-runtime",
        Severity.ERROR,
        user.member,
        f"It can crash: it takes a part of protobuf from {runtime}, and the rest from {case.host}.",
        repair=f"drop {runtime}, and take it all from {case.host}",
        at_source=f"do not link with -lprotobuf: {case.advice.library} provides it",
        component=Component.PROTOBUF,
        symbols=taken,
        evidence=(why,),
    )


def plan_dropping(case: Case, surplus: Surplus) -> None:
    """Report and plan a surplus. `case` must be of the libraries without it."""
    case.result.findings += surplus.findings
    for binary in case.binaries:
        case.edit(binary, remove_needed=surplus.dependencies.get(binary.member, ()))
    case.result.edits.update(dict.fromkeys(sorted(surplus.files), Edit(remove=True)))
