"""How one package collides with those beside it, as a host that `fix` can repair it for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path

from tfrepair import formats
from tfrepair.commands.beside.hosted import HostedTrial, without_absent
from tfrepair.commands.beside.neighbours import Company
from tfrepair.commands.common.loading import Loaded
from tfrepair.commands.common.results import Companions, Examination, Options, WheelResult
from tfrepair.diagnose.collisions.collision import Collision
from tfrepair.diagnose.collisions.find import find_collisions
from tfrepair.facts.initialisers import adds_file
from tfrepair.formats.outlines import declared
from tfrepair.hosts.requirement import python_version
from tfrepair.hosts.target import Target
from tfrepair.loader.installation import Installation, Library
from tfrepair.loader.loads import Loads
from tfrepair.model import Finding, Platform, Policy, Severity, refusal
from tfrepair.model.linkage import IMPORT
from tfrepair.model.remedy import Demand
from tfrepair.packages.installed import Installed, read_package
from tfrepair.packages.package import Package
from tfrepair.packages.unpacked import unpack
from tfrepair.repair.plan import diagnose
from tfrepair.repair.remedies import Neighbours
from tfrepair.support.errors import InputError
from tfrepair.support.folders import new_folder

_OF_COPIES = ("captured-symbols", "merged-state")


@dataclass
class Meeting:
    """A wheel, or loose libraries, as if installed in its company."""

    wheel: Package
    platform: Platform
    company: Company
    package: Installed
    loads: Loads
    policy: Policy
    hosts: Sequence[Target]  # beside which it is diagnosed as well
    is_named: bool  # `--beside` was given, and the company is more than the command's wheels

    @property
    def has_tensorflow(self) -> bool:
        return any(host.is_tensorflow for host in self.hosts)

    @property
    def strangers(self) -> list[Installed]:
        """The packages beside it that are not its hosts."""
        hosts = {host.distribution for host in self.hosts if not host.is_tensorflow}
        return [
            p for p in self.installation.packages if p is not self.package and p.key not in hosts
        ]

    @property
    def installation(self) -> Installation:
        return self.loads.installation

    @cached_property
    def collisions(self) -> list[Collision]:
        """Those that the wheel is a side of."""
        found = find_collisions(self.loads, self.policy, [self.package] * self.has_tensorflow)
        found = [each for each in found if any(side.package is self.package for side in each.sides)]
        return [each for each in found if not self._is_for_host(each)]

    def _is_for_host(self, collision: Collision) -> bool:
        """Return whether it is about a copy of a host's code, which that diagnosis decides on."""
        own = next(side.library for side in collision.sides if side.package is self.package)
        others = {side.package.key for side in collision.sides}
        return any(
            collision.code in _OF_COPIES
            or (host.profile.is_known and host.profile.role(own.member))
            for host in self.hosts
            if host.distribution in others and not host.is_tensorflow
        )

    def borrowed(self) -> dict[str, str]:
        """Return what the packages that link the wheel's libraries take from them, and who does."""
        found = {}
        for other, process in self.loads.alone.items():
            users = process.libraries if self.loads.is_built_on(other, self.package) else ()
            for user in (library for library in users if library.package is other):
                for provider, rows, _ in process.by_provider(user, user.linkage.rows(IMPORT)):
                    if provider and provider.package is self.package:
                        found.update(dict.fromkeys(user.linkage.names(rows), str(user)))
        return found

    def registered(self) -> dict[str, str]:
        """Return what the packages beside it add to a host's registry of .proto files, and who."""
        found = {}
        for other in (each for each in self.strangers if each.key not in self.company.release):
            for library in () if other.is_tensorflow else self.installation.of[other]:
                needed = product(self.hosts, library.linkage.needed)
                if any(host.claims(name) for host, name in needed):
                    found.update(dict.fromkeys(self._entries(library), str(library)))
        return found

    def _entries(self, library: Library) -> list[str]:
        """One that has a runtime of its own does not import the function that adds a file."""
        if not any(map(adds_file, library.linkage.names(library.linkage.rows(IMPORT)))):
            return []
        exports = formats.handler("elf").exports(library.contents.data, self.platform.arch)
        return [entry for each in exports.descriptors for entry in (each.file, *declared(each))]

    def target(self, *, separating: bool) -> Neighbours:
        demands = (self._demand(collision, separating) for collision in self.collisions)
        others = [each for each in self.installation.packages if each is not self.package]
        others.sort(key=lambda each: (each.key not in self.company.named, not each.libraries))
        releases = tuple((each.name, each.version) for each in others)
        return (Neighbours if self.is_named else Companions)(
            releases, tuple(demands), self.platform
        )

    def _demand(self, collision: Collision, separating: bool) -> Demand:
        side = next(side for side in collision.sides if side.package is self.package)
        demand = collision.demand(side, separating=separating)
        members = {self.wheel.installed_path(member): member for member in self.wheel.members}
        finding = demand.finding._replace(member=members.get(side.library.member))
        if collision.code == "static-libstdcxx" and not side.remedy:
            # Any C++ library disturbs that package, whose maintainers alone can end it.
            finding = finding._replace(severity=Severity.WARNING, at_source="")
        is_unasked = any(each.package.key in self.company.release for each in collision.sides)
        if is_unasked and not demand.remedy and not self.is_named:
            # Nothing says that the two are ever used together, and each is as it was built.
            finding = finding._replace(severity=Severity.WARNING)
        return demand._replace(finding=finding)

    def examine(self, loaded: Loaded, result: WheelResult, options: Options) -> list[Neighbours]:
        """Add the diagnosis to the result, and return what to repair the wheel against."""
        target = self.target(separating=options.separate_pybind11)
        if not (self.is_named or target.demands):
            return []
        found = diagnose(loaded.all_binaries(), loaded.facts, target, self.policy)
        result.examinations.append(Examination(target, found))
        return [target]

    def objections(self, repaired: Package, scratch: Path) -> list[Finding]:
        """Put the written wheel in its place, and refuse it if an error remains or harm is done."""
        package = _installed(repaired, self.platform, self.company, self.hosts, scratch)
        installation = self.installation.replacing(self.package, package)
        arguments = (self.package, package, self.collisions, self.has_tensorflow)
        trial = HostedTrial(self.loads, installation, *arguments, hosts=self.hosts)
        if harm := trial.harm():
            apart = "if they are never used together, repair each with a command of its own"
            return [refusal(None, harm) if self.is_named else refusal(None, harm, apart)]
        after = replace(self, wheel=repaired, package=package, loads=Loads(installation))
        known = {each.key for each in self.collisions if each.severity is Severity.ERROR}
        for each in after.collisions if not self.is_named else ():
            if each.severity is Severity.ERROR and each.key not in known:
                reason = f"the repair would bring a {each.code} with another wheel of this command"
                return [refusal(None, reason)._replace(evidence=(each.message,))]
        findings = (demand.finding for demand in after.target(separating=self.is_named).demands)
        return [
            refusal(f.member, f"a {f.code} would remain")._replace(evidence=(f.message,))
            for f in findings
            if f.severity is Severity.ERROR
        ]


def meet(
    wheel: Package,
    platform: Platform,
    company: Company,
    policy: Policy,
    hosts: Sequence[Target],
    scratch: Path,
    *,
    is_named: bool,
) -> Meeting:
    """An installed release of the wheel's own project gives way to it."""
    package = _installed(wheel, platform, company, hosts, scratch)
    packages = [package, *(each for each in company.packages if each.key != package.key)]
    if len(packages) == 1:
        raise InputError("--beside names only this wheel's own project")
    installation = Installation(packages, platform.arch, company.interpreter(python_version(wheel)))
    return Meeting(wheel, platform, company, package, Loads(installation), policy, hosts, is_named)


def _installed(
    wheel: Package, platform: Platform, company: Company, hosts: Sequence[Target], scratch: Path
) -> Installed:
    package = read_package(unpack(wheel, new_folder(scratch), company.home), platform)
    if package.error:
        raise InputError(package.error)
    present = {each.key for each in company.packages}
    has_tensorflow = any(each.is_tensorflow for each in company.packages)
    absent = [
        h for h in hosts if not (has_tensorflow if h.is_tensorflow else h.distribution in present)
    ]
    return without_absent(package, absent)
