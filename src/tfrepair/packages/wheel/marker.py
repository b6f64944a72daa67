"""The note in `.dist-info` that says a wheel was repaired, by what, and against what."""

import json
from collections.abc import Iterable, Mapping

from tfrepair.packages.wheel.archive import Wheel
from tfrepair.support import limits
from tfrepair.version import __version__


def marker_name(wheel: Wheel) -> str:
    return f"{wheel.dist_info}/tfrepair.json"


def marker(
    wheel: Wheel,
    targets: Iterable[str],
    libraries: Iterable[str],
    strategies: Mapping[str, Mapping[str, str]],
) -> bytes:
    """The wheel's marker with one more repair in it."""
    repair = {
        "tfrepair": __version__,
        "targets": list(targets),
        "libraries": sorted(libraries),
        "strategies": strategies,
    }
    document = {"schema": 1, "repairs": [*_earlier_repairs(wheel), repair]}
    return (json.dumps(document, indent=2) + "\n").encode()


def recorded_strategies(wheel: Wheel) -> dict[str, dict[str, str]]:
    """Return "isolate" or "share" for each member and component that the marker gives one for."""
    found: dict[str, dict[str, str]] = {}
    for repair in _earlier_repairs(wheel):
        strategies = repair.get("strategies") if isinstance(repair, dict) else None
        for member, by_component in strategies.items() if isinstance(strategies, dict) else ():
            if isinstance(by_component, dict):
                found.setdefault(member, {}).update(by_component)
    return found


def _earlier_repairs(wheel: Wheel) -> list[object]:
    member = wheel.members.get(marker_name(wheel))
    if member is None or member.size > limits.METADATA_BYTES:
        return []
    try:
        return list(json.loads(member.read())["repairs"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return []  # not a marker that any release wrote
