"""Every collision in one installation: each is a difference from what a package gets alone."""

from collections.abc import Collection

from tfrepair.diagnose.collisions.captures import find_captures
from tfrepair.diagnose.collisions.collision import Collision
from tfrepair.diagnose.collisions.meetings import Names
from tfrepair.diagnose.collisions.registries import find_registries
from tfrepair.diagnose.collisions.runtimes import find_allocators, find_runtimes
from tfrepair.diagnose.collisions.sonames import find_sonames
from tfrepair.diagnose.collisions.system_libraries import find_captured_system
from tfrepair.diagnose.collisions.unique import find_unique
from tfrepair.loader.drivers import Drivers
from tfrepair.loader.loads import Loads
from tfrepair.model import Policy, Severity
from tfrepair.packages.installed import Installed
from tfrepair.support.starting import Start, in_turn


def find_collisions(
    loads: Loads, policy: Policy, users: Collection[Installed] = (), start: Start = in_turn
) -> list[Collision]:
    """Return those that the user does not ignore, the likeliest cause of a crash first.

    `users` are diagnosed beside TensorFlow as well, which tells whether a copy of its code must be
    shared or isolated. Their copies are left to that.
    """
    registries = find_registries(loads, start)
    drivers = Drivers(loads)
    names = Names(loads, drivers)
    found = [
        *find_sonames(loads),
        *find_captures(loads, names, drivers),
        *find_runtimes(loads, names),
        *find_allocators(loads),
        *find_captured_system(loads, names),
        *find_unique(loads, names),
        *registries,
    ]
    # Several places in one package may open the same library.
    distinct: dict[tuple[str, str], Collision] = {}
    for collision in sorted(found, key=lambda c: c.severity is not Severity.ERROR):
        distinct.setdefault((collision.code, collision.message), collision)
    wanted = (
        collision
        for collision in distinct.values()
        if not any(policy.ignores(collision.code, side.library.member) for side in collision.sides)
        if collision.code not in ("exposed-copy", "merged-state")
        or not (collision.harmed.library.package in users and collision.other.package.is_tensorflow)
    )
    return sorted(wanted, key=lambda c: (c.severity is not Severity.ERROR, -c.likelihood, c.key))
