"""Whether the objects of an embedded copy cross to and from TensorFlow."""

import re
from dataclasses import dataclass

from tfrepair.facts.tensorflow import REGISTRATION_MESSAGES, defines_op
from tfrepair.model import NO_NAMES, Binary, Component, Copy, Names, Strategy
from tfrepair.plan.state import Case
from tfrepair.symbols.components import proto_file
from tfrepair.symbols.names import demangle, is_cxx, scope

SHAREABLE = (Component.MESSAGES, Component.PROTOBUF, Component.CORE, Component.ABSEIL)
_DESTRUCTOR = re.compile(r"D[012]Ev$|^\?\?1")
_CLASS = re.compile(r"\w+(?:::\w+)+")


@dataclass(frozen=True)
class Crossing:
    """Why a component should be shared."""

    why: str
    certain: bool = True  # if not, isolating is right too, and is the choice if sharing is unsafe


def crossings(case: Case, group: list[Binary]) -> dict[Component, Crossing]:
    """The components to share, for libraries that are loaded together."""
    group = [binary for binary in group if not binary.executable]
    if case.loader.users.isdisjoint(group):
        return {}
    found = case.loader.crossings(case, group)
    if found is None:
        found = _by_symbols(case, group)
    for binary in group:
        for component in case.contents[binary].copies.keys() & SHAREABLE:
            if case.policy.strategy_for(binary, component) is Strategy.SHARE:
                found.setdefault(component, Crossing("you chose to share it"))
    return found


def _by_symbols(case: Case, group: list[Binary]) -> dict[Component, Crossing]:
    copies: dict[Component, list[Copy]] = {component: [] for component in Component}
    for binary in group:
        for component, copy in case.contents[binary].copies.items():
            copies[component].append(copy)
    imports = NO_NAMES.union(*(case.loader.from_tensorflow[binary] for binary in group))
    imported = case.catalog.split(imports)

    if not _speaks_cxx(imported, copies):
        return {}

    found: dict[Component, Crossing] = {}
    # A file of nothing but enums, such as the error codes, has no objects to pass.
    if any(copy.by_strings or _has_classes(case, copy) for copy in copies[Component.MESSAGES]):
        crossing = Crossing("TensorFlow's messages are made and freed on both sides")
        found = dict.fromkeys((Component.MESSAGES, Component.PROTOBUF, Component.CORE), crossing)
    elif copies[Component.PROTOBUF]:
        if runtime := _runtime_crossing(case, group, copies[Component.PROTOBUF], imported):
            found[Component.PROTOBUF] = runtime
    # Hidden functions without state behave the same whichever copy runs.
    stateful_core = any(copy.is_exported or copy.has_state for copy in copies[Component.CORE])
    if stateful_core and imported[Component.CORE]:
        found.setdefault(
            Component.CORE, Crossing("it takes the rest of TensorFlow's core from TensorFlow")
        )
    if runtime := found.get(Component.PROTOBUF):
        found = {Component.MESSAGES: runtime, Component.ABSEIL: runtime, **found}
    return found


def _speaks_cxx(imported: dict[Component, Names], copies: dict[Component, list[Copy]]) -> bool:
    """Whether C++ objects can pass at all. TensorFlow's C API takes only bytes and handles."""
    names = NO_NAMES.union(*(imported[component] for component in SHAREABLE))
    if names:
        return any(is_cxx(name) or proto_file(name) for name in names)
    # It links TensorFlow and imports nothing, so it embeds whatever it meant to use.
    return any(copy.is_exported for copy in copies[Component.MESSAGES]) or any(
        is_cxx(name) and defines_op(name) for copy in copies[Component.CORE] for name in copy.strong
    )


def _has_classes(case: Case, copy: Copy) -> bool:
    return any(
        "_default_instance_" in name or "::".join(scope(name)[:-1]) in case.target.messages
        for name in copy.strong
    )


def _runtime_crossing(
    case: Case, group: list[Binary], copies: list[Copy], imported: dict[Component, Names]
) -> Crossing | None:
    """For a protobuf runtime that comes without TensorFlow's messages."""
    if any(proto_file(name) for name in imported[Component.MESSAGES]):
        return Crossing("the wheel's own messages contain TensorFlow's")
    defined = sum(len(copy.strong) for copy in copies)
    if 0 < defined <= len(imported[Component.PROTOBUF]) and any(c.has_state for c in copies):
        return Crossing("it holds part of the runtime's state, and TensorFlow holds the rest")
    exported = any(copy.is_exported for copy in copies)
    if not exported and not any(copy.has_state for copy in copies):
        return None
    # Such a library may well use a few of TensorFlow's messages too, through TensorFlow's code.
    if any(case.contents[binary].own_messages for binary in group):
        return None
    if any(copy.by_strings for copy in copies):
        return None  # without symbols, messages of its own cannot be ruled out
    why = "the wheel has no messages of its own, so the runtime works on TensorFlow's"
    handles = any(map(is_message_use, imported[Component.MESSAGES]))
    if handles or passes_messages(case, imported[Component.CORE]):
        return Crossing(why)
    return Crossing(why, certain=False) if exported else None


def is_message_use(name: str) -> bool:
    return not _DESTRUCTOR.search(name) and "::".join(scope(name)[:2]) not in REGISTRATION_MESSAGES


def passes_messages(case: Case, functions: Names) -> bool:
    mentioned = {found for name in functions for found in _CLASS.findall(demangle(name))}
    return not case.target.messages.isdisjoint(mentioned.difference(REGISTRATION_MESSAGES))
