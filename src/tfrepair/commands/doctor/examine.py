"""Each installed package diagnosed as if it were a wheel, and what its user can do about it."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfrepair.commands.common.document import finding_report, header, tensorflow_report
from tfrepair.commands.common.results import Options
from tfrepair.commands.common.workers import Workers
from tfrepair.commands.doctor.packages import Environment, Package, read_file
from tfrepair.facts.tensorflow import PLUGIN_ENTRY_POINTS, PLUGIN_FOLDER, library_role
from tfrepair.formats import LIBRARY_NAME
from tfrepair.hosts.catalog import Catalog
from tfrepair.model import GUARDED, Binary, Finding, Policy, Severity
from tfrepair.plan.diagnose import diagnose
from tfrepair.plan.state import WheelFacts
from tfrepair.report.types import Advice, DoctorReport, PackageReport, PluginFolderReport
from tfrepair.support.errors import InputError
from tfrepair.support.progress import Progress


def examine(
    python: Path | None, options: Options, strict: bool, progress: Progress
) -> DoctorReport:
    environment = Environment.open(python, progress)
    packages, catalog = environment.packages(), Catalog(environment.target)
    policy = Policy(ignore=options.policy.ignore)  # strategies are for the project's own wheels
    reports = []
    with Workers(options.jobs) as workers:
        for package, binaries in environment.read(packages, workers):
            progress(f"examining {package}")
            if report := _package(environment, package, binaries, catalog, policy):
                reports.append(report)
    reports.sort(key=lambda report: report["status"])
    folders = list(_plugin_folders(environment, policy))
    codes = [{"failed": 2, "errors": 1}.get(report["status"], int(strict)) for report in reports]
    codes += [1 for folder in folders if folder["unguarded"]]
    return {
        **header(max(codes, default=0)),
        "command": "doctor",
        "settings_file": None,
        "environment": str(environment.interpreter.location),
        "tensorflow": tensorflow_report(environment.target),
        "examined": [str(package) for package in packages],
        "packages": reports,
        "plugin_folders": folders,
    }


def _package(
    environment: Environment,
    package: Package,
    binaries: list[Binary] | InputError,
    catalog: Catalog,
    policy: Policy,
) -> PackageReport | None:
    report: PackageReport = {
        "name": package.name,
        "version": package.version,
        "status": "failed",
        "error": None,
        "findings": [],
        "advice": [],
    }
    if isinstance(binaries, InputError):
        report["error"] = str(binaries)
        return report
    folders = frozenset(posixpath.dirname(binary.member) or "." for binary in binaries)
    facts = WheelFacts(package.name, folders, bool(package.wanted.names))
    diagnosis = diagnose(binaries, facts, catalog, policy)
    findings = [finding for finding in diagnosis.findings if finding.severity is not Severity.INFO]
    if not findings:
        return None
    report["status"] = "errors" if diagnosis.errors else "warnings"
    report["findings"] = [finding_report(finding) for finding in findings]
    report["advice"] = list(_advice(environment, package, binaries, findings))
    return report


def pin_advice(environment: Environment, package: Package) -> Advice:
    """For a package that was built for another TensorFlow."""
    target, wanted = environment.target, package.wanted
    other = f"install a release of {package.name} that was built for TensorFlow {target.version}"
    if wanted.admits(target.version):
        text = f"{other}; tfrepair check --matrix on its wheel finds the TensorFlow that it fits"
    else:
        specifier = (wanted.requirement or "").removeprefix(wanted.names[0])
        text = f'pip install "{target.distribution}{specifier}", as {package} asks, or {other}'
    return {"action": "pin", "text": text}


def repair_advice(environment: Environment, package: Package) -> Advice:
    text = (
        f"pip download --no-deps -d broken {package.name}=={package.version}, then"
        f' tfrepair fix broken/*.whl --tensorflow "{environment.target.location}", then'
        " pip install --force-reinstall --no-deps wheelhouse/*.whl"
    )
    return {"action": "repair", "text": text}


def _advice(
    environment: Environment,
    package: Package,
    binaries: Sequence[Binary],
    findings: Sequence[Finding],
) -> Iterator[Advice]:
    codes = {finding.code for finding in findings}
    stuck = [f for f in findings if f.repair is None and f.severity is Severity.ERROR]
    if "version-mismatch" in codes:
        yield pin_advice(environment, package)
    if rebuilds := [f.at_source for f in stuck if f.code != "version-mismatch" and f.at_source]:
        yield {"action": "rebuild", "text": f"only its maintainers can fix it: {rebuilds[0]}"}
    if stuck:
        return
    if any(finding.repair for finding in findings):
        yield repair_advice(environment, package)
    linked = any(library_role(name) for binary in binaries for name in binary.needed)
    # Python binds an extension's symbols as it loads it, and glibc never binds them again.
    if codes == {"exposed-copy"} and not linked and environment.target.platform.format == "elf":
        yield {
            "action": "import-order",
            "text": f"until then, import {package.name} before tensorflow",
        }
    elif codes == {"missing-rpath"}:
        yield {"action": "import-order", "text": f"or import tensorflow before {package.name}"}


def _plugin_folders(environment: Environment, policy: Policy) -> Iterator[PluginFolderReport]:
    """The search in `tensorflow/__init__.py`, which drops only paths that are spelled alike."""
    interpreter = environment.interpreter
    sites = [*interpreter.site, *(path for path in interpreter.paths if "site-packages" in path)]
    if b"get_scheme_names" in (environment.source.head("__init__.py", 1 << 20) or b""):
        sites += interpreter.schemes
    routes: dict[Path, list[str]] = defaultdict(list)
    for site in dict.fromkeys(sites):
        if Path(site, PLUGIN_FOLDER).is_dir():
            routes[Path(site, PLUGIN_FOLDER).resolve()].append(site)
    for folder, paths in routes.items():
        if len(paths) < 2:
            continue
        unguarded = [
            file.name
            for file in sorted(folder.iterdir())
            if LIBRARY_NAME.search(file.name)
            and not policy.ignores("plugin-double-load", f"{PLUGIN_FOLDER}/{file.name}")
            and _starts_twice(environment, file)
        ]
        advice: list[Advice] = [
            {
                "action": "repair",
                "text": "run tfrepair fix on the plugin's wheel, and reinstall it",
            },
            {
                "action": "search-path",
                "text": "or leave one path to it: take the others off PYTHONPATH,"
                " or remove the symbolic link (usually lib64)",
            },
        ]
        yield {
            "folder": str(folder),
            "paths": paths,
            "unguarded": unguarded,
            "advice": advice if unguarded else [],
        }


def _starts_twice(environment: Environment, file: Path) -> bool:
    binaries = (found.binary() for found in read_file(file.parent, file.name, environment.target))
    return any(b.exports & PLUGIN_ENTRY_POINTS and GUARDED not in b.marks for b in binaries)
