"""Whether the objects of an embedded copy cross to and from the host.

Each rule gives its evidence with a strength, and a component is shared on the first evidence that
is strong enough for the system.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

from tfrepair.diagnose.case import Case
from tfrepair.diagnose.protobuf_runtimes import Runtime, imports_of, passes_messages, runtimes
from tfrepair.facts.protobuf import PUBLISHED_PROTOS
from tfrepair.facts.tensorflow import defines_op, is_op_interface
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
)
from tfrepair.symbols.components import is_hash_seed, mentions_protobuf, proto_file
from tfrepair.symbols.names import examples, is_cxx, scope

SHAREABLE = (Component.MESSAGES, Component.PROTOBUF, Component.CORE, Component.ABSEIL)


class Strength(IntEnum):
    POSSIBLE = 1  # isolating is right too, and is the choice if sharing is unsafe
    IMPLIED = 2  # it follows from what the libraries embed
    SHOWN = 3  # an import from the host takes or gives the objects


_WAYS_TO_SHARE = {  # by the system's threshold
    Strength.POSSIBLE: "link {library} instead of protobuf, or choose"
    " --strategy share, which adds its .proto files to {host}'s registry",
    Strength.SHOWN: "link {host}'s import library instead of protobuf, or choose"
    " --strategy share and pass its linker map with --debug-file",
}


class Crossing(NamedTuple):
    """The evidence that a component should be shared."""

    why: str
    strength: Strength = Strength.SHOWN

    @property
    def certain(self) -> bool:
        return self.strength > Strength.POSSIBLE


def crossings(case: Case, group: list[Binary]) -> dict[Component, Crossing]:
    """Return the components to share, for libraries that are loaded together."""
    group = [binary for binary in group if not binary.executable]
    if case.loader.users.isdisjoint(group):
        return {}
    found = _by_evidence(case, group)
    for binary in group:
        for component in case.contents[binary].copies.keys() & SHAREABLE:
            if case.policy.strategy_for(binary, component) is Strategy.SHARE:
                found.setdefault(component, Crossing("you chose to share it"))
    return found


def _threshold(case: Case) -> Strength:
    """Return the weakest evidence on which to share.

    Where the loader never searches, copies do not mix by themselves and sharing needs a linker
    map, so acting on a doubt would refuse a working wheel. `report_doubts` warns instead.
    """
    return Strength.POSSIBLE if case.rules.searches else Strength.SHOWN


def _by_evidence(case: Case, group: list[Binary]) -> dict[Component, Crossing]:
    copies: dict[Component, list[Copy]] = {component: [] for component in Component}
    for binary in group:
        for component, copy in case.contents[binary].copies.items():
            copies[component].append(copy)
    imports = imports_of(case, group)
    if not _speaks_cxx(case.catalog.split(imports), copies):
        return {}

    def first(evidence: Iterable[Crossing]) -> Crossing | None:
        return next((item for item in evidence if item.strength >= _threshold(case)), None)

    if messages := first(_of_messages(case, copies[Component.MESSAGES], imports)):
        return dict.fromkeys(SHAREABLE, messages)
    found: dict[Component, Crossing] = {}
    for runtime in runtimes(case, group):
        if crossing := first(_of_runtime(case, runtime)):
            found = dict.fromkeys((Component.PROTOBUF, Component.ABSEIL), crossing)
            if case.rules.searches:  # or the host would find the messages' inline functions
                found[Component.MESSAGES] = crossing
    if core := first(_of_core(case, copies[Component.CORE], imports)):
        found[Component.CORE] = core
    if Component.ABSEIL not in found and (abseil := first(_of_abseil(case, group, imports))):
        found[Component.ABSEIL] = abseil
    return found


def _speaks_cxx(imported: dict[Component, Names], copies: dict[Component, list[Copy]]) -> bool:
    """Return whether C++ objects can pass. The host's C API takes only bytes and handles."""
    names = NO_NAMES.union(*(imported[component] for component in SHAREABLE))
    if names:
        return any(is_cxx(name) or proto_file(name) for name in names)
    # It links the host and imports nothing, so it embeds whatever it meant to use.
    return any(copy.is_exported for copy in copies[Component.MESSAGES]) or any(
        is_cxx(name) and defines_op(name) for copy in copies[Component.CORE] for name in copy.strong
    )


