"""The edits that end collisions with other packages, planned by the steps that isolate a copy."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfrepair.diagnose.case import Case, Diagnosis
from tfrepair.facts.interfaces import CXX_RUNTIME
from tfrepair.hosts.index import index_of_names
from tfrepair.hosts.target import Target
from tfrepair.model import NO_NAMES, Binary, Edit, Finding, Names, Platform, Severity, refusal
from tfrepair.model.remedy import Demand, Remedy
from tfrepair.repair.isolation import isolate
from tfrepair.repair.library_names import plan_names, rename_libraries
from tfrepair.support.words import listed
from tfrepair.symbols.names import cxx_abi, is_cxx
from tfrepair.symbols.runtime import (
    AT_SOURCE,
    EMPTY_STRING,
    FACET_ID,
    LANDMARKS,
    SYMPTOM,
    VERSIONS,
    runtime_names,
)

_DYNAMICALLY = "link libstdc++ dynamically"


@dataclass(frozen=True, eq=False)
class Neighbours(Target):
    """Other packages as a wheel's host. What is known of them is how they collide with it."""

    releases: tuple[str, ...] = ()
    demands: tuple[Demand, ...] = ()

    @staticmethod
    def of(
        releases: Sequence[tuple[str, str]],
        demands: Iterable[Demand],
        platform: Platform,
        reason: str,
    ) -> Neighbours:
        """`releases` are the packages' names and versions."""
        demands = tuple(demands)
        name, version = releases[0] if len(releases) == 1 else (listed(map(" ".join, releases)), "")
        return Neighbours(
            *(name, version, platform, Path(), reason),
            loads_globally=any(demand.remedy is Remedy.ISOLATE for demand in demands),
            protobuf=None,
            index=index_of_names(name, NO_NAMES.union(*(demand.names for demand in demands))),
            releases=tuple(map(" ".join, releases)),
            demands=demands,
        )

    def __str__(self) -> str:
        return super().__str__().strip()


def plan_remedies(case: Case, neighbours: Neighbours) -> Diagnosis:
    """Report the demands that the libraries do not meet yet, and plan the edits that meet them."""
    by_member = {binary.member: binary for binary in case.binaries}
    wanted: dict[Remedy, list[tuple[Binary, Demand]]] = {remedy: [] for remedy in Remedy}
    for demand in neighbours.demands:
        binary = by_member.get(demand.finding.member or "")
        if not demand.remedy:
            case.report(demand.finding)
        elif binary and _is_unmet(case, binary, demand) and case.report(demand.finding):
            wanted[demand.remedy].append((binary, demand))

    def names(*remedies: Remedy) -> Names:
        return NO_NAMES.union(*(demand.names for r in remedies for _, demand in wanted[r]))

    # Siblings that define the same names go along, so that what they share stays shared.
    if chosen := names(Remedy.ISOLATE, Remedy.WITHDRAW, Remedy.UNMERGE):
        offered = {binary: binary.exports & chosen for binary in case.binaries}
        isolate(case, offered, withdrawing=bool(wanted[Remedy.WITHDRAW]))
    for binary, _ in wanted[Remedy.HIDE_RUNTIME]:
        if why := _partner(case, binary):
            case.report(refusal(binary.member, why, _DYNAMICALLY))
    _hide_runtimes(case, {b: names(Remedy.HIDE_RUNTIME) for b, _ in wanted[Remedy.HIDE_RUNTIME]})
    _separate(case, names(Remedy.SEPARATE))
    plan_names(case)
    rename_libraries(case, [binary for binary, _ in wanted[Remedy.RENAME]])
    for binary, demand in wanted[Remedy.HIDE_PIECE]:
        _hide_piece(case, binary, demand.names)
    return case.result


def _is_unmet(case: Case, binary: Binary, demand: Demand) -> bool:
    met = demand.finding.symbols & binary.exports
    match demand.remedy:
        case Remedy.ISOLATE:
            return bool(met & binary.replaceable or met & case.loader.exported)
        case Remedy.WITHDRAW | Remedy.HIDE_RUNTIME | Remedy.HIDE_PIECE:
            return bool(met)
        case Remedy.UNMERGE:
            return bool(met & binary.unique)
        case Remedy.RENAME:
            return (binary.name or binary.file_name) == demand.soname
        case Remedy.SEPARATE:
            return bool(demand.names & binary.registries)
    return True


