"""The `shared-registry` finding: what a repair puts in the host's process-wide registries."""

from tfrepair.diagnose.case import Case
from tfrepair.model import NO_NAMES, Binary, Component, Finding, Severity
from tfrepair.support.words import listed

_LISTED = 4  # in the message; the evidence has them all


def report_registries(case: Case) -> None:
    """Name the wheel's own .proto files and flags that move. Sharing must be planned by now."""
    for binary in case.binaries:
        contents = case.contents[binary]
        files = contents.own_protos if _moves(case, binary, Component.PROTOBUF) else NO_NAMES
        flags = contents.own_flags if _moves(case, binary, Component.ABSEIL) else NO_NAMES
        if entries := [*sorted(files), *sorted(flags)]:
            finding = Finding(
                "shared-registry",
                Severity.WARNING,
                binary.member,
                f"Python will abort if another package registers the same name: once repaired, it"
                f" registers {listed(entries, _LISTED)} with {case.host}.",
                at_source="give each a path or a prefix that only this project uses",
                evidence=tuple(entries) if len(entries) > _LISTED else (),
            )
            case.report(finding)


def _moves(case: Case, binary: Binary, component: Component) -> bool:
    """Return whether the copy that this library registers with gives way to the host's."""
    if binary.executable:
        return False
    for sibling in case.loader.scopes[binary].siblings:
        edit, copy = case.edit_of(sibling), case.contents[sibling].copies.get(component)
        if copy:
            return edit.share is not None and not copy.strong.isdisjoint(edit.share.strong)
        if edit.remove_needed and component is Component.PROTOBUF:
            return True
    return False
