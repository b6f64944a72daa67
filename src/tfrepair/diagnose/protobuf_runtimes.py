"""The protobuf runtimes that a wheel embeds, and whose messages each works on."""

from collections.abc import Iterable
from typing import NamedTuple

from tfrepair.diagnose.case import Case
from tfrepair.facts.tensorflow import REGISTRATION_MESSAGES
from tfrepair.model import NO_NAMES, Binary, Component, Copy, Names, mark
from tfrepair.support.patterns import regex
from tfrepair.symbols.components import mentions_protobuf, proto_file
from tfrepair.symbols.names import demangle, scope

_DESTRUCTOR = regex(r"D[012]Ev$|^\?\?1")
_CLASS = regex(r"\w+(?:::\w+)+")
_BUILT_IN = ("google::protobuf::", "pb::")


class Runtime(NamedTuple):
    """The copies of protobuf that the loader makes one runtime, and what their callers do."""

    copies: list[Copy]
    imported: dict[Component, Names]  # by its callers, from the host
    uses: Names  # those imports that work on a message
    borrowed: Names  # parts of the runtime that it lacks, and takes from the host
    own_messages: bool  # the wheel has messages of its own for it
    own_protos: Names  # the files of those that it registers
    registered: Names  # those files, and what they declare
    legible: bool  # if the wheel had, they would show


def runtimes(case: Case, group: list[Binary]) -> list[Runtime]:
    """Return the runtimes in libraries that are loaded together."""
    loader = case.loader
    holders = [binary for binary in group if Component.PROTOBUF in case.contents[binary].copies]
    if case.rules.searches:  # a lookup by any of them may end in any of the copies
        return [_runtime(case, holders, group, group)] if holders else []
    return [
        _runtime(case, [holder], _importers(case, holder), loader.loaded_by[holder])
        for holder in holders
        if mark("retired", Component.PROTOBUF) not in holder.marks
    ]


def _importers(case: Case, holder: Binary) -> list[Binary]:
    """Return `holder`, and the libraries that import a part of protobuf from it."""
    return [
        user
        for user in case.loader.loaded_by[holder]
        if user is holder or any(map(mentions_protobuf, user.imports & holder.exports))
    ]


def _runtime(
    case: Case, holders: list[Binary], callers: list[Binary], users: list[Binary]
) -> Runtime:
    imported = case.catalog.split(imports_of(case, callers))
    uses = _uses(imported)
    if not case.rules.searches:  # then protobuf's own functions were asked of the host by name
        uses |= imported[Component.PROTOBUF]
    return Runtime(
        [case.contents[holder].copies[Component.PROTOBUF] for holder in holders],
        imported,
        uses,
        _borrowed(case, holders),
        own_messages=any(_has_own_messages(case, user) for user in users),
        own_protos=NO_NAMES.union(*(case.contents[user].own_protos for user in users)),
        registered=NO_NAMES.union(*(case.contents[user].registered for user in users)),
        legible=all(_shows_messages(case, holder) for holder in holders),
    )


def _borrowed(case: Case, holders: list[Binary]) -> Names:
    """Return what code that is linked to a copy with state imports of the host's runtime.

    The linker leaves a name undefined only if the copy lacks it, so a whole runtime imports none.
    """
    copies = {holder: case.contents[holder].copies[Component.PROTOBUF] for holder in holders}
    callers = [user for h in holders if copies[h].has_state for user in _importers(case, h)]
    names = case.catalog.split(imports_of(case, callers))[Component.PROTOBUF]
    # A library that does not link the copy may still find it, through the one that loads both.
    names = names.difference(*(copy.exported for copy in copies.values()))
    return runtime_parts(names)


def runtime_parts(names: Names) -> Names:
    """Return those that are protobuf's own, and not templates that mention it."""
    return frozenset(n for n in names if scope(n)[:2] == ("google", "protobuf") or proto_file(n))


def needing_its_runtime(case: Case, imports: Names) -> Names:
    """Return those of these imports from the host that work only with its protobuf."""
    parts = case.catalog.split(imports)
    return runtime_parts(parts[Component.PROTOBUF]) | _uses(parts)


def _uses(imported: dict[Component, Names]) -> Names:
    """Return the imports that are a message's, or whose signature has one of protobuf's types."""
    others = (
        names
        for component, names in imported.items()
        if component not in (Component.PROTOBUF, Component.MESSAGES)
    )
    handing = (name for names in others for name in names if mentions_protobuf(name))
    return frozenset([*filter(_is_message_use, imported[Component.MESSAGES]), *handing])


def imports_of(case: Case, binaries: Iterable[Binary]) -> Names:
    """Return all that these libraries import from the host."""
    return NO_NAMES.union(*(case.loader.from_host[binary] for binary in binaries))


def _has_own_messages(case: Case, binary: Binary) -> bool:
    classes = binary.message_types - case.target.messages
    return case.contents[binary].own_messages or any(not c.startswith(_BUILT_IN) for c in classes)


def _shows_messages(case: Case, holder: Binary) -> bool:
    """Return whether symbols, type information or descriptors would show its messages."""
    if not holder.stripped or holder.message_types or holder.protobuf_registry:
        return True
    # Where the loader searches, a library exports by default: its messages, if its runtime.
    return case.rules.searches and not case.contents[holder].copies[Component.PROTOBUF].by_strings


def _is_message_use(name: str) -> bool:
    return not _DESTRUCTOR.search(name) and "::".join(scope(name)[:2]) not in REGISTRATION_MESSAGES


def passes_messages(case: Case, functions: Names) -> bool:
    """Return whether one of the host's messages is in the signature of one of these functions."""
    mentioned = {found for name in functions for found in _CLASS.findall(demangle(name))}
    return not case.target.messages.isdisjoint(mentioned.difference(REGISTRATION_MESSAGES))