def _of_messages(case: Case, copies: list[Copy], imports: Names) -> Iterator[Crossing]:
    """Yield the evidence for copies of the host's messages."""
    if not any(_may_have_classes(case, copy) for copy in copies):
        return
    why = f"{case.host}'s messages are made and freed on both sides"
    yield Crossing(why, Strength.IMPLIED)
    imported = case.catalog.split(imports)
    if (
        imported[Component.MESSAGES]
        or imported[Component.PROTOBUF]
        or any(is_op_interface(name) or mentions_protobuf(name) for name in imports)
        or passes_messages(case, imports)
    ):
        yield Crossing(why, Strength.SHOWN)


def _may_have_classes(case: Case, copy: Copy) -> bool:
    """Return False for files of nothing but enums, such as the error codes: they make no object."""
    if copy.by_strings or not case.rules.marks_inline:  # its functions are not among `strong`
        return True
    return any(
        "_default_instance_" in name or "::".join(scope(name)[:-1]) in case.target.messages
        for name in copy.strong
    )


def _of_runtime(case: Case, runtime: Runtime) -> Iterator[Crossing]:
    """Yield the evidence for a protobuf runtime that comes without the host's messages."""
    imported, has_state = runtime.imported, any(copy.has_state for copy in runtime.copies)
    if any(map(proto_file, imported[Component.MESSAGES])):
        yield Crossing(f"the wheel's own messages contain {case.host}'s", Strength.IMPLIED)
    if runtime.borrowed:
        why = f"it holds part of the runtime's state, and takes the rest from {case.host}"
        yield Crossing(f"{why}: {examples(runtime.borrowed)}", Strength.IMPLIED)
    exported = any(copy.is_exported for copy in runtime.copies)
    if runtime.own_messages and runtime.uses and (exported or has_state):
        yield from _despite_own_messages(case, runtime, exported)
    if not (exported or has_state) or runtime.own_messages or not runtime.legible:
        return
    why = f"the wheel has no messages of its own, so the runtime works on {case.host}'s"
    if runtime.uses:
        yield Crossing(f"{why}: {examples(runtime.uses)}", Strength.SHOWN)
    if passes_messages(case, imported[Component.CORE]):
        yield Crossing(why, Strength.IMPLIED)
    if exported:
        yield Crossing(why, Strength.POSSIBLE)


def _despite_own_messages(case: Case, runtime: Runtime, exported: bool) -> Iterator[Crossing]:
    """Yield the evidence for a runtime whose callers work on both sides' messages.

    Once the host's symbols are global, an exported runtime is the host's already, and isolating
    it would break a library that works.
    """
    libraries = (binary for binary in case.binaries if not binary.executable)
    counts = Counter(name for binary in libraries for name in case.contents[binary].registered)
    if any(counts[name] > 1 for name in runtime.registered):
        return  # one runtime would abort on the second, so the wheel only ever worked with its own
    if _must_stay_private(runtime):
        return
    # A lite runtime registers no file, and the host's messages cannot run on it.
    if runtime.own_protos or (exported and case.target.loads_globally):
        why = f"besides its own messages, it works on {case.host}'s: {examples(runtime.uses)}"
        yield Crossing(why, Strength.IMPLIED if exported else Strength.POSSIBLE)


def _must_stay_private(runtime: Runtime) -> bool:
    """Return whether it is hidden, and sharing it would register files that others embed too."""
    hidden = not any(copy.is_exported for copy in runtime.copies)
    return hidden and any(file.startswith(PUBLISHED_PROTOS) for file in runtime.own_protos)


