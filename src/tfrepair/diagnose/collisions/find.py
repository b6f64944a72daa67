"""Every kind of collision in one installation."""

from collections.abc import Collection

from tfrepair.diagnose.collisions.allocators import find_allocators
from tfrepair.diagnose.collisions.captures import find_captures
from tfrepair.diagnose.collisions.collision import Collision
from tfrepair.diagnose.collisions.registries import find_registries
from tfrepair.diagnose.collisions.runtimes import find_runtimes
from tfrepair.diagnose.collisions.sonames import find_sonames
from tfrepair.diagnose.collisions.unique import find_unique
from tfrepair.loader.global_scope import find_hosts, is_tensorflow
from tfrepair.loader.installation import Installation
from tfrepair.model import Policy, Severity
from tfrepair.packages.installed import Package
from tfrepair.support.starting import Start, in_turn


def find_collisions(
    installation: Installation,
    policy: Policy,
    users: Collection[Package] = (),
    start: Start = in_turn,
) -> list[Collision]:
    """Return those that the user does not ignore, the likeliest cause of a crash first.

    `users` are diagnosed beside TensorFlow as well, which tells whether a copy of its code must be
    shared or isolated. Their copies are left to that.
    """
    registries = find_registries(installation, start)
    hosts = find_hosts(installation)
    found = [
        *find_sonames(installation),
        *find_captures(installation, hosts),
        *find_runtimes(installation, hosts),
        *find_allocators(installation, hosts),
        *find_unique(installation),
        *registries,
    ]
    wanted = (
        collision
        for collision in found
        if not any(policy.ignores(collision.code, side.library.member) for side in collision.sides)
        if collision.code not in ("exposed-copy", "merged-state")
        or not (
            collision.harmed.library.package in users and is_tensorflow(collision.other.package)
        )
    )
    return sorted(wanted, key=lambda c: (c.severity is not Severity.ERROR, -c.likelihood, c.key))
