"""Where each symbol of a wheel is meant to be bound.

What a repair did is read from the libraries and the marker. What a repair has yet to do comes
from the errors that `check` would report.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tfrepair.formats.elf.slots import Slot
from tfrepair.hosts.catalog import Catalog
from tfrepair.model import NO_NAMES, Binary, Component, Finding, Names, Severity, mark
from tfrepair.symbols.names import ISOLATED


@dataclass(frozen=True)
class Intention:
    """Of one library's symbols."""

    isolated: Names  # these must not reach host
    shared: Names  # these must
    own: Names  # those that some library of the wheel defines


def intentions(
    binaries: Sequence[Binary],
    slots: Mapping[str, Sequence[Slot]],
    findings: Sequence[Finding],
    recorded: Mapping[str, Mapping[str, str]],
    catalog: Catalog,
) -> dict[str, Intention]:
    """Return the intention for each member that has `slots`. `recorded` is the marker's account."""
    exported = NO_NAMES.union(*(binary.exports for binary in binaries))
    inline = NO_NAMES.union(*(binary.weak for binary in binaries))
    result = {}
    for binary in (binary for binary in binaries if binary.member in slots):
        strategies = recorded.get(binary.member, {})
        names = frozenset(slot.name for slot in slots[binary.member])
        private = catalog.provided(frozenset(s.name for s in slots[binary.member] if s.private))
        isolated = private.union(filter(ISOLATED.search, names))
        imported = catalog.duplicates(binary.imports | binary.optional_imports)
        # An inline function may come from whichever library compiled it.
        shared = NO_NAMES.union(*(imported[c] for c in _shared(binary, strategies))) - inline
        for finding in findings:
            promised = finding.component and finding.component.value in strategies
            if finding.member == binary.member and (promised or finding.severity is Severity.ERROR):
                if finding.code == "exposed-copy":
                    isolated |= finding.symbols
                elif finding.code == "split-runtime":
                    shared |= finding.symbols
        own = names & exported | isolated
        result[binary.member] = Intention(isolated & names, (shared & names) - isolated, own)
    return result


def _shared(binary: Binary, strategies: Mapping[str, str]) -> list[Component]:
    """A relinked library carries marks, which loose ones and older markers need."""
    return [
        component
        for component in Component
        if strategies.get(component.value) == "share" or mark("retired", component) in binary.marks
    ]
