"""How one package collides with those beside it, as a host that `fix` can repair it for."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from tfrepair.commands.beside.neighbours import Company, Gatherer
from tfrepair.commands.common.loading import Loaded
from tfrepair.commands.common.results import Examination, Options, WheelResult
from tfrepair.diagnose.collisions.collision import Collision
from tfrepair.diagnose.collisions.find import find_collisions
from tfrepair.hosts.requirement import python_version
from tfrepair.loader.installation import Installation
from tfrepair.loader.loads import Loads
from tfrepair.model import Finding, Platform, Policy, Severity, refusal
from tfrepair.model.remedy import Demand
from tfrepair.packages.installed import Installed, read_package
from tfrepair.packages.package import Package
from tfrepair.packages.unpacked import unpack
from tfrepair.repair.other_packages import Trial
from tfrepair.repair.plan import diagnose
from tfrepair.repair.remedies import Neighbours
from tfrepair.support.errors import InputError
from tfrepair.support.folders import new_folder


@dataclass
class Meeting:
    """A wheel, or loose libraries, as if installed in its company."""

    wheel: Package
    platform: Platform
    company: Company
    package: Installed
    loads: Loads
    policy: Policy
    has_tensorflow: bool  # it is diagnosed beside a TensorFlow as well

    @property
    def installation(self) -> Installation:
        return self.loads.installation

    @cached_property
    def collisions(self) -> list[Collision]:
        """Those that the wheel is a side of."""
        found = find_collisions(self.loads, self.policy, [self.package] * self.has_tensorflow)
        return [each for each in found if any(side.package is self.package for side in each.sides)]

    def target(self, *, separating: bool) -> Neighbours:
        demands = (self._demand(collision, separating) for collision in self.collisions)
        others = [each for each in self.installation.packages if each is not self.package]
        others.sort(key=lambda each: (each.key not in self.company.named, not each.libraries))
        releases = tuple((each.name, each.version) for each in others)
        return Neighbours(releases, tuple(demands), self.platform)

    def _demand(self, collision: Collision, separating: bool) -> Demand:
        side = next(side for side in collision.sides if side.package is self.package)
        demand = collision.demand(side, separating=separating)
        members = {self.wheel.installed_path(member): member for member in self.wheel.members}
        finding = replace(demand.finding, member=members.get(side.library.member))
        if collision.code == "static-libstdcxx" and not side.remedy:
            # Any C++ library disturbs that package, whose maintainers alone can end it.
            finding = replace(finding, severity=Severity.WARNING, at_source="")
        return demand._replace(finding=finding)

    def examine(self, loaded: Loaded, result: WheelResult, options: Options) -> Neighbours:
        """Add the diagnosis to the result, and return what to repair the wheel against."""
        target = self.target(separating=options.separate_pybind11)
        found = diagnose(loaded.all_binaries(), loaded.facts, target, self.policy)
        result.examinations.append(Examination(target, found))
        return target

    def objections(self, repaired: Package, scratch: Path) -> list[Finding]:
        """Put the written wheel in its place, and refuse it if an error remains or harm is done."""
        package = _installed(repaired, self.platform, self.company, scratch)
        installation = self.installation.replacing(self.package, package)
        arguments = (self.package, package, self.collisions, self.has_tensorflow)
        trial = Trial(self.loads, installation, *arguments)
        if harm := trial.harm():
            return [refusal(None, harm)]
        after = replace(self, wheel=repaired, package=package, loads=Loads(installation))
        findings = (demand.finding for demand in after.target(separating=True).demands)
        return [
            replace(refusal(f.member, f"a {f.code} would remain"), evidence=(f.message,))
            for f in findings
            if f.severity is Severity.ERROR
        ]


def meet(
    wheel: Package,
    platform: Platform,
    gatherer: Gatherer,
    policy: Policy,
    has_tensorflow: bool,
    scratch: Path,
) -> Meeting:
    """An installed release of the wheel's own project gives way to it."""
    company = gatherer.company(wheel, platform)
    package = _installed(wheel, platform, company, scratch)
    packages = [package, *(each for each in company.packages if each.key != package.key)]
    if len(packages) == 1:
        raise InputError("--beside names only this wheel's own project")
    installation = Installation(packages, platform.arch, company.interpreter(python_version(wheel)))
    return Meeting(wheel, platform, company, package, Loads(installation), policy, has_tensorflow)


def _installed(wheel: Package, platform: Platform, company: Company, scratch: Path) -> Installed:
    package = read_package(unpack(wheel, new_folder(scratch), company.home), platform)
    if package.error:
        raise InputError(package.error)
    return package
