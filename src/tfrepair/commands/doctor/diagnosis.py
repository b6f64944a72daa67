"""An environment's faults: collisions between packages, and those of TensorFlow's users."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from tfrepair.commands.common.workers import Workers
from tfrepair.commands.doctor.contents import load_package
from tfrepair.commands.doctor.environment import Environment
from tfrepair.diagnose.collisions.collision import Collision
from tfrepair.diagnose.collisions.find import find_collisions
from tfrepair.hosts.catalog import Catalog
from tfrepair.loader.global_scope import GLOBAL_MODE_SWITCH, is_tensorflow, uses_tensorflow
from tfrepair.loader.installation import Installation
from tfrepair.model import Finding, Policy, Severity
from tfrepair.packages.installed import Package
from tfrepair.repair.plan import diagnose
from tfrepair.support.errors import InputError


@dataclass
class Examined:
    installation: Installation
    collisions: list[Collision]
    # Of each package that is built on TensorFlow, as `check` would report its wheel.
    findings: dict[Package, list[Finding]] = field(default_factory=dict)
    unreadable: dict[Package, str] = field(default_factory=dict)

    def has_error(self, package: Package) -> bool:
        involved = (c for c in self.collisions if any(s.package is package for s in c.sides))
        severities = {each.severity for each in involved}
        severities.update(finding.severity for finding in self.findings.get(package, ()))
        return Severity.ERROR in severities or package in self.unreadable


@dataclass
class Doctor:
    """One environment, and the means to examine it as it is or as it would be."""

    environment: Environment
    policy: Policy
    workers: Workers
    _known: dict[tuple[Package, bool], list[Finding]] = field(default_factory=dict)

    @property
    def tensorflow_policy(self) -> Policy:
        """An exported libstdc++ is a collision like any other here."""
        return replace(self.policy, ignore=(*self.policy.ignore, "static-libstdcxx"))

    def examine_installed(self) -> Examined:
        """Read the environment as it is now, and examine it."""
        return self.examine(self.environment.read(self.workers))

    def examine(self, installation: Installation) -> Examined:
        self.environment.progress("comparing the packages")
        users = list(self.tensorflow_users(installation))
        collisions = find_collisions(installation, self.policy, users, self.workers.start)
        examined = Examined(installation, collisions)
        examined.unreadable = {p: p.error for p in installation.packages if p.error}
        # Each release of TensorFlow is tested with what it requires.
        tensorflows = filter(is_tensorflow, installation.packages)
        tested = set().union(*map(installation.required_by, tensorflows))
        for package in (user for user in users if not user.error and user not in tested):
            try:
                examined.findings[package] = self._beside_tensorflow(installation, package)
            except InputError as error:
                examined.unreadable[package] = str(error)
        return examined

    def tensorflow_users(self, installation: Installation) -> Iterator[Package]:
        """Outside Linux, all are taken for users: there nothing else examines them."""
        for package in installation.packages if self.environment.source else ():
            if package.libraries and not is_tensorflow(package):
                is_linux = self.environment.platform.format == "elf"
                if not is_linux or any(
                    uses_tensorflow(installation, x) for x in installation.of[package]
                ):
                    yield package

    def catalog(self, installation: Installation) -> Catalog:
        """Return that of its TensorFlow, which a cure may have put in local mode."""
        catalog = self.environment.catalog
        if any(GLOBAL_MODE_SWITCH in package.gone for package in installation.packages):
            return Catalog(replace(catalog.target, loads_globally=False))
        return catalog

    def _beside_tensorflow(self, installation: Installation, package: Package) -> list[Finding]:
        catalog = self.catalog(installation)
        key = package, catalog.target.loads_globally
        if key not in self._known:
            self.environment.progress(f"examining {package}")
            loaded = load_package(self.environment, package, [catalog.target], self.workers)
            found = diagnose(loaded.all_binaries(), loaded.facts, catalog, self.tensorflow_policy)
            self._known[key] = [f for f in found.findings if f.severity is not Severity.INFO]
        return self._known[key]
