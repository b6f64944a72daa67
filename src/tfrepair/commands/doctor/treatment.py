"""Working out a cure: edited copies of libraries in a scratch folder, checked as a whole.

Nothing here changes the environment.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path

from tfrepair.commands.common.results import Change, Examination, WheelResult
from tfrepair.commands.doctor import local_mode
from tfrepair.commands.doctor.contents import load_package
from tfrepair.commands.doctor.diagnosis import Doctor, Examined
from tfrepair.commands.doctor.mentions import asked_for
from tfrepair.commands.repair import Repair
from tfrepair.diagnose.collisions.collision import Collision, Side
from tfrepair.formats.elf.linkage import read_library_file
from tfrepair.hosts.catalog import Catalog
from tfrepair.install import journal
from tfrepair.install.access import managed_by
from tfrepair.loader.global_loads import GLOBAL_MODE_SWITCH
from tfrepair.model import Policy, Severity, Strategy
from tfrepair.model.remedy import SEPARATION_COST, TAKE_NAMES, Remedy
from tfrepair.model.run import Image
from tfrepair.packages.installed import Installed
from tfrepair.repair.other_packages import Trial
from tfrepair.repair.plan import Host, diagnose
from tfrepair.repair.remedies import Neighbours
from tfrepair.support.errors import InputError, UnsafeRepair
from tfrepair.support.folders import new_folder

Files = dict[str, Path | None]  # by member: its new content, or None if it is to go
_Option = list[tuple[Collision, Side]]  # what one package would be asked


@dataclass(frozen=True)
class Consent:
    """What the user allows besides the repair of errors."""

    warnings: bool = False
    separate_pybind11: bool = False
    local_tensorflow: bool = False
    managed: bool = False  # changing a Python that a distribution manages
    scripted: bool = False  # a script tries the cure, so it may withdraw what ctypes could look up
    plugins: frozenset[str] = frozenset()  # members that must be guarded


@dataclass
class Cure:
    """Everything that changes in one package."""

    package: Installed  # as it is installed
    files: Files = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)
    codes: list[str] = field(default_factory=list)
    costs: list[str] = field(default_factory=list)


class Treatment:
    """`examined` follows the cures, and so ends as the environment would be."""

    def __init__(self, doctor: Doctor, examined: Examined, consent: Consent, scratch: Path) -> None:
        self.doctor, self.examined, self.consent, self.scratch = doctor, examined, consent, scratch
        self.cures: dict[str, Cure] = {}
        self.refusals: list[tuple[Installed, str]] = []
        self._installed = {package.key: package for package in examined.installation.packages}
        self._suspect: Collision | None = None  # that alone is to be ended
        self._spared: Collection[str] = ()  # the keys of packages that are not to be edited for it

    def and_ending(self, suspect: Collision, spared: Collection[str] = ()) -> Treatment:
        """Return this treatment with one more cure, for a collision that a run met."""
        more = copy(self)
        more.cures = {
            key: replace(cure, files=dict(cure.files), changes=list(cure.changes))
            for key, cure in self.cures.items()
        }
        more.refusals, more._suspect, more._spared = list(self.refusals), suspect, spared
        if collision := next(more._wanted(), None):
            more._end(collision)
        return more

    def seeing(self, image: Image | None) -> Treatment:
        """Return this treatment, with the suspects of another run."""
        other = copy(self)
        other.examined = replace(self.examined, image=image)
        return other

    def _collisions(self, examined: Examined) -> list[Collision]:
        return examined.suspects if self._suspect else examined.collisions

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
        for collision in self._collisions(self.examined):
            if self._suspect and collision.key != self._suspect.key:
                continue
            if collision.harmed.remedy is Remedy.SEPARATE:
                yield from [collision] * self.consent.separate_pybind11
            elif collision.severity is Severity.ERROR or self.consent.warnings or self._suspect:
                yield collision

    def _load_locally(self) -> None:
        installation = self.examined.installation
        package = next((each for each in installation.packages if each.is_tensorflow), None)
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

    def _repair_user(self, package: Installed) -> None:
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
        """End all collisions of its kind between its two packages, and return them.

        Edits that keep every name are tried first, and the side with the fewest bytes to rewrite.
        """
        pair = {side.package for side in collision.sides}
        group = [
            each
            for each in self._collisions(self.examined)
            if each.code == collision.code and {side.package for side in each.sides} == pair
        ]
        needed = [each for each in self._wanted() if each in group]
        refusals, policy = [], self.doctor.policy
        if self.consent.scripted:
            policy = policy._replace(strategy=Strategy.ISOLATE)
        for option in sorted(_options(group, needed), key=lambda o: self._cost(o, needed)):
            if (package := option[0][1].package).key in self._spared:
                continue
            demands = tuple(each.demand(side, separating=True) for each, side in option)
            others = tuple((other.name, other.version) for other in pair - {package})
            host = Neighbours(others, demands, self.doctor.environment.platform)
            try:
                cure = self._edit(package, host, policy, [collision.code])
                cure.costs += [SEPARATION_COST] * (collision.harmed.remedy is Remedy.SEPARATE)
                self._adopt(package, cure, [each for each, _ in option if each in needed])
            except UnsafeRepair as refusal:
                refusals.append((package, refusal.reason))
                continue
            keys = {each.key for each in group}  # what one side did not end, the other still may
            rest = next((each for each in self._wanted() if each.key in keys), None)
            return group + (self._end(rest) if rest and not self._suspect else [])
        self.refusals += dict(refusals).items()
        return group

    def _cost(self, option: _Option, needed: list[Collision]) -> tuple[bool, int, bool, int]:
        """Whether it takes names, what it leaves, whether others are built on it, and its bytes."""
        loads, package = self.examined.loads, option[0][1].package
        libraries, own = {side.library for _, side in option}, loads.installation.of[package]
        if option[0][1].remedy is Remedy.SEPARATE:
            libraries = {library for library in own if library.file.registries}
        names = {library.name for library in libraries}
        libraries.update(user for user in own if not names.isdisjoint(user.linkage.needed))
        return (
            any(side.remedy in TAKE_NAMES for _, side in option),
            len(set(needed).difference(collision for collision, _ in option)),
            any(loads.is_built_on(other, package) for other in loads.alone),
            sum(library.file.size for library in libraries),
        )

    def _edit(self, package: Installed, host: Host, policy: Policy, codes: list[str]) -> Cure:
        """Make and check the edits in the scratch folder, or raise UnsafeRepair."""
        if package.error or package.unread:
            file = next(iter(package.unread), "its RECORD")
            raise UnsafeRepair(f"{file} cannot be read, so no edit is known to be safe")
        doctor, environment = self.doctor, self.doctor.environment
        environment.progress(f"working out a repair of {package}")
        catalogs = [host] if isinstance(host, Catalog) else []
        try:
            arguments = (doctor.workers, catalogs, new_folder(self.scratch))
            loaded = load_package(package, environment.platform, *arguments)
            found = diagnose(loaded.all_binaries(), loaded.facts, host, policy)
            target = host.target if isinstance(host, Catalog) else host
            result = WheelResult(package.site, examinations=[Examination(target, found)])
            repair = Repair(loaded, result, [host], policy, doctor.workers, environment.progress)
            repair.run(packing=False)
        except InputError as error:
            raise UnsafeRepair(str(error)) from None
        if not result.changes:
            standing = result.examinations[0].standing
            unrepaired = (f for f in standing if not f.repair and f.severity is not Severity.INFO)
            stuck = (f"{finding.member}: {finding.message}" for finding in unrepaired)
            raise UnsafeRepair(next(stuck, "no edit of it would help"))
        return Cure(package, repair.contents, result.changes, codes)

    def _obstacle(self, package: Installed, cure: Cure) -> str | None:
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
            if is_beside and (both := cure.files.keys() & other.elf_files.keys()):
                return f"{min(both)} is a file of {other} too; install only one of the two"
        return journal.obstacle(package.info, cure.files)

    def _adopt(self, package: Installed, cure: Cure, ended: list[Collision]) -> None:
        """Examine the environment with the edited files in it, and keep them if it is better."""
        before = self.examined
        if reason := self._obstacle(package, cure):
            raise UnsafeRepair(reason)
        if reason := asked_for(package, cure.changes, self._installed.values()):
            raise UnsafeRepair(reason)
        new = _with_files(package, cure.files, self.doctor.environment.platform.format == "elf")
        installation = before.installation.replacing(package, new)
        arguments = (package, new, ended, not ended, self.consent.warnings)
        trial = Trial(
            before.loads, installation, *arguments, "doctor --strict parts them all the same"
        )
        if cure.changes and (harm := trial.harm()):
            raise UnsafeRepair(harm)
        after = self.doctor.examine(installation, before.image)
        was = {each.key for each in before.collisions if each.severity is Severity.ERROR}
        for each in after.collisions:
            if each.severity is Severity.ERROR and each.key not in was:
                raise UnsafeRepair(f"the edit would bring a new fault. {each.message}")
        keys = {each.key for each in ended}
        stays = [each for each in self._collisions(after) if each.key in keys]
        if ended and len(stays) >= sum(each.key in keys for each in self._collisions(before)):
            raise UnsafeRepair(f"the edit would leave the fault. {stays[0].message}")
        self.examined = after
        whole = self.cures.setdefault(package.key, Cure(self._installed[package.key]))
        whole.files |= cure.files
        whole.changes += cure.changes
        whole.codes = list(dict.fromkeys([*whole.codes, *cure.codes]))
        whole.costs = list(dict.fromkeys([*whole.costs, *cure.costs]))


def _options(group: list[Collision], needed: list[Collision]) -> Iterator[_Option]:
    """Yield each package's remedies that keep every name, and then with those that are needed."""
    sides = [(each, side) for each in group for side in each.sides if side.remedy]
    for package in dict.fromkeys(side.package for _, side in sides):
        own = [(each, side) for each, side in sides if side.package is package]
        keeping = [(each, side) for each, side in own if side.remedy not in TAKE_NAMES]
        taking = [pair for pair in own if pair not in keeping and pair[0] in needed]
        yield from [keeping] * any(each in needed for each, _ in keeping)
        yield from [keeping + taking] * bool(taking)


def _with_files(package: Installed, files: Files, is_elf: bool) -> Installed:
    """Return the package as it would be. Only an ELF package can be followed to other files."""
    linkages = {member: found for member, found in package.elf_files.items() if member not in files}
    for member, file in files.items() if is_elf else ():
        if file and (linkage := read_library_file(file)):
            linkages[member] = linkage
    gone = package.gone.union(member for member, file in files.items() if file is None)
    libraries = tuple(linkages) if is_elf else ()
    return replace(package, libraries=libraries, elf_files=linkages, gone=gone.difference(linkages))
