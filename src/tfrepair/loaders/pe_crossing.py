"""Whether a Windows library's copy is private, judged by what it imports from TensorFlow."""

from __future__ import annotations

from tfrepair.facts.tensorflow import is_op_interface
from tfrepair.model import NO_NAMES, Binary, Component, Finding, Names, Severity, mark
from tfrepair.plan.crossing import Crossing, is_message_use, passes_messages
from tfrepair.plan.state import Case
from tfrepair.symbols.components import mentions_protobuf
from tfrepair.symbols.names import examples

_WITH_RUNTIME = (Component.PROTOBUF, Component.ABSEIL)


def crossings(case: Case, group: list[Binary]) -> dict[Component, Crossing]:
    """Only what is certain: without a map, a doubt would turn into refusing a working wheel."""
    copies = [copy for binary in group for copy in case.contents[binary].copies.values()]
    components = {copy.component for copy in copies}
    imports = NO_NAMES.union(*(case.loader.from_tensorflow[binary] for binary in group))
    if Component.MESSAGES in components and _exchanges_messages(case, imports):
        crossing = Crossing("TensorFlow's messages are made and freed on both sides")
        return dict.fromkeys((Component.MESSAGES, Component.CORE, *_WITH_RUNTIME), crossing)

    found: dict[Component, Crossing] = {}
    for binary in group:
        uses = _message_uses(case, binary) if _holds_runtime(case, binary) else NO_NAMES
        # Without symbols or type information, messages of its own cannot be ruled out.
        legible = bool(binary.type_names) or not binary.stripped
        if uses and legible and not _has_own_messages(case, binary):
            why = f"it has no messages of its own, and works on TensorFlow's: {examples(uses)}"
            found = dict.fromkeys(_WITH_RUNTIME, Crossing(why))
    stateful_core = any(copy.component is Component.CORE and copy.has_state for copy in copies)
    if stateful_core and any(map(is_op_interface, imports)):
        found[Component.CORE] = Crossing("it takes the rest of TensorFlow's core from TensorFlow")
    return found


def report_doubt(case: Case, binary: Binary) -> None:
    """A runtime that may work on TensorFlow's messages, though its imports do not prove it."""
    reported = (f for f in case.result.findings if f.member == binary.member)
    if not _holds_runtime(case, binary) or any(f.code == "split-runtime" for f in reported):
        return
    if uses := _message_uses(case, binary):
        why = f"besides any messages of its own, it works on TensorFlow's: {examples(uses)}"
    elif _has_own_messages(case, binary):
        return
    elif passes_messages(case, case.catalog.split(_imports(case, binary))[Component.CORE]):
        why = "it has no messages of its own, and passes TensorFlow's"
    else:
        return
    finding = Finding(
        "split-runtime",
        Severity.WARNING,
        binary.member,
        f"runs its own copy of {Component.PROTOBUF.label}, which may meet TensorFlow's messages",
        at_source="link TensorFlow's import library instead of protobuf, or choose"
        " --strategy share and pass its linker map with --debug-file",
        component=Component.PROTOBUF,
        evidence=(why,),
    )
    if case.report(finding):
        case.result.findings[:] = [
            f for f in case.result.findings if (f.code, f.member) != ("private-copy", binary.member)
        ]


def _imports(case: Case, binary: Binary) -> Names:
    """Its own, and those of the libraries that take a part of protobuf from it."""
    runtime = frozenset(filter(mentions_protobuf, binary.exports))
    users = (
        user
        for user in case.loader.loaded_by[binary]
        if user is binary or not runtime.isdisjoint(user.imports)
    )
    return NO_NAMES.union(*(case.loader.from_tensorflow[user] for user in users))


def _holds_runtime(case: Case, binary: Binary) -> bool:
    retired = mark("retired", Component.PROTOBUF) in binary.marks
    return Component.PROTOBUF in case.contents[binary].copies and not retired


def _has_own_messages(case: Case, binary: Binary) -> bool:
    return any(
        case.contents[user].own_messages
        or any(
            not name.startswith(("google::protobuf::", "pb::"))
            for name in user.type_names - case.target.messages
        )
        for user in case.loader.loaded_by[binary]
    )


def _message_uses(case: Case, binary: Binary) -> Names:
    imported = case.catalog.split(_imports(case, binary))
    uses = frozenset(filter(is_message_use, imported[Component.MESSAGES]))
    return uses | imported[Component.PROTOBUF]


def _exchanges_messages(case: Case, imports: Names) -> bool:
    imported = case.catalog.split(imports)
    return (
        bool(imported[Component.MESSAGES] or imported[Component.PROTOBUF])
        or any(is_op_interface(name) or mentions_protobuf(name) for name in imports)
        or passes_messages(case, imports)
    )
