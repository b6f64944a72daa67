"""A protobuf library that was linked by mistake, ahead of the TensorFlow that its user means.

Code compiled with TensorFlow's headers and linked with another `-lprotobuf` first takes from that
library whatever it has, and the rest from TensorFlow. Neither isolating nor sharing it is right.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from tfrepair.diagnose.case import Case
from tfrepair.diagnose.global_libraries import may_be_global
from tfrepair.diagnose.protobuf_runtimes import runtime_parts
from tfrepair.facts.protobuf import is_runtime_library
from tfrepair.model import NO_NAMES, Binary, Component, Edit, Finding, Names, Severity, mark
from tfrepair.packages.openings import stem
from tfrepair.symbols.names import examples


@dataclass
class Surplus:
    """Keyed by member name."""

    findings: list[Finding] = field(default_factory=list)
    dependencies: dict[str, tuple[str, ...]] = field(default_factory=dict)
    files: set[str] = field(default_factory=set)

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
    """Return the dependencies on a protobuf library that TensorFlow must and can replace."""
    loader, surplus = case.loader, Surplus()
    if case.rules.two_level:  # each import names its library, and would have to be pointed anew
        return surplus
    for runtime in filter(partial(_is_runtime, case), case.binaries):
        lacking = {user: _lacking(case, user) for user in loader.dependents[runtime]}
        if not any(lacking.values()) or not _can_go(case, runtime):
            continue
        for user, names in lacking.items():
            surplus.findings += [_finding(user, runtime, names)] if names else []
            links = (name for name in user.needed if loader.sibling(user, name) is runtime)
            surplus.dependencies[user.member] = (*surplus.dependencies.get(user.member, ()), *links)
        surplus.files.add(runtime.member)
    return surplus


def _is_runtime(case: Case, binary: Binary) -> bool:
    """Return whether it is protobuf's library, and not what an earlier repair left of one."""
    return (
        is_runtime_library(binary.name or binary.file_name)
        and Component.PROTOBUF in case.contents[binary].copies
        and mark("retired", Component.PROTOBUF) not in binary.marks
    )


def _lacking(case: Case, user: Binary) -> Names:
    """Return the parts of protobuf that `user` needs, and that only TensorFlow has."""
    if case.loader.users.isdisjoint(case.loader.loaded_by[user]):
        return NO_NAMES
    return runtime_parts(case.catalog.split(case.loader.from_tensorflow[user])[Component.PROTOBUF])


def _can_go(case: Case, runtime: Binary) -> bool:
    """Return whether all of its users can do with TensorFlow's. They have one runtime, and must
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
        and case.catalog.provided(taken) == taken
    )


def _finding(user: Binary, runtime: Binary, lacking: Names) -> Finding:
    return Finding(
        "split-runtime",
        Severity.ERROR,
        user.member,
        f"It can crash: it takes a part of protobuf from {runtime.file_name}, and the rest from"
        " TensorFlow.",
        repair=f"drop {runtime.file_name}, and take it all from TensorFlow",
        at_source="do not link with -lprotobuf: libtensorflow_framework provides it",
        component=Component.PROTOBUF,
        symbols=user.imports & runtime.exports,
        evidence=(f"it was compiled for TensorFlow's, which alone has {examples(lacking)}",),
    )


def plan_dropping(case: Case, surplus: Surplus) -> None:
    """Report and plan a surplus. `case` must be of the libraries without it."""
    case.result.findings += surplus.findings
    for binary in case.binaries:
        case.edit(binary, remove_needed=surplus.dependencies.get(binary.member, ()))
    case.result.edits.update(dict.fromkeys(sorted(surplus.files), Edit(remove=True)))
