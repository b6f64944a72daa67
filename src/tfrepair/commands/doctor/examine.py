"""`doctor`: examining an environment, and the document that tells its state."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tfrepair.commands.common.document import header
from tfrepair.commands.common.results import Options
from tfrepair.commands.common.workers import Workers
from tfrepair.commands.doctor.advice import Adviser
from tfrepair.commands.doctor.diagnosis import Doctor
from tfrepair.commands.doctor.environment import Environment
from tfrepair.commands.doctor.findings import package_reports
from tfrepair.commands.doctor.inquest import Inquest
from tfrepair.commands.doctor.patient import Patient
from tfrepair.commands.doctor.plugins import plugin_folders
from tfrepair.commands.doctor.run_report import run_report
from tfrepair.commands.doctor.treatment import Consent
from tfrepair.facts.tensorflow import PLUGIN_FOLDER
from tfrepair.install import journal
from tfrepair.install.access import locked
from tfrepair.model import Policy
from tfrepair.report.types import DoctorReport, PluginFolderReport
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


def examine(
    environment: Environment, options: Options, consent: Consent, case: Patient | str | None = None
) -> DoctorReport:
    """`case` is a program to watch, or the text of an error."""
    with visit(environment, options, changing=False) as (doctor, scratch):
        folders = list(plugin_folders(environment, doctor.policy))
        consent, examined = with_plugins(consent, folders), doctor.examine_installed()
        inquest = None
        if isinstance(case, Patient):
            inquest = Inquest.of_run(examined, case.program, case.first_run())
        elif case is not None:
            inquest = Inquest.of_text(examined, case)
        return state(Adviser(doctor, examined, consent, scratch, options.search), folders, inquest)


def with_plugins(consent: Consent, folders: list[PluginFolderReport]) -> Consent:
    """A plugin that is known to start twice has an error, where its wheel has only a warning."""
    names = (name for folder in folders for name in folder["unguarded"])
    return replace(consent, plugins=frozenset(f"{PLUGIN_FOLDER}/{name}" for name in names))


def state(
    adviser: Adviser, folders: list[PluginFolderReport], inquest: Inquest | None = None
) -> DoctorReport:
    """Return the document for the environment as the adviser sees it."""
    environment, examined = adviser.doctor.environment, adviser.examined
    reports = package_reports(examined, adviser, inquest)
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
        "run": run_report(inquest) if inquest and inquest.scene.run else None,
    }
