"""How a library's copy and the host's can stand in for each other, as the loader model shows."""

from enum import Enum, auto
from typing import NamedTuple

from tfrepair.diagnose.case import Case
from tfrepair.diagnose.global_libraries import may_be_global
from tfrepair.model import NO_NAMES, Binary, Component, Copy, Names, Severity
from tfrepair.symbols.names import examples

# From here on protobuf's objects hold an absl::Mutex, where they held a std::mutex.
_WITH_ABSEIL = "4.22 or later"
_SELF_CONTAINED = (Component.ABSEIL, Component.GRPC, Component.LLVM)


class Mixing(Enum):
    CAPTURED = auto()  # a global host answers the library's references
    CAPTURING = auto()  # the library is loaded first, and answers the host's
    MERGED = auto()  # weak definitions are one across the process


class Exposure(NamedTuple):
    names: Names
    severity: Severity
    mixing: Mixing
    evidence: tuple[str, ...] = ()


def is_open(case: Case, binary: Binary, copy: Copy) -> bool:
    """Return whether a lookup from outside can end in this copy.

    dyld's can also end in the weak definitions that the headers of a hidden copy left exported.
    """
    if copy.is_exported or case.format != "macho":
        return copy.is_exported
    if copy.component is Component.PROTOBUF:
        return bool(copy.exported)
    return copy.component in _SELF_CONTAINED and not copy.exported.isdisjoint(binary.state)


def capturing(case: Case, binary: Binary, names: Names) -> Names:
    """Return those of its exports that the host takes from it, if it is loaded before that.

    A library that uses the host links it once it is repaired, and so is ahead of it.
    """
    loader, found = case.loader, NO_NAMES
    for root in loader.loaded_by[binary] if names else ():
        links = root in loader.users or case.edit_of(root).share or loader.scopes[root].of_host
        is_ahead = bool(links or case.rules.two_level or may_be_global(case, root))
        if is_ahead and not root.executable and found != names:
            found |= loader.capturing(binary, names - found, root)
    return found


def exposure(
    case: Case, binary: Binary, names: Names, offered: Names, copy: Copy | None
) -> Exposure | None:
    """Return the worse way in which these names mix. `offered` are those that the host takes."""
    if not case.rules.searches:
        return None
    captured = case.loader.captured(binary, names) if names else NO_NAMES
    if case.rules.two_level:
        return _merged(case, binary, captured | offered, copy) if captured or offered else None
    if not case.target.is_tensorflow:
        captured = _by_global_libraries(case, captured)
    if captured:
        is_global = any(map(case.target.is_global, case.catalog.providers(captured)))
        severity = Severity.ERROR if is_global else Severity.WARNING
        return Exposure(captured, severity, Mixing.CAPTURED)
    return Exposure(offered, Severity.WARNING, Mixing.CAPTURING) if offered and copy else None


def _by_global_libraries(case: Case, names: Names) -> Names:
    """Only TensorFlow is known to be built both ways, so for any other host this build counts."""
    lent = filter(case.target.is_global, case.target.index.libraries)
    return case.catalog.within([*lent], names)


def _merged(case: Case, binary: Binary, names: Names, copy: Copy | None) -> Exposure:
    if not (state := names & binary.state):
        return Exposure(names, Severity.WARNING, Mixing.MERGED)
    shown = frozenset(name for name in state if not name.startswith("_ZGV")) or state
    evidence = (f"both copies would use the same {examples(shown)}",)
    own, theirs = binary.protobuf_generation, case.target.index.protobuf_generation
    is_protobuf = copy is not None and copy.component is Component.PROTOBUF
    if not (is_protobuf and own and theirs) or (own == _WITH_ABSEIL) == (theirs == _WITH_ABSEIL):
        return Exposure(names, Severity.WARNING, Mixing.MERGED, evidence)
    clash = (
        f"protobuf: {own} here, {case.target.protobuf or theirs} in {case.host};"
        " one locks it with a std::mutex and the other with an absl::Mutex"
    )
    return Exposure(names, Severity.ERROR, Mixing.MERGED, (*evidence, clash))