def _hide_piece(case: Case, binary: Binary, names: Names) -> None:
    """Whatever imported these gets libstdc++'s, so neither they nor the library need new names."""
    edit = case.edit_of(binary)
    rename = {} if case.loader.hides else {name: case.private(name) for name in names}
    case.edit(binary, hide=edit.hide | names, rename={**edit.rename, **rename})


def _separate(case: Case, keys: Names) -> None:
    """All the wheel's modules move together, since they share types with each other."""
    own = "tfr" + hashlib.sha256(case.facts.name.encode()).hexdigest()[:6]
    for binary in case.binaries:
        new = {key: key.replace("internals", own, 1) for key in binary.registries & keys}
        case.edit(binary, registries=new)


def _partner(case: Case, binary: Binary) -> str | None:
    """Return why hiding its libstdc++ would part it from another library.

    The first copy in their scope now serves both, so that exceptions, streams and error codes pass.
    The empty string of the old ABI is one for the whole process.
    """
    loader = case.loader
    together = {b for root in loader.loaded_by[binary] for b in loader.scopes[root].siblings}
    for other in (b for b in case.binaries if b is not binary):
        is_dynamic = any(v.startswith(VERSIONS) for v in set(other.qualifiers.values()))
        has_strings = EMPTY_STRING in binary.unique and EMPTY_STRING in other.imports
        if is_dynamic and (other in together or (has_strings and not other.executable)):
            return f"{other.file_name} shares its libstdc++, and would get the system's instead"
    if foreign := loader.scopes[binary].foreign:
        outside = binary.imports - loader.exported - loader.from_tensorflow[binary]
        if any(map(is_cxx, outside - runtime_names(outside))):
            return f"{listed(foreign)} may share its libstdc++, and would get the system's instead"
    return None


def _unhidden(finding: Finding, why: str) -> Finding:
    evidence = (*finding.evidence, f"it cannot be hidden: {why}")
    return replace(finding, repair=None, at_source=_DYNAMICALLY, evidence=evidence)


def _hide_runtimes(case: Case, names: dict[Binary, Names]) -> None:
    """Add the hiding of each library's libstdc++ to the edits that are planned already."""
    if not names:
        return
    earlier, case.result.edits = case.result.edits, {}
    isolate(case, {b: names.get(b, NO_NAMES) & b.exports for b in case.binaries}, withdrawing=True)
    later, case.result.edits = case.result.edits, earlier
    unversioned = NO_NAMES.union(*(own.difference(b.qualifiers) for b, own in names.items()))
    for binary in case.binaries:
        old, new = case.edit_of(binary), later.get(binary.member, Edit())
        # An import with a version was linked against the system's libstdc++, and now gets that.
        system = unversioned.intersection(binary.qualifiers) - binary.exports
        shared = old.share.exported if old.share else NO_NAMES
        rename = {name: to for name, to in new.rename.items() if name not in system}
        case.edit(
            binary,
            hide=old.hide | new.hide - shared,
            protect=old.protect | new.protect - shared,
            rename={**old.rename, **rename},
            alias=old.alias | new.alias,
        )


def plan_static_runtime(case: Case) -> None:
    """Report each exported libstdc++, which would mix with TensorFlow's, and plan to hide it."""
    hidden: dict[Binary, Names] = {}
    for binary in case.binaries:
        if binary.executable or binary.name == CXX_RUNTIME or binary.exports.isdisjoint(LANDMARKS):
            continue
        if not (ids := frozenset(filter(FACET_ID.match, binary.unique))):
            continue
        why = _partner(case, binary)
        # An empty string of the old ABI is known by an address that each copy has for itself.
        if (cxx_abi(case.loader.from_tensorflow[binary]) or "").endswith("=0)"):
            why = "it passes strings of the old C++ ABI to TensorFlow"
        finding = Finding(
            "static-libstdcxx",
            Severity.ERROR,
            binary.member,
            f"{SYMPTOM}: it exports a libstdc++ of its own, whose state gets mixed with that of the"
            " one that TensorFlow loads.",
            repair=Remedy.HIDE_RUNTIME.value,
            at_source=AT_SOURCE,
            symbols=ids,
        )
        if case.report(_unhidden(finding, why) if why else finding) and not why:
            hidden[binary] = runtime_names(binary.exports)
    _hide_runtimes(case, hidden)
