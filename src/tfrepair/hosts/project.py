"""The project that a wheel was built from, and the hosts that its build asked for."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tfrepair.facts.profiles import Profile
from tfrepair.hosts.requirement import Wanted, python_version, wanted_by
from tfrepair.model import Platform
from tfrepair.packages.package import Package
from tfrepair.packages.requirements import read_requirement
from tfrepair.support.toml import look_up, read_toml


def under_cibuildwheel() -> bool:
    """It sets this on every platform, and passes it into its containers."""
    return os.environ.get("CIBUILDWHEEL") == "1"


class Project(NamedTuple):
    name: str | None = None  # None if only its setup.py says, and then any wheel may be its own
    build_requires: tuple[Requirement, ...] = ()

    @staticmethod
    def read(file: Path) -> Project:
        """What is malformed is left out: judging these tables is the build's job."""
        document = read_toml(file)
        name, lines = (
            look_up(document, "project", "name"),
            look_up(document, "build-system", "requires"),
        )
        read = (
            read_requirement(str(line))[0] for line in (lines if isinstance(lines, list) else ())
        )
        return Project(canonicalize_name(str(name)) if name else None, tuple(filter(None, read)))

    def built_with(self, wheel: Package, platform: Platform, profile: Profile) -> Wanted:
        """It names nothing for another project's wheel."""
        own = self.name in (None, wheel.name)
        return wanted_by(
            self.build_requires if own else (), platform, python_version(wheel), profile
        )
