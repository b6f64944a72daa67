"""Reading an installed package for the steps of `fix`."""

import os
from collections.abc import Sequence
from pathlib import Path

from tfrepair.commands.common.loading import Loaded, load
from tfrepair.commands.common.workers import Workers
from tfrepair.hosts.catalog import Catalog
from tfrepair.loader import rules_for
from tfrepair.model import Names, Platform
from tfrepair.packages.installed import Installed
from tfrepair.support.errors import InputError, describe


def load_package(
    package: Installed,
    platform: Platform,
    workers: Workers,
    catalogs: Sequence[Catalog] = (),
    scratch: Path | None = None,
) -> Loaded:
    """With `scratch` it can be edited there."""
    native = {member: [platform] for member in package.libraries}
    try:
        loaded = load(package, native, workers, catalogs, scratch=scratch)
    except OSError as error:
        raise InputError(describe(error)) from None
    loaded.facts = loaded.facts._replace(live_rpaths=_live_rpaths(package))
    return loaded


def _live_rpaths(package: Installed) -> Names:
    """Return those that lead to a folder on this machine, where something may be opened."""
    expand = rules_for("elf").expand
    return frozenset(
        rpath
        for member, file in package.elf_files.items()
        for rpath in file.linkage.rpaths
        if os.path.isdir(expand(rpath, package.place_of(member)) or "")  # noqa: PTH112
    )
