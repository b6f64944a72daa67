"""An environment's faults: collisions between packages, and those of TensorFlow's users."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from tfrepair.commands.common.workers import Workers
from tfrepair.commands.doctor.contents import load_package
from tfrepair.commands.doctor.environment import Environment
from tfrepair.diagnose.collisions.collision import Collision
from tfrepair.diagnose.collisions.find import find_collisions
from tfrepair.diagnose.failures.fault import Fault
from tfrepair.diagnose.failures.loadability import find_unloadable
from tfrepair.diagnose.failures.suspects import find_suspects
from tfrepair.hosts.catalog import Catalog
from tfrepair.loader.global_loads import GLOBAL_MODE_SWITCH
from tfrepair.loader.installation import SYSTEM, Installation
from tfrepair.loader.loads import Loads
from tfrepair.loader.observed import ObservedLoads
from tfrepair.model import Finding, Policy, Severity
from tfrepair.model.run import Image
from tfrepair.packages.installed import Installed
from tfrepair.repair.plan import diagnose
from tfrepair.support.errors import InputError, TargetError


@dataclass
class Examined:
    loads: Loads
    collisions: list[Collision]
    # Of each package that is built on TensorFlow, as `check` would report its wheel.
    findings: dict[Installed, list[Finding]] = field(default_factory=dict)
    unreadable: dict[Installed, str] = field(default_factory=dict)
    policy: Policy = field(default_factory=Policy)
    users: list[Installed] = field(default_factory=list)  # of TensorFlow
    image: Image | None = None  # the process of a run that matters most

    @property
    def installation(self) -> Installation:
        return self.loads.installation

    @cached_property
    def unloadable(self) -> list[Fault]:
        """What cannot load even by itself. A library that another replaces is a collision."""
        replaced = {c.other.library for c in self.collisions if c.other.package is SYSTEM}
        return [
            fault
            for fault in find_unloadable(self.loads, self.users)
            if not self.policy.ignores(fault.finding.code, fault.finding.member or "")
            if fault.other not in replaced
        ]

    @cached_property
    def faults(self) -> list[Fault]:
        """All that is known without a run, the likeliest cause of a crash first."""
        ranked = [(collision.likelihood, Fault.of(collision)) for collision in self.collisions]
        # What cannot be repaired fails to load, with a message that names it: that is no crash.
        for package, findings in self.findings.items():
            ranked += [(85 if f.repair else 30, Fault(package, f)) for f in findings]
        ranked += [(30, fault) for fault in self.unloadable]
        ranked.sort(key=lambda r: (r[1].finding.severity is not Severity.ERROR, -r[0]))
        return [fault for _, fault in ranked]

    @cached_property
    def seen(self) -> ObservedLoads | None:
        return ObservedLoads(self.installation, self.image) if self.image else None

    @cached_property
    def suspects(self) -> list[Collision]:
        """The collisions that the loads of the run lead to."""
        return find_suspects(self.seen, self.policy, self.users) if self.seen else []

    def has_error(self, package: Installed) -> bool:
        involved = (c for c in self.collisions if any(s.package is package for s in c.sides))
        severities = {each.severity for each in involved}
        severities.update(finding.severity for finding in self.findings.get(package, ()))
        severities.update(f.finding.severity for f in self.unloadable if f.package is package)
        return Severity.ERROR in severities or package in self.unreadable


@dataclass
class Doctor:
    """One environment, and the means to examine it as it is or as it would be."""

    environment: Environment
    policy: Policy
    workers: Workers
    _known: dict[tuple[Installed, bool], list[Finding]] = field(default_factory=dict)

    @property
    def tensorflow_policy(self) -> Policy:
        """An exported libstdc++ is a collision like any other here."""
        return self.policy._replace(ignore=(*self.policy.ignore, "static-libstdcxx"))

    def examine_installed(self) -> Examined:
        """Read the environment as it is now, and examine it."""
        return self.examine(self.environment.read(self.workers))

    def examine(self, installation: Installation, image: Image | None = None) -> Examined:
        self.environment.progress("comparing the packages")
        loads = Loads(installation)
        users = list(self._tensorflow_users(loads))
        collisions = find_collisions(loads, self.policy, users, self.workers.start)
        examined = Examined(loads, collisions, policy=self.policy, users=users, image=image)
        examined.unreadable = {p: p.error for p in installation.packages if p.error}
        # Each release of TensorFlow is tested with what it requires.
        tensorflows = [package for package in installation.packages if package.is_tensorflow]
        tested = set().union(*map(installation.required_by, tensorflows))
        for package in (user for user in users if not user.error and user not in tested):
            if any(each in examined.unreadable for each in tensorflows):
                break
            try:
                examined.findings[package] = self._beside_tensorflow(installation, package)
            except InputError as error:
                examined.unreadable[package] = str(error)
            except TargetError as error:
                examined.unreadable |= dict.fromkeys(tensorflows, str(error))
        return examined

    def _tensorflow_users(self, loads: Loads) -> Iterator[Installed]:
        """Outside Linux, all are taken for users: there nothing else examines them."""
        is_linux, installation = self.environment.platform.format == "elf", loads.installation
        for package in installation.packages if self.environment.source else ():
            if package.libraries and not package.is_tensorflow:
                if not is_linux or any(map(loads.uses_tensorflow, installation.of[package])):
                    yield package

    def catalog(self, installation: Installation) -> Catalog:
        """Return that of its TensorFlow, which a cure may have put in local mode."""
        catalog = self.environment.catalog
        if any(GLOBAL_MODE_SWITCH in package.gone for package in installation.packages):
            return Catalog(replace(catalog.target, loads_globally=False))
        return catalog

    def _beside_tensorflow(self, installation: Installation, package: Installed) -> list[Finding]:
        catalog = self.catalog(installation)
        key = package, catalog.target.loads_globally
        if key not in self._known:
            self.environment.progress(f"examining {package}")
            loaded = load_package(package, self.environment.platform, self.workers, [catalog])
            found = diagnose(loaded.all_binaries(), loaded.facts, catalog, self.tensorflow_policy)
            self._known[key] = [f for f in found.findings if f.severity is not Severity.INFO]
        return self._known[key]
