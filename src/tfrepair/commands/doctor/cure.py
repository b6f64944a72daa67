"""`doctor --fix` and `doctor --undo`: the order in which an environment is changed."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

from tfrepair.commands.common.document import change_report
from tfrepair.commands.common.results import Options
from tfrepair.commands.doctor.advice import Adviser
from tfrepair.commands.doctor.environment import Environment
from tfrepair.commands.doctor.examine import state, visit, with_plugins
from tfrepair.commands.doctor.findings import package_reports
from tfrepair.commands.doctor.patient import Patient
from tfrepair.commands.doctor.plugins import plugin_folders
from tfrepair.commands.doctor.treatment import Consent, Cure, Treatment
from tfrepair.commands.doctor.trials import Trials
from tfrepair.install import journal
from tfrepair.install.access import managed_by
from tfrepair.install.entry import Entry
from tfrepair.install.review import review
from tfrepair.packages.installed import Installed
from tfrepair.report.types import CureReport, DoctorReport, TreatmentReport
from tfrepair.support.errors import OutputError, TargetError


def fix(
    environment: Environment, options: Options, consent: Consent, patient: Patient | None = None
) -> DoctorReport:
    """Repair what can be shown to be safe, and report the environment as that leaves it."""
    _require_access(environment, consent)
    told = _blank("fix", options)
    with visit(environment, options, changing=not options.dry_run) as (doctor, scratch):
        _restore(journal.unfinished(environment.interpreter.paths), told)
        folders = list(plugin_folders(environment, doctor.policy))
        consent, examined = with_plugins(consent, folders), doctor.examine_installed()
        trials = None
        if patient:
            trials = Trials(doctor, examined, consent, scratch, patient)
            treatment, is_sound = trials.choose()
        else:
            treatment, is_sound = Treatment(doctor, examined, consent, scratch).plan(), True
        cures, inquest = list(treatment.cures.values()), trials.inquest if trials else None
        told["found"] = package_reports(inquest.examined if inquest else examined, None, inquest)
        told["cures"], told["rolled_back"] = [*map(_cure_report, cures)], not is_sound
        for package, reason in dict.fromkeys(treatment.refusals):
            told["left"].append(
                {"name": package.name, "version": package.version, "reason": reason}
            )
        if is_sound and options.dry_run:
            examined = treatment.examined
            for folder in folders:
                guarded = {
                    Path(c.before.member).name for x in cures for c in x.changes if c.edit.guard
                }
                folder["unguarded"] = [name for name in folder["unguarded"] if name not in guarded]
        elif is_sound and cures:
            if _carry_out(environment, cures, trials.confirms if trials else lambda: True):
                examined = doctor.examine_installed()
                folders = list(plugin_folders(environment, doctor.policy))
            else:
                told["rolled_back"] = True
        if trials:
            inquest = trials.conclude(examined, told)
        rejected = treatment.examined if told["rolled_back"] else None
        adviser = Adviser(doctor, examined, consent, scratch, options.search, False, rejected)
        report = state(adviser, folders, inquest)
    has_failed = told["rolled_back"]
    if consent.local_tensorflow:  # it was asked for, whether or not an error needs it
        has_failed |= any(package.is_tensorflow for package, _ in treatment.refusals)
    return {**report, "treatment": told, "exit_code": max(report["exit_code"], int(has_failed))}


def _carry_out(environment: Environment, cures: list[Cure], confirms: Callable[[], bool]) -> bool:
    """Apply all the cures or none, and return whether the environment has changed."""
    with ExitStack() as rollback:
        entries = []
        for cure in cures:
            assert cure.package.info
            environment.progress(f"changing {cure.package}")
            entries.append(journal.apply(cure.package.info, cure.files))
            rollback.callback(entries[-1].undo)
        if not confirms():
            return False
        for entry in entries:
            entry.complete()
        rollback.pop_all()
    return True


def undo(environment: Environment, options: Options, consent: Consent) -> DoctorReport:
    """Restore every package that is as a cure left it. The errors that return do not fail it."""
    _require_access(environment, consent)
    told = _blank("undo", options)
    with visit(environment, options, changing=not options.dry_run) as (doctor, scratch):
        entries = list(journal.all_entries(environment.interpreter.paths))
        for package, _ in entries:
            _require_access(environment, consent, package.site)
        _restore(entries, told)
        adviser = Adviser(doctor, doctor.examine_installed(), consent, scratch, may_repair=False)
        report = state(adviser, list(plugin_folders(environment, doctor.policy)))
    return {**report, "treatment": told, "exit_code": 0}


def _restore(entries: Iterable[tuple[Installed, Entry]], told: TreatmentReport) -> None:
    for verdict in review(entries):
        name, version = verdict.package.name, verdict.package.version
        if file := verdict.overtaken_by:
            reason = f"it was upgraded or reinstalled after the repair, as {file} shows"
            told["left"].append({"name": name, "version": version, "reason": reason})
            continue
        try:
            if not told["dry_run"]:
                verdict.entry.undo()
        except OSError as error:
            raise OutputError(f"cannot restore {verdict.package}: {error.strerror}") from None
        told["restored"].append({"name": name, "version": version, "files": verdict.members})


def _require_access(environment: Environment, consent: Consent, site: Path | None = None) -> None:
    if not environment.is_curable:
        raise TargetError(
            "packages are repaired in place on Linux only; `doctor` shows the way elsewhere"
        )
    if not consent.managed and (marker := managed_by(environment.interpreter, site)):
        raise TargetError(
            f"this Python is externally managed ({marker}): use a virtual environment, or insist"
            " with --break-system-packages"
        )


def _blank(action: Literal["fix", "undo"], options: Options) -> TreatmentReport:
    return {
        "action": action,
        "dry_run": options.dry_run,
        "found": [],
        "cures": [],
        "rolled_back": False,
        "restored": [],
        "left": [],
        "script": [],
        "experiments": [],
    }


def _cure_report(cure: Cure) -> CureReport:
    return {
        "name": cure.package.name,
        "version": cure.package.version,
        "codes": cure.codes,
        "files": sorted(cure.files),
        "changes": [*map(change_report, sorted(cure.changes, key=lambda c: c.before.member))],
        "costs": cure.costs,
    }
