"""How one wheel collides with the packages beside it, as a target that `fix` can repair it for."""

from dataclasses import dataclass, replace
from pathlib import Path

from tfrepair.commands.beside.neighbours import Company, Gatherer
from tfrepair.commands.common.loading import Loaded
from tfrepair.commands.common.results import Examination, Options, WheelResult
from tfrepair.diagnose.collisions.aftermath import harm_done
from tfrepair.diagnose.collisions.collision import Collision
from tfrepair.diagnose.collisions.find import find_collisions
from tfrepair.hosts.catalog import Catalog
from tfrepair.hosts.requirement import python_version
from tfrepair.loader.dependents import dependents_mentions
from tfrepair.loader.installation import Installation
from tfrepair.model import Finding, Platform, Policy, Severity, refusal
from tfrepair.model.mentions import Mentions
from tfrepair.model.remedy import Demand
from tfrepair.packages.installed import Package, read_package
from tfrepair.packages.unpacked import unpack
from tfrepair.packages.wheel.archive import Wheel
from tfrepair.repair.plan import diagnose
from tfrepair.repair.remedies import Neighbours
from tfrepair.support.errors import InputError
from tfrepair.support.folders import new_folder


@dataclass
class Meeting:
    """A wheel as if it were installed in its company."""

    wheel: Wheel
    platform: Platform
    company: Company
    package: Package
    installation: Installation
    policy: Policy
    has_tensorflow: bool  # it is diagnosed beside a TensorFlow as well

    def collisions(self) -> list[Collision]:
        """Return those that the wheel is a side of."""
        found = find_collisions(
            self.installation, self.policy, [self.package] * self.has_tensorflow
        )
        return [each for each in found if any(side.package is self.package for side in each.sides)]

    def target(self, *, separating: bool) -> Neighbours:
        demands = (self._demand(collision, separating) for collision in self.collisions())
        others = [each for each in self.installation.packages if each is not self.package]
        others.sort(key=lambda each: (each.key not in self.company.named, not each.libraries))
        releases = [(each.name, each.version) for each in others]
        return Neighbours.of(releases, demands, self.platform, "--beside")

    def _demand(self, collision: Collision, separating: bool) -> Demand:
        side = next(side for side in collision.sides if side.package is self.package)
        demand = collision.demand(side, separating=separating)
        members = {self.wheel.installed_path(member): member for member in self.wheel.members}
        finding = replace(demand.finding, member=members.get(side.library.member))
        if collision.code == "static-libstdcxx" and not side.remedy:
            # Any C++ library disturbs that package, whose maintainers alone can end it.
            finding = replace(finding, severity=Severity.WARNING, at_source="")
        return demand._replace(finding=finding)

    def examine(self, loaded: Loaded, result: WheelResult, options: Options) -> Catalog:
        """Add the diagnosis to the result, and return what to repair the wheel against."""
        catalog = Catalog(target := self.target(separating=options.separate_pybind11))
        if any(demand.remedy for demand in target.demands):
            others = dependents_mentions(self.installation, self.package)
            mentions = Mentions.of_all([loaded.facts.mentions, others])
            loaded.facts = replace(loaded.facts, mentions=mentions)
        found = diagnose(loaded.all_binaries(), loaded.facts, catalog, self.policy)
        result.examinations.append(Examination(catalog.target, found))
        return catalog

    def objections(self, repaired: Wheel, scratch: Path) -> list[Finding]:
        """Put the written wheel in its place, and refuse it if an error remains or harm is done."""
        package = _installed(repaired, self.platform, scratch)
        installation = self.installation.replacing(self.package, package)
        if harm := harm_done(self.installation, installation, self.package, package):
            return [refusal(None, harm)]
        after = replace(self, wheel=repaired, package=package, installation=installation)
        findings = (demand.finding for demand in after.target(separating=True).demands)
        return [
            replace(refusal(f.member, f"a {f.code} would remain"), evidence=(f.message,))
            for f in findings
            if f.severity is Severity.ERROR
        ]


def meet(
    wheel: Wheel,
    platform: Platform,
    gatherer: Gatherer,
    policy: Policy,
    has_tensorflow: bool,
    scratch: Path,
) -> Meeting:
    """An installed release of the wheel's own project gives way to it."""
    company, package = gatherer.company(wheel, platform), _installed(wheel, platform, scratch)
    packages = [package, *(each for each in company.packages if each.key != package.key)]
    if len(packages) == 1:
        raise InputError("--beside names only this wheel's own project")
    interpreter = company.interpreter(python_version(wheel))
    installation = Installation(packages, platform.arch, interpreter, merged=True)
    return Meeting(wheel, platform, company, package, installation, policy, has_tensorflow)


def _installed(wheel: Wheel, platform: Platform, scratch: Path) -> Package:
    package = read_package(unpack(wheel, new_folder(scratch)), platform)
    if package.error:
        raise InputError(package.error)
    return package
