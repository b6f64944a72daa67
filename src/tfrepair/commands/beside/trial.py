"""`verify --beside`: installing a wheel with its neighbours, and importing both in each order."""

import json
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tfrepair import observe
from tfrepair.commands.beside.comparison import Meeting
from tfrepair.commands.common.document import tensorflow_report
from tfrepair.commands.common.results import Verifying
from tfrepair.commands.verify.install import (
    new_environment,
    pip_install,
    put_in,
    python_for,
    see_also,
)
from tfrepair.hosts.requirement import python_version
from tfrepair.loader.import_names import import_name, module_name
from tfrepair.observe.script import run_python
from tfrepair.packages.installed import Installed
from tfrepair.packages.loose import Loose
from tfrepair.report.types import RunReport, VerificationReport
from tfrepair.support.progress import Progress

_PROBE = Path(observe.__file__).with_name("neighbours_probe.py")
_ORDERS: tuple[Literal["neighbours-first", "wheel-first"], ...] = (
    "neighbours-first",
    "wheel-first",
)


def requirements_of(meeting: Meeting) -> tuple[Requirement, ...]:
    """Return what the wheel and its neighbours need besides each other."""
    strangers = {package.key for package in meeting.strangers}
    present = {wheel.name for wheel in (meeting.wheel, *meeting.company.wheels)}
    wheels = [meeting.wheel, *(wheel for wheel in meeting.company.wheels if wheel.key in strangers)]
    needed = (each for wheel in wheels for each in wheel.requirements)
    return tuple(each for each in needed if canonicalize_name(each.name) not in present)


def verify_alone(
    meeting: Meeting, choices: Verifying, scratch: Path, progress: Progress
) -> VerificationReport:
    """For a wheel that has no host."""
    python, site = new_environment(_python_for(meeting), scratch)
    put_in(meeting.wheel, python, site, "installing it")
    add_neighbours(meeting, python, site)
    needed = [str(each) for each in requirements_of(meeting) if "extra ==" not in str(each.marker)]
    if choices.dependencies and needed:
        progress(
            f"installing what {meeting.wheel.name} and its neighbours require, if it is missing"
        )
        pip_install(python, "installing the requirements (see --no-deps)", *needed)
    return try_both_orders(meeting, python, site, choices, progress)


def _python_for(meeting: Meeting) -> Path:
    interpreter = meeting.company.interpreter(python_version(meeting.wheel))
    return interpreter.location if interpreter else python_for(meeting.wheel)


def add_neighbours(meeting: Meeting, python: Path, site: Path) -> None:
    """An environment is seen through a `.pth` file, and stays as it is."""
    company = meeting.company
    strangers = {package.key for package in meeting.strangers}
    wheels = (wheel for wheel in company.wheels if wheel.key in strangers)
    files = [w.path.absolute() for w in wheels if not (meeting.has_tensorflow and w.is_tensorflow)]
    if files:
        pip_install(python, "installing its neighbours", "--no-deps", "--no-index", *files)
    sites = (path for each in company.environments for path in each.paths)
    see_also(site / "tfrepair-view.pth", [p for p in sites if any(Path(p).glob("*.dist-info"))])


def try_both_orders(
    meeting: Meeting, python: Path, site: Path, choices: Verifying, progress: Progress
) -> VerificationReport:
    scratch, is_loose = python.parent.parent, isinstance(meeting.wheel, Loose)
    own = [
        library
        for library in meeting.loads.roots[meeting.package]
        if not any(
            fnmatchcase(n, p) for p in choices.skip for n in (library.member, library.file_name)
        )
    ]
    modules = [] if is_loose else [import_name(meeting.package), *map(module_name, own)]
    files = (x.member for x in own if is_loose or not module_name(x))
    plan = {
        "tensorflow": meeting.has_tensorflow,
        "neighbours": [
            *(h.profile.module for h in meeting.hosts if h.profile.module and not h.is_tensorflow),
            *(name for each in _chosen(meeting) for name in _modules(meeting, each)),
        ],
        "modules": list(filter(None, modules)),
        "libraries": {member: str(site / member) for member in files},
        "script": choices.script and str(choices.script.absolute()),
    }
    (scratch / "plan").write_text(json.dumps(plan))
    target = tensorflow_report(meeting.target(separating=False))
    runs: list[RunReport] = []
    for order in _ORDERS:
        progress(f"{meeting.wheel.path.name}: running beside its neighbours: {order}")
        arguments = ("-I", _PROBE, scratch / "plan", order)
        outcome, problems, output = run_python(python, arguments, choices.timeout, scratch)
        runs.append(
            {
                "mode": target["mode"],
                "order": order,
                "stage": "python",
                "outcome": outcome,
                "problems": problems,
                "output": output,
            }
        )
    passed = all(run["outcome"] == "passed" for run in runs)
    return {"tensorflow": target, "passed": passed, "ops": {}, "runs": runs}


def _chosen(meeting: Meeting) -> Iterator[Installed]:
    """Yield those that were named, and those of an environment that have libraries or open some."""
    downloaded = {wheel.name for wheel in meeting.company.wheels}
    for package in meeting.strangers:
        is_native = bool(package.libraries or package.preloads)
        if package.key in meeting.company.named or (is_native and package.key not in downloaded):
            yield package


def _modules(meeting: Meeting, package: Installed) -> list[str]:
    """A package may load its libraries only when they are used, so each is imported as well."""
    libraries = () if package.is_tensorflow else meeting.installation.of[package]
    names = [import_name(package), *map(module_name, libraries)]
    return [name for name in names if name and ".tests." not in name]
