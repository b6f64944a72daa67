"""Whether a wheel goes through a bundler, and through which."""

import sys
from collections.abc import Sequence

from tfrepair.commands.common.results import Bundling
from tfrepair.facts.libraries import OF_THE_MACHINE
from tfrepair.facts.tensorflow import library_role
from tfrepair.hosts.needs import Needs
from tfrepair.hosts.target import Target, file_key
from tfrepair.loader import rules_for
from tfrepair.model import Binary, Names, Platform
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


def outside(binaries: Sequence[Binary], platform: Platform) -> Names:
    """Return the files that they link, and that are neither theirs nor the base system's."""
    paths = (name for binary in binaries for name in binary.needed)
    system = filter(rules_for(platform.format).is_system, paths)
    return Needs.of(binaries, platform).linked.difference(file_key(n, platform) for n in system)


def links_outside(binaries: Sequence[Binary], hosts: Sequence[Target]) -> bool:
    """Return whether they link a library that a bundler may bring in."""
    return any(
        not any(host.claims(name) or name in host.passed_on for host in hosts)
        and not (OF_THE_MACHINE.match(name) or library_role(name))
        for platform in {binary.platform for binary in binaries}
        for name in outside(binaries, platform)
    )
