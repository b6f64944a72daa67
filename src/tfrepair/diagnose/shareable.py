"""What a host's profile lets a package share with it."""

from tfrepair.diagnose.case import Case
from tfrepair.diagnose.crossing import Crossing
from tfrepair.model import Binary, Component, Strategy


def shareable(
    case: Case, group: list[Binary], found: dict[Component, Crossing]
) -> dict[Component, Crossing]:
    """Return those of a group's crossings that may be acted on.

    With `core-state`, a copy of the host's own code is shared only if it has variables. One without
    does the same work wherever it runs, and may be the package's changed version.
    """
    allowed = set(case.target.profile.share)
    copies = (case.contents[binary].copies.get(Component.CORE) for binary in group)
    if "core-state" in allowed and any(copy and copy.has_state for copy in copies):
        allowed.add("core")
    return {
        component: crossing
        for component, crossing in found.items()
        if component.name.lower() in allowed
        or any(case.policy.strategy_for(binary, component) is Strategy.SHARE for binary in group)
    }
