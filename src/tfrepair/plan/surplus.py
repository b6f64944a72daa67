"""A protobuf library that was linked by mistake, ahead of the TensorFlow that its user means.

Code compiled with TensorFlow's headers and linked with another `-lprotobuf` first takes from that
library whatever it has, and the rest from TensorFlow. Neither isolating nor sharing it is right.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tfrepair.facts.protobuf import is_runtime_library
from tfrepair.model import NO_NAMES, Binary, Component, Edit, Finding, Names, Severity
from tfrepair.plan.lookups import named_by_sibling, named_in_python
from tfrepair.plan.state import Case
from tfrepair.symbols.components import proto_file
from tfrepair.symbols.names import examples, scope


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
    if loader.two_level:  # each import names its library, and would have to be pointed anew
        return surplus
    for runtime in (b for b in case.binaries if is_runtime_library(b.name or b.file_name)):
        dropping: set[Binary] = set()
        for user in loader.dependents[runtime]:
            lacking = _lacking(case, user)
            together = _loaded_with(case, user, runtime) if lacking else []
            if together and all(_can_drop(case, each, runtime) for each in together):
                dropping.update(together)
                surplus.findings.append(_finding(user, runtime, lacking))
        for user in dropping:
            names = (name for name in user.needed if loader.sibling(user, name) is runtime)
            surplus.dependencies[user.member] = (*surplus.dependencies.get(user.member, ()), *names)
        opened = named_in_python(case, runtime) or named_by_sibling(case, runtime)
        if dropping and dropping.issuperset(loader.dependents[runtime]) and not opened:
            surplus.files.add(runtime.member)
    return surplus


def _lacking(case: Case, user: Binary) -> Names:
    """Return the parts of protobuf that `user` needs, and that only TensorFlow has."""
    if case.loader.users.isdisjoint(case.loader.loaded_by[user]):
        return NO_NAMES
    names = case.catalog.split(case.loader.from_tensorflow[user])[Component.PROTOBUF]
    return frozenset(n for n in names if scope(n)[:2] == ("google", "protobuf") or proto_file(n))


def _loaded_with(case: Case, user: Binary, runtime: Binary) -> list[Binary]:
    """Return the other libraries of each scope that holds `user`: they have one runtime."""
    scopes = (case.loader.scopes[root] for root in case.loader.loaded_by[user])
    return [b for b in {b for found in scopes for b in found.siblings} if b is not runtime]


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
