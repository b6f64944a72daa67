"""The edits that end collisions with other packages."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from tfrepair.diagnose.case import Diagnosis, Draft, Facts
from tfrepair.model import NO_NAMES, Binary, Component, Names, Platform, Policy, Strategy, refusal
from tfrepair.model.remedy import Demand, Remedy
from tfrepair.repair.isolation import isolate, kept
from tfrepair.repair.library_names import is_pinned, plan_names
from tfrepair.repair.private_names import bind_privately
from tfrepair.repair.remainders import remainder
from tfrepair.repair.static_runtime import DYNAMICALLY, isolate_runtimes, partner
from tfrepair.support.words import listed
from tfrepair.symbols.components import classify
from tfrepair.symbols.names import examples, is_cxx


class Neighbours(NamedTuple):
    """Other packages, and what their collisions with one package ask of that one."""

    releases: tuple[tuple[str, str], ...]  # each one's name and version
    demands: tuple[Demand, ...]
    platform: Platform

    def __str__(self) -> str:
        return listed(" ".join(release).strip() for release in self.releases)

    def plan(self, binaries: Sequence[Binary], facts: Facts, policy: Policy) -> Diagnosis:
        """Report the demands that these libraries do not meet yet, and plan the edits."""
        case = Draft([b for b in binaries if b.platform == self.platform], facts, policy)
        by_member = {binary.member: binary for binary in case.binaries}
        wanted: dict[Remedy, dict[Binary, Names]] = {remedy: {} for remedy in Remedy}
        for demand in self.demands:
            binary = by_member.get(demand.finding.member or "")
            if not demand.remedy:
                case.report(demand.finding)
            elif binary and _is_unmet(case, binary, demand) and case.report(demand.finding):
                names = wanted[demand.remedy].get(binary, NO_NAMES)
                wanted[demand.remedy][binary] = names | demand.names
        _isolate(case, wanted)
        for binary in wanted[Remedy.HIDE_RUNTIME]:
            if why := partner(case, binary):
                case.report(refusal(binary.member, why, DYNAMICALLY))
        isolate_runtimes(case, list(wanted[Remedy.HIDE_RUNTIME]))
        _separate(case, NO_NAMES.union(*wanted[Remedy.SEPARATE].values()))
        sonames = NO_NAMES.union(*wanted[Remedy.PIN].values())
        below = {b for each in wanted[Remedy.PIN] for b in case.loader.scopes[each].siblings}
        pinned = [b for b in case.binaries if b in below and (b.name or b.file_name) in sonames]
        plan_names(case, [*wanted[Remedy.PIN], *pinned], wanted[Remedy.UNNAME])
        _hide_pieces(case, wanted[Remedy.HIDE_PIECE])
        for binary, rpaths in wanted[Remedy.REACH].items():
            own = case.edit_of(binary).rpaths or binary.rpaths
            case.edit(binary, rpaths=(*own, *sorted(rpaths.difference(own))))
        return case.result


def _is_unmet(case: Draft, binary: Binary, demand: Demand) -> bool:
    met, loader = demand.finding.symbols & binary.exports, case.loader
    match demand.remedy:
        case Remedy.ISOLATE | Remedy.HIDE_RUNTIME:
            return bool(met & binary.replaceable or met & loader.exported)
        case Remedy.WITHDRAW | Remedy.HIDE_PIECE:
            return bool(met)
        case Remedy.REACH:
            return not demand.names.issubset(binary.rpaths)
        case Remedy.UNMERGE:
            return bool(met & binary.unique)
        case Remedy.PIN:
            return any(
                demand.soname in user.needed and not is_pinned(case, user, binary)
                for user in loader.dependents[binary]
                if not user.executable
            )
        case Remedy.UNNAME:
            users = (user for user in loader.dependents[binary] if not user.executable)
            return binary.name == demand.soname or any(demand.soname in x.needed for x in users)
    return bool(demand.names & binary.registries)


def _isolate(case: Draft, wanted: dict[Remedy, dict[Binary, Names]]) -> None:
    """Siblings that define the same names go along, so that what they share stays shared."""
    captors = wanted[Remedy.WITHDRAW]
    asked = (*wanted[Remedy.ISOLATE].values(), *wanted[Remedy.UNMERGE].values(), *captors.values())
    if not (names := NO_NAMES.union(*asked)):
        return
    components = {name: classify(name, NO_NAMES) for name in names}
    known = set(components.values()) - {Component.OTHER, Component.RUNTIME}
    chosen, remainders = {}, {}
    for binary in case.binaries:
        own = chosen[binary] = names & binary.exports
        others = frozenset(name for name in own if components[name] is Component.OTHER)
        remainders[binary] = remainder(case, binary, others)
        if any(components[name] in known for name in own):
            chosen[binary] |= {n for n in binary.exports if classify(n, NO_NAMES) in known}
    # Whatever is loaded with a captor, and has the same names, would be the next one.
    loader, withdrawn = case.loader, dict[Binary, Names]()
    for captor, captured in captors.items():
        plain = {n for n in captured if components[n] is Component.OTHER and not is_cxx(n)}
        is_chosen = case.policy.strategy_for(captor, Component.OTHER) is Strategy.ISOLATE
        if (
            (plain := plain - kept(case, captured))
            and case.facts.openings.has_foreign_calls
            and not is_chosen
        ):
            reason = (
                f"it uses ctypes or cffi, and may look up {examples(plain)}; if it does not, give"
                " doctor --fix a --script that shows it, or fix --strategy isolate"
            )
            case.report(refusal(captor.member, reason, "open it without RTLD_GLOBAL"))
        for other in {b for root in loader.loaded_by[captor] for b in loader.scopes[root].siblings}:
            withdrawn[other] = withdrawn.get(other, NO_NAMES) | captured & other.exports
    isolate(case, chosen, remainders, withdrawn)


def _hide_pieces(case: Draft, pieces: dict[Binary, Names]) -> None:
    """Whatever imported these gets libstdc++'s, so nothing has to be pinned.

    A sibling that is loaded with a captor, and has the same piece, would be the next one.
    """
    loader, names = case.loader, NO_NAMES.union(*pieces.values())
    roots = {root for captor in pieces for root in loader.loaded_by[captor]}
    held = {b: names & b.exports for root in roots for b in loader.scopes[root].siblings}
    bind_privately(case, held, {}, held)
    case.result.from_runtime = names


def _separate(case: Draft, keys: Names) -> None:
    """All the package's modules move together, since they share types with each other."""
    own = "tfr" + hashlib.sha256(case.facts.name.encode()).hexdigest()[:6]
    for binary in case.binaries:
        new = {key: key.replace("internals", own, 1) for key in binary.registries & keys}
        case.edit(binary, registries=new)
