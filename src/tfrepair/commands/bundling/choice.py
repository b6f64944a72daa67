"""Whether a wheel goes through a bundler, and through which."""

import sys

from tfrepair.commands.common.results import Bundling
from tfrepair.packages.wheel.archive import Wheel
from tfrepair.packages.wheel.marker import marker_name

_TOOLS = {
    "elf": ("auditwheel", "linux"),
    "macho": ("delocate-wheel", "darwin"),
    "pe": ("delvewheel", "win32"),
}


def bundler_for(wheel: Wheel, choices: Bundling, system: str = sys.platform) -> str | None:
    if choices.wanted is False or not (kind := wheel.binary_format):
        return None
    tool, home = _TOOLS[kind]
    if choices.wanted or {"elf": choices.plat, "macho": choices.require_archs}.get(kind):
        return tool
    if kind == "elf":
        unbundled = any(tag.platform.startswith("linux_") for tag in wheel.tags)
    else:  # no tag tells, but a wheel that tfrepair or delvewheel wrote says so
        unbundled = wheel.members.keys().isdisjoint(
            (marker_name(wheel), f"{wheel.dist_info}/DELVEWHEEL")
        )
    return tool if unbundled and system == home else None
