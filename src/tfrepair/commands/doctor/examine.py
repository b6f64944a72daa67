"""`doctor`: examining an environment, and the document that tells its state."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tfrepair.commands.common.document import finding_report, header
from tfrepair.commands.common.results import Options
from tfrepair.commands.common.workers import Workers
from tfrepair.commands.doctor.advice import Adviser
from tfrepair.commands.doctor.diagnosis import Doctor, Examined
from tfrepair.commands.doctor.environment import Environment
from tfrepair.commands.doctor.plugins import plugin_folders
from tfrepair.commands.doctor.treatment import Consent
from tfrepair.diagnose.collisions.collision import Collision
from tfrepair.facts.tensorflow import PLUGIN_FOLDER
from tfrepair.install import journal
from tfrepair.install.access import locked
from tfrepair.model import Policy, Severity
from tfrepair.packages.installed import Installed
from tfrepair.report.types import DoctorReport, FindingReport, PackageReport, PluginFolderReport
from tfrepair.support.folders import scratch_folder


@contextmanager
def visit(
    environment: Environment, options: Options, *, changing: bool
) -> Iterator[tuple[Doctor, Path]]:
    """Yield a doctor and scratch space. While it is `changing` things, other runs wait."""
    policy = Policy(ignore=options.policy.ignore)  # strategies are for the project's own wheels
    paths, progress = environment.interpreter.paths, environment.progress
    # The workers come first: forked later, they would hold the lock too.
    with (
        Workers(options.jobs) as workers,
        locked(paths, progress, exclusive=changing),
        scratch_folder() as scratch,
    ):
        journal.sweep(paths if changing else ())
        yield Doctor(environment, policy, workers), Path(scratch)


def examine(environment: Environment, options: Options, consent: Consent) -> DoctorReport:
    with visit(environment, options, changing=False) as (doctor, scratch):
        folders = list(plugin_folders(environment, doctor.policy))
        consent = with_plugins(consent, folders)
        adviser = Adviser(doctor, doctor.examine_installed(), consent, scratch, options.search)
        return state(adviser, folders)


def with_plugins(consent: Consent, folders: list[PluginFolderReport]) -> Consent:
    """A plugin that is known to start twice has an error, where its wheel has only a warning."""
    names = (name for folder in folders for name in folder["unguarded"])
    return replace(consent, plugins=frozenset(f"{PLUGIN_FOLDER}/{name}" for name in names))


def state(adviser: Adviser, folders: list[PluginFolderReport]) -> DoctorReport:
    """Return the document for the environment as the adviser sees it."""
    environment, examined = adviser.doctor.environment, adviser.examined
    reports = package_reports(examined, adviser)
    unfinished = [str(package) for package, _ in journal.unfinished(environment.interpreter.paths)]
    codes = {"failed": 2, "errors": 1, "warnings": int(adviser.consent.warnings)}
    is_broken = bool(unfinished) or any(folder["unguarded"] for folder in folders)
    packages = (p for p in examined.installation.packages if p.libraries or p.error)
    return {
        **header(max([int(is_broken), *(codes[report["status"]] for report in reports)])),
        "command": "doctor",
        "settings_file": None,
        "environment": str(environment.interpreter.location),
        "tensorflow": environment.tensorflow_report(),
        "examined": [str(package) for package in packages if not package.is_tensorflow],
        "packages": reports,
        "plugin_folders": folders,
        "unfinished": unfinished,
        "treatment": None,
    }


def package_reports(examined: Examined, adviser: Adviser | None = None) -> list[PackageReport]:
    """Return each package that is harmed, the likeliest cause of a crash first."""
    ranked = [
        (c.severity, c.likelihood, c.harmed.package, _finding(c)) for c in examined.collisions
    ]
    for package, findings in examined.findings.items():
        # What cannot be repaired fails to load, with a message that names it: that is no crash.
        ranked += [
            (f.severity, 85 if f.repair else 30, package, finding_report(f)) for f in findings
        ]
    found: dict[Installed, list[FindingReport]] = {}
    for _, _, package, finding in sorted(ranked, key=lambda r: (r[0] is not Severity.ERROR, -r[1])):
        found.setdefault(package, []).append(finding)
    reports: list[PackageReport] = []
    for package in dict.fromkeys([*found, *examined.unreadable]):
        own, error = found.get(package, []), examined.unreadable.get(package)
        is_error = any(finding["severity"] == "error" for finding in own)
        reports.append(
            {
                "name": package.name,
                "version": package.version,
                "status": "failed" if error else "errors" if is_error else "warnings",
                "error": error,
                "findings": own,
                "advice": adviser.advice(package) if adviser and not error else [],
            }
        )
    return reports


def _finding(collision: Collision) -> FindingReport:
    report, other = finding_report(collision.finding(collision.harmed)), collision.other
    report["other"] = {"package": str(other.package), "library": other.library.member}
    return report
