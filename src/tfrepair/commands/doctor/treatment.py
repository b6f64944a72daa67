"""Working out a cure: edited copies of libraries in a scratch folder, checked as a whole.

Nothing here changes the environment.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from tfrepair.commands.common.results import Change, Examination, WheelResult
from tfrepair.commands.doctor import local_mode
from tfrepair.commands.doctor.contents import load_package
from tfrepair.commands.doctor.diagnosis import Doctor, Examined
from tfrepair.commands.repair import Repair
from tfrepair.diagnose.collisions.aftermath import harm_done
from tfrepair.diagnose.collisions.collision import Collision, Side
from tfrepair.diagnose.collisions.unique import shares_state
from tfrepair.formats.elf.linkage import read_linkage
from tfrepair.hosts.catalog import Catalog
from tfrepair.hosts.target import Target
from tfrepair.install import journal
from tfrepair.install.access import managed_by
from tfrepair.loader.dependents import dependents_mentions, own_mentions
from tfrepair.loader.global_scope import GLOBAL_MODE_SWITCH, is_tensorflow
from tfrepair.model import Policy, Severity
from tfrepair.model.mentions import Mentions
from tfrepair.model.remedy import SEPARATION_COST, Remedy
from tfrepair.packages.installed import Package
from tfrepair.repair.plan import diagnose
from tfrepair.repair.remedies import Neighbours
from tfrepair.support.errors import InputError, UnsafeRepair
from tfrepair.support.folders import new_folder

Files = dict[str, Path | None]  # by member: its new content, or None if it is to go


@dataclass(frozen=True)
class Consent:
    """What the user allows besides the repair of errors."""

    warnings: bool = False
    separate_pybind11: bool = False
    local_tensorflow: bool = False
    managed: bool = False  # changing a Python that a distribution manages
    plugins: frozenset[str] = frozenset()  # members that must be guarded


@dataclass
class Cure:
    """Everything that changes in one package."""

    package: Package  # as it is installed
    files: Files = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)
    codes: list[str] = field(default_factory=list)
    costs: list[str] = field(default_factory=list)


class Treatment:
    """`examined` follows the cures, and so ends as the environment would be."""

    def __init__(self, doctor: Doctor, examined: Examined, consent: Consent, scratch: Path) -> None:
        self.doctor, self.examined, self.consent, self.scratch = doctor, examined, consent, scratch
        self.cures: dict[str, Cure] = {}
        self.refusals: list[tuple[Package, str]] = []
        self._installed = {package.key: package for package in examined.installation.packages}

    def plan(self) -> Treatment:
        if self.consent.local_tensorflow:
            self._load_locally()
        for key in [package.key for package in self.examined.findings]:
            self._repair_user(next(p for p in self.examined.findings if p.key == key))
        tried = set()
        while collision := next((c for c in self._wanted() if c.key not in tried), None):
            tried.add(collision.key)
            tried.update(each.key for each in self._end(collision))
        return self

    def _wanted(self) -> Iterator[Collision]:
        for collision in self.examined.collisions:
            if collision.harmed.remedy is Remedy.SEPARATE:
                yield from [collision] * self.consent.separate_pybind11
            elif collision.severity is Severity.ERROR or self.consent.warnings:
                yield collision

    def _load_locally(self) -> None:
        installation = self.examined.installation
        package = next(filter(is_tensorflow, installation.packages), None)
        if not package or not package.has(GLOBAL_MODE_SWITCH):
            return
        try:
            if reason := local_mode.obstacle(self.doctor, self.examined):
                raise UnsafeRepair(f"it has to keep its symbols global: {reason}")
            cure = Cure(
                package, {GLOBAL_MODE_SWITCH: None}, [], ["exposed-copy"], [local_mode.COST]
            )
            self._adopt(package, cure, [])
        except UnsafeRepair as refusal:
            self.refusals.append((package, refusal.reason))

    def _repair_user(self, package: Package) -> None:
        """Repair a package that is built on TensorFlow, just as `fix` would its wheel."""
        codes = [
            finding.code
            for finding in self.examined.findings[package]
            if finding.severity is Severity.ERROR
            or (
                finding.repair and (self.consent.warnings or finding.member in self.consent.plugins)
            )
        ]
        if codes:
            try:
                catalog = self.doctor.catalog(self.examined.installation)
                policy = self.doctor.tensorflow_policy
                self._adopt(package, self._edit(package, catalog, policy, codes), [])
            except UnsafeRepair as refusal:
                self.refusals.append((package, refusal.reason))

    def _end(self, collision: Collision) -> list[Collision]:
        """End all collisions of its kind between its two packages, by editing one of them.

        Returns those collisions. The side with the fewest bytes to rewrite is tried first.
        """
        pair = {side.package for side in collision.sides}
        group = [
            each
            for each in self.examined.collisions
            if each.code == collision.code and {side.package for side in each.sides} == pair
        ]
        options: dict[Package, list[tuple[Collision, Side]]] = {}
        for each in group:
            for side in (side for side in each.sides if side.remedy):
                options.setdefault(side.package, []).append((each, side))
        refusals = []
        needed = [each for each in self._wanted() if each in group]
        for package in sorted(
            options, key=lambda p: (self._left(needed, options[p]), self._cost(options[p]))
        ):
            demands = [c.demand(side, separating=True) for c, side in options[package]]
            platform = self.doctor.environment.platform
            others = [(other.name, other.version) for other in pair - {package}]
            host = Neighbours.of(others, demands, platform, "installed")
            try:
                cure = self._edit(package, Catalog(host), self.doctor.policy, [collision.code])
                cure.costs += [SEPARATION_COST] * (collision.harmed.remedy is Remedy.SEPARATE)
                self._adopt(package, cure, [c for c, _ in options[package] if c in needed])
            except UnsafeRepair as refusal:
                refusals.append((package, refusal.reason))
                continue
            if not self._left(needed, options[package]):
                return group
            return self._end_rest(group)
        self.refusals += refusals
        return group

    def _end_rest(self, group: list[Collision]) -> list[Collision]:
        """What one side could not end, the other still may."""
        keys = {each.key for each in group}
        rest = next((each for each in self._wanted() if each.key in keys), None)
        return group + (self._end(rest) if rest else [])

    @staticmethod
    def _left(needed: list[Collision], option: list[tuple[Collision, Side]]) -> int:
        return len(set(needed).difference(collision for collision, _ in option))

    def _cost(self, option: list[tuple[Collision, Side]]) -> tuple[bool, bool, int]:
        """Whether others were built against it or may share its state, and the bytes to edit."""
        installation, package = self.examined.installation, option[0][1].package
        libraries = {side.library for _, side in option}
        if option[0][1].remedy is Remedy.SEPARATE:
            libraries = {x for x in installation.of[package] if x.linkage.registries}
        users = {user for library in libraries for user in installation.dependents.get(library, ())}
        is_base = any(user.package is not package for user in users)
        pair = {side.package for side in option[0][0].sides}
        is_shared = option[0][1].remedy is Remedy.UNMERGE and any(
            shares_state(installation, library, but=pair) for library in libraries
        )
        return is_base, is_shared, sum(library.linkage.size for library in libraries | users)

    def _edit(self, package: Package, catalog: Catalog, policy: Policy, codes: list[str]) -> Cure:
        """Make and check the edits in the scratch folder, or raise UnsafeRepair."""
        doctor, folder = self.doctor, new_folder(self.scratch)
        doctor.environment.progress(f"working out a repair of {package}")
        fields = {name: vars(catalog.target)[name] for name in Target.__dataclass_fields__}
        try:
            others = dependents_mentions(self.examined.installation, package)
            mentions = Mentions.of_all([own_mentions(package), others])
            loaded = load_package(
                doctor.environment, package, [Target(**fields)], doctor.workers, folder, mentions
            )
            found = diagnose(loaded.all_binaries(), loaded.facts, catalog, policy)
            result = WheelResult(package.site, examinations=[Examination(catalog.target, found)])
            repair = Repair(
                loaded, result, [catalog], policy, doctor.workers, doctor.environment.progress
            )
            repair.run(packing=False)
        except InputError as error:
            raise UnsafeRepair(str(error)) from None
        if not result.changes:
            standing = result.examinations[0].standing
            unrepaired = (f for f in standing if not f.repair and f.severity is not Severity.INFO)
            stuck = (f"{finding.member}: {finding.message}" for finding in unrepaired)
            raise UnsafeRepair(next(stuck, "no edit of it would help"))
        cure = Cure(package, changes=result.changes, codes=codes)
        for change in result.changes:
            member = change.before.member
            cure.files[member] = None
            if change.after:
                cure.files[change.moved_to or member] = repair.files[member]
        for number, (member, content) in enumerate(repair.forwarders().items()):
            stub = cure.files[member] = folder / f"forwarder{number}"
            stub.write_bytes(content)
        return cure

    def _obstacle(self, package: Package, cure: Cure) -> str | None:
        """Return why its files cannot be replaced. Outside Linux the repair is of its wheel."""
        environment = self.doctor.environment
        if not environment.is_curable:
            return None
        if package.is_editable:
            return "it is an editable install; change its build, or install it without -e"
        if not self.consent.managed and (
            marker := managed_by(environment.interpreter, package.site)
        ):
            return f"{marker} claims it for the system; --break-system-packages overrides that"
        for other in self._installed.values():
            is_beside = other.key != package.key and other.site == package.site
            if is_beside and (both := cure.files.keys() & other.linkages.keys()):
                return f"{min(both)} is a file of {other} too; install only one of the two"
        return journal.obstacle(package.info, cure.files)

    def _adopt(self, package: Package, cure: Cure, ended: list[Collision]) -> None:
        """Examine the environment with the edited files in it, and keep them if it is better."""
        before = self.examined
        if reason := self._obstacle(package, cure):
            raise UnsafeRepair(reason)
        new = _with_files(package, cure.files, self.doctor.environment.platform.format == "elf")
        installation = before.installation.replacing(package, new)
        if harm := harm_done(before.installation, installation, package, new):
            raise UnsafeRepair(harm)
        after = self.doctor.examine(installation)
        was = {each.key for each in before.collisions if each.severity is Severity.ERROR}
        for each in after.collisions:
            if each.severity is Severity.ERROR and each.key not in was:
                raise UnsafeRepair(f"the edit would bring a new fault. {each.message}")
        keys = {each.key for each in ended}
        stays = [each for each in after.collisions if each.key in keys]
        if ended and len(stays) >= sum(each.key in keys for each in before.collisions):
            raise UnsafeRepair(f"the edit would leave the fault. {stays[0].message}")
        self.examined = after
        whole = self.cures.setdefault(package.key, Cure(self._installed[package.key]))
        whole.files |= cure.files
        whole.changes += cure.changes
        whole.codes = list(dict.fromkeys([*whole.codes, *cure.codes]))
        whole.costs = list(dict.fromkeys([*whole.costs, *cure.costs]))


def _with_files(package: Package, files: Files, is_elf: bool) -> Package:
    """Return the package as it would be. Only an ELF package can be followed to other files."""
    linkages = {member: found for member, found in package.linkages.items() if member not in files}
    for member, file in files.items() if is_elf else ():
        if file and (linkage := read_linkage(file)):
            linkages[member] = linkage
    gone = package.gone.union(member for member, file in files.items() if file is None)
    libraries = tuple(linkages) if is_elf else ()
    return replace(package, libraries=libraries, linkages=linkages, gone=gone)