def _of_core(case: Case, copies: list[Copy], imports: Names) -> Iterator[Crossing]:
    """Yield the evidence for copies of a part of the host's core."""
    # Hidden functions without state behave the same whichever copy runs.
    stateful = any(copy.is_exported or copy.has_state for copy in copies)
    if stateful and (rest := case.catalog.split(imports)[Component.CORE]):
        strength = Strength.SHOWN if any(map(is_op_interface, rest)) else Strength.IMPLIED
        yield Crossing(f"it takes the rest of {case.host}'s core from {case.host}", strength)


def _of_abseil(case: Case, group: list[Binary], imports: Names) -> Iterator[Crossing]:
    """Yield the evidence for an exported abseil that isolation would leave in two halves.

    Behind a global host its references go to the host's already, and the halves are one.
    """
    strength = Strength.IMPLIED if case.target.loads_globally else Strength.POSSIBLE
    rest = case.catalog.strong(case.catalog.split(imports)[Component.ABSEIL])
    for binary in group if not case.rules.two_level else ():
        copy = case.contents[binary].copies.get(Component.ABSEIL)
        if not copy or not copy.is_exported:
            continue
        if rest and _has_statics(binary, copy):
            functions = copy.strong.difference(binary.sizes)
            is_one = not functions.isdisjoint(binary.replaceable)
            why = f"it holds part of abseil's state, and takes the rest from {case.host}"
            yield Crossing(f"{why}: {examples(rest)}", strength if is_one else Strength.POSSIBLE)
        seeds = set(filter(is_hash_seed, copy.exported - binary.replaceable))
        if any(not seeds.isdisjoint(other.imports | other.replaceable) for other in group):
            why = f"it hashes with its own seed, and a sibling may do so with {case.host}'s"
            yield Crossing(why, strength)


def _has_statics(binary: Binary, copy: Copy) -> bool:
    """Return whether abseil may have variables in it. Most are statics, which no host exports."""
    return copy.has_state or binary.stripped or any(scope(n)[:1] == ("absl",) for n in binary.state)


def report_doubts(case: Case) -> set[Binary]:
    """Warn of each runtime whose evidence is below the threshold, and return their libraries.

    Sharing must be planned by now: a library that has its own `split-runtime` is left out.
    """
    doubted = set()
    for binary in case.binaries if "protobuf" in case.target.profile.share else ():
        if any(finding.code == "split-runtime" for finding in case.findings_of(binary)):
            continue
        for runtime in _unshared(case, binary):
            if not (why := _doubt(case, runtime)):
                continue
            finding = Finding(
                "split-runtime",
                Severity.WARNING,
                binary.member,
                "It may corrupt the heap: it runs its own copy of protobuf, which may be handed"
                f" {case.host}'s messages.",
                at_source=_WAYS_TO_SHARE[_threshold(case)].format(
                    host=case.host, library=case.advice.library
                ),
                component=Component.PROTOBUF,
                evidence=(why,),
                embedded=tuple(release for copy in runtime.copies for release in copy.libraries),
            )
            if case.report(finding):
                doubted.add(binary)
    return doubted


def _unshared(case: Case, binary: Binary) -> list[Runtime]:
    """Return its runtimes that are not shared even if they work on the host's messages."""
    if _threshold(case) is Strength.SHOWN:
        return runtimes(case, [binary])
    if not case.contents[binary].own_protos or mark("retired", Component.PROTOBUF) in binary.marks:
        return []
    return list(filter(_must_stay_private, runtimes(case, [binary])))


def _doubt(case: Case, runtime: Runtime) -> str | None:
    if runtime.uses:
        uses = examples(runtime.uses)
        return f"besides any messages of its own, it works on {case.host}'s: {uses}"
    if not runtime.own_messages and passes_messages(case, runtime.imported[Component.CORE]):
        return f"it has no messages of its own, and passes {case.host}'s"
    return None
