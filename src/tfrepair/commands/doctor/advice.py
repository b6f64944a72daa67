"""What the user can do about each package. A repair is advised only after it has been tried."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from tfrepair.commands.doctor import local_mode
from tfrepair.commands.doctor.diagnosis import Doctor, Examined
from tfrepair.commands.doctor.environment import Environment
from tfrepair.commands.doctor.import_order import order_advice
from tfrepair.commands.doctor.treatment import Consent, Treatment
from tfrepair.commands.doctor.upgrades import NotSearched, clean_release
from tfrepair.diagnose.collisions.collision import Collision
from tfrepair.diagnose.failures.fault import Fault
from tfrepair.install.access import managed_by
from tfrepair.model import Severity
from tfrepair.model.remedy import SEPARATION_COST, Remedy
from tfrepair.packages.installed import Installed
from tfrepair.report.types import Advice


def pin_advice(environment: Environment, package: Installed) -> Advice:
    """For a package that was built for another TensorFlow."""
    assert environment.source
    (distribution, version), wanted = environment.source.distribution(), environment.wanted(package)
    other = f"install a release of {package.name} that was built for TensorFlow {version}"
    if wanted.admits(version):
        text = f"{other}; tfrepair check --matrix on its wheel finds the TensorFlow that it fits"
    else:
        specifier = (wanted.requirement or "").removeprefix(wanted.names[0])
        command = shlex.join(["pip", "install", distribution + specifier])
        text = f"{command}, as {package} asks, or {other}"
    return {"action": "pin", "text": text}


def steps(fault: Fault) -> list[Advice]:
    return [{"action": action, "text": text} for action, text in fault.advice]


@dataclass
class Adviser:
    doctor: Doctor
    examined: Examined
    consent: Consent
    scratch: Path
    search: bool = False  # download newer releases
    may_repair: bool = True  # False once `--fix` has done what it can
    rejected: Examined | None = None  # as a repair would leave it, with which the program failed

    def advice(self, package: Installed) -> list[Advice]:
        """Return it for the package that is harmed, the best first."""
        findings = self.examined.findings.get(package, [])
        found = list(self._upgrades(package)) if self.search else []
        found += (a for f in self.examined.unloadable if f.package is package for a in steps(f))
        stuck = [f for f in findings if f.repair is None and f.severity is Severity.ERROR]
        if any(finding.code == "version-mismatch" for finding in findings):
            found.append(pin_advice(self.doctor.environment, package))
        if sources := [f.at_source for f in stuck if f.code != "version-mismatch" and f.at_source]:
            found.append(
                {"action": "rebuild", "text": f"only its maintainers can fix it: {sources[0]}"}
            )
        if not stuck:
            found += [*self._repair(package), *self._opt_ins(package)]
            found += order_advice(self.examined, package)
        return found

    def can_cure(self, fault: Fault) -> bool:
        """Return whether `--fix` would end this error."""
        if not ((self.may_repair or self.rejected) and (fault.collision or fault.finding.repair)):
            return False
        own = self.examined.findings.get(fault.package, ())
        if not fault.collision and any(not f.repair and f.severity is Severity.ERROR for f in own):
            return False  # a package is repaired whole, or not at all
        left = (self.rejected or self._plain.examined).faults
        return all(f.key != fault.key for f in left if f.finding.severity is Severity.ERROR)

    def _collisions(self, package: Installed, examined: Examined | None = None) -> list[Collision]:
        collisions = (examined or self.examined).collisions
        return [each for each in collisions if each.harmed.package.key == package.key]

    def _faults(self, package: Installed, examined: Examined) -> int:
        """Count those that `--fix` sets out to repair."""
        collisions = self._collisions(package, examined)
        severities = [c.severity for c in collisions if c.harmed.remedy is not Remedy.SEPARATE]
        for each, findings in examined.findings.items():
            own = findings if each.key == package.key else ()
            is_twice = (f for f in own if f.member in self.consent.plugins and f.repair)
            severities += [*(f.severity for f in own), *(Severity.ERROR for _ in is_twice)]
        return len(severities) if self.consent.warnings else severities.count(Severity.ERROR)

    def _tried(self, consent: Consent) -> Treatment:
        consent = replace(consent, managed=True)
        return Treatment(self.doctor, self.examined, consent, self.scratch).plan()

    @cached_property
    def _plain(self) -> Treatment:
        return self._tried(self.consent)

    @cached_property
    def _separating(self) -> Treatment:
        return self._tried(replace(self.consent, separate_pybind11=True))

    @cached_property
    def _local(self) -> Treatment:
        return self._tried(replace(self.consent, local_tensorflow=True))

    def _repair(self, package: Installed) -> Iterator[Advice]:
        if not (faults := self._faults(package, self.examined)):
            remedies = {side.remedy for each in self._collisions(package) for side in each.sides}
            if remedies - {None, Remedy.SEPARATE}:
                text = "if it does fail, tfrepair doctor --strict looks for a repair of warnings"
                yield {"action": "repair", "text": text}
        if not (faults and self.may_repair):
            return
        if self._faults(package, self._plain.examined) < faults:
            yield {"action": "repair", "text": self._how(package)}
            return
        keys = {package.key, *(each.other.package.key for each in self._collisions(package))}
        for refused, reason in (pair for pair in self._plain.refusals if pair[0].key in keys):
            text = f"{refused} cannot be repaired here: {reason}"
            yield {"action": "rebuild", "text": text}

    def _how(self, package: Installed) -> str:
        environment = self.doctor.environment
        if environment.is_curable:
            return self._command(self._plain)
        assert environment.source
        release, location = f"{package.name}=={package.version}", str(environment.source.location)
        download = f"pip download --no-deps -d broken {shlex.quote(release)}"
        return (
            f"{download if package.is_from_index else 'put its wheel in broken/'},"
            f" then tfrepair fix broken/*.whl --tensorflow {shlex.quote(location)}, then"
            " pip install --force-reinstall --no-deps wheelhouse/*.whl"
        )

    def _command(self, treatment: Treatment, *options: str) -> str:
        interpreter = self.doctor.environment.interpreter
        words = ["tfrepair", "doctor", "--fix", *options, *["--strict"] * self.consent.warnings]
        words += (word for rule in self.doctor.policy.ignore for word in ("--ignore", rule))
        words += ["--python", str(interpreter.location)]
        sites = (cure.package.site for cure in treatment.cures.values())
        if any(managed_by(interpreter, site) for site in sites):
            words.append("--break-system-packages")
        return shlex.join(words)

    def _opt_ins(self, package: Installed) -> Iterator[Advice]:
        """The cures that have a cost, for what no other cure reaches."""
        own = self._collisions(package)
        if any(each.harmed.remedy is Remedy.SEPARATE for each in own):
            yield from self._offer(
                package, self._separating, "--separate-pybind11", SEPARATION_COST
            )
        if any(
            c.harmed.remedy is None and c.other.package.is_tensorflow and c.code == "exposed-copy"
            for c in own
        ):
            yield from self._offer(package, self._local, "--local-tensorflow", local_mode.COST)

    def _offer(
        self, package: Installed, tried: Treatment, option: str, cost: str
    ) -> Iterator[Advice]:
        if any(cost in cure.costs for cure in tried.cures.values()):
            yield {"action": "opt-in", "text": f"{self._command(tried, option)}; the cost: {cost}"}
        elif self.may_repair:
            for refused, reason in tried.refusals[:1]:
                text = f"{refused} cannot be changed to suit {package.name}: {reason}"
                yield {"action": "rebuild", "text": text}

    def _upgrades(self, package: Installed) -> Iterator[Advice]:
        errors = [each for each in self._collisions(package) if each.severity is Severity.ERROR]
        if not self._faults(package, self.examined) and not errors:
            return
        for each in dict.fromkeys([package, *(error.other.package for error in errors)]):
            try:
                if self.examined.has_error(each):
                    if version := clean_release(self.doctor, self.examined, each, self.scratch):
                        command = shlex.join(["pip", "install", f"{each.name}=={version}"])
                        text = f"{each.name} {version} has no such error here: {command}"
                        yield {"action": "upgrade", "text": text}
                        return
            except NotSearched as cause:
                text = f"no newer {each.name} could be examined: {cause}"
                yield {"action": "upgrade", "text": text}
