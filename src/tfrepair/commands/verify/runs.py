"""What `verify` tries, and the verdict over all of its runs.

Libraries are loaded in one process and the packages imported in another, because TensorFlow
gives a library's ops only to the first `load_op_library`.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path

from tfrepair.commands.common.document import tensorflow_report
from tfrepair.commands.common.loading import Loaded, this_platform
from tfrepair.commands.common.results import Verifying
from tfrepair.commands.verify.bindings import Bindings
from tfrepair.commands.verify.expected_bindings import intentions
from tfrepair.commands.verify.install import install
from tfrepair.facts.profiles import TENSORFLOW, Profile
from tfrepair.facts.tensorflow import PLUGIN_FOLDER
from tfrepair.formats import mapped
from tfrepair.formats.elf.slots import Slot, slots
from tfrepair.hosts.catalog import Catalog
from tfrepair.hosts.target import Target
from tfrepair.loader import rules_for
from tfrepair.loader.layout import Layout
from tfrepair.model import Binary, Platform, Policy
from tfrepair.observe.process import Ending, run_probe
from tfrepair.packages.loose import Loose
from tfrepair.packages.package import Package
from tfrepair.packages.wheel.archive import Wheel
from tfrepair.packages.wheel.marker import recorded_strategies
from tfrepair.repair.plan import diagnose
from tfrepair.report.types import (
    Mode,
    Order,
    RunReport,
    Stage,
    TensorFlowReport,
    VerificationReport,
)
from tfrepair.support.errors import TargetError
from tfrepair.support.progress import Progress


def host_platform(wheel: Package) -> Platform:
    host = this_platform()
    if not wheel.is_portable and host not in wheel.platforms:
        tags = ", ".join(sorted({tag.platform for tag in wheel.tags}))
        raise TargetError(f"verify must run the wheel, which is for {tags}, and this is {host}")
    return host


def verify_beside(
    loaded: Loaded,
    policy: Policy,
    hosts: Sequence[Target],
    choices: Verifying,
    scratch: Path,
    progress: Progress,
    prepare: Callable[[Path, Path], None] | None = None,
) -> VerificationReport:
    """Run it on the first of `hosts`, with the others installed; or by itself, if it has none.

    `prepare` is given the scratch environment's Python and site-packages, before any run.
    """
    wheel, is_loose = loaded.package, isinstance(loaded.package, Loose)
    platform, target = host_platform(wheel), next(iter(hosts), None)
    profile = target.profile if target else Profile("Python", ())
    files_read = [binary for binary in loaded.all_binaries() if binary.platform == platform]
    layout = Layout(files_read, rules_for(platform.format, loaded.facts.libc))
    binaries = layout.binaries
    python, site = install(wheel, hosts, choices.dependencies, scratch, progress)
    if prepare:
        prepare(python, site)
    libraries = _roots(layout, choices.skip, profile)
    readable = platform.format == "elf" and target is not None
    # Only TensorFlow is built to load in either way.
    modes: list[Mode] = ["global" if target and target.loads_globally else "local"]
    modes = ["local", "global"] if readable and profile is TENSORFLOW else modes
    tables = _slots(binaries, site) if readable else {}
    files = {str(site / str(b.path)): b.member for b in binaries if b.member in tables}
    (scratch / "slots").write_text(json.dumps({f: tables[member] for f, member in files.items()}))
    plan = {
        "slots": str(scratch / "slots") if tables else None,
        "host": {key: getattr(profile, key) for key in ("module", "alias", "load_ops", "list_ops")},
        "modes_differ": len(modes) > 1,
        "loose": is_loose and {b.member: str(site / b.member) for b in binaries},
        "timeout": choices.timeout,
        "script": choices.script and str(choices.script.absolute()),
        "packages": [] if is_loose else _packages(wheel, binaries),
        "libraries": [
            {
                "name": binary.member,
                "file": str(site / str(binary.path)),
                "extension": _module(binary) is not None,
                "links_host": any(host.claims(n) for host in hosts for n in binary.needed),
            }
            for binary in libraries
        ],
    }
    stages: list[Stage] = (
        ["libraries", "python"] if plan["packages"] or choices.script else ["libraries"]
    )
    orders: list[Order] = ["tensorflow-first" if profile is TENSORFLOW else "host-first"]
    orders = [*orders * bool(target), "wheel-first"]
    endings: dict[tuple[Mode, Order, Stage], Ending] = {}
    for mode, order, stage in product(modes, orders, stages):
        where = f"{target or 'Python alone'}: {f'{mode} mode, ' * (len(modes) > 1)}{order}, {stage}"
        progress(f"{wheel.path.name}: running on {where}")
        settings = {**plan, "mode": mode, "order": order, "stage": stage}
        endings[mode, order, stage] = run_probe(python, settings, scratch)
    skipped = _unusable_modes(endings, python, plan, scratch)
    endings = {key: ending for key, ending in endings.items() if key[0] not in skipped}

    ops: dict[str, list[str]] = {}
    for ending in endings.values():
        for library, names in ending.ops.items():
            ops[library] = sorted({*ops.get(library, ()), *names})
    expected = {*choices.ops, *(name for names in ops.values() for name in names)}
    silent = [] if any(ops.values()) else [b.member for b in libraries if _defines_ops(b, profile)]
    for ending in endings.values():
        _require_ops(ending, expected, silent, profile.name)
    bindings = None
    if readable and target:
        catalog = Catalog(target)
        findings = diagnose(files_read, loaded.facts, catalog, policy).findings
        recorded = recorded_strategies(wheel) if isinstance(wheel, Wheel) else {}
        meant = intentions(binaries, tables, findings, recorded, catalog)
        seen = Bindings(meant, target.host, _places(target, site))
        for ending in endings.values():
            _require_bindings(ending, seen, files)
        bindings = seen.reports(tables, catalog)
    runs: list[RunReport] = [
        {
            "mode": mode,
            "order": order,
            "stage": stage,
            "outcome": ending.outcome,
            "problems": ending.problems,
            "output": ending.output,
        }
        for (mode, order, stage), ending in endings.items()
    ]
    report: VerificationReport = {
        "tensorflow": tensorflow_report(target) if target else _python_alone(platform, python),
        "passed": all(run["outcome"] == "passed" for run in runs),
        "ops": ops,
        "runs": runs,
    }
    if target:
        report["bindings"] = bindings
    if skipped:
        report["skipped"] = skipped
    return report


def _python_alone(platform: Platform, python: Path) -> TensorFlowReport:
    return {
        "host": "Python",
        "distribution": "Python",
        "version": "",
        "platform": str(platform),
        "mode": "local",
        "location": str(python.resolve()),
        "reason": "the wheel shows no sign of a host",
    }


def _places(target: Target, site: Path) -> list[Path]:
    """Return the folders or files that are the host's."""
    libraries = (site / target.place(library) for library in target.index.libraries)
    return [site / target.root] if target.root else [*libraries]


def _unusable_modes(
    endings: Mapping[tuple[Mode, Order, Stage], Ending],
    python: Path,
    plan: Mapping[str, object],
    scratch: Path,
) -> dict[str, str]:
    """Return the modes in which the host fails with no wheel loaded, and how; never all modes."""
    modes, found = {mode for mode, _, _ in endings}, dict[str, str]()
    bare = {**plan, "libraries": [], "slots": None, "order": "host-first", "stage": "libraries"}
    for mode in sorted(modes) if len(modes) > 1 else ():
        if all(e.outcome != "passed" for key, e in endings.items() if key[0] == mode):
            if problems := run_probe(python, {**bare, "mode": mode}, scratch).problems:
                found[mode] = f"the host fails there without the wheel too: {problems[0]}"
    return found if len(found) < len(modes) else {}


def _slots(binaries: Sequence[Binary], site: Path) -> dict[str, list[Slot]]:
    """By member, for each library that is installed where Python can load it."""
    found = {}
    for binary in binaries:
        if binary.path and not binary.executable:
            with mapped(site / binary.path) as data:
                found[binary.member] = slots(data)
    return found


def _require_bindings(ending: Ending, seen: Bindings, members: Mapping[str, str]) -> None:
    """A run that failed anyway keeps its outcome, which a wrong binding may explain."""
    for file, providers in ending.bindings.items():
        ending.problems += seen.add(members[file], providers)
    if ending.problems and ending.outcome == "passed":
        ending.outcome = "misbound"


def _require_ops(ending: Ending, expected: set[str], silent: Sequence[str], host: str) -> None:
    """An op that one run registers must be there in all."""
    if ending.outcome != "passed" or ending.registered is None:
        return
    if missing := sorted(expected - ending.registered):
        ending.problems.append(f"not registered: {', '.join(missing)}")
    ending.problems += [f"{name} defines ops, and {host} received none" for name in silent]
    if ending.problems:
        ending.outcome = "missing-op"


def _defines_ops(binary: Binary, profile: Profile) -> bool:
    # A plugin's ops arrive with `import tensorflow`, before there is a list to compare with.
    if (binary.path or "").startswith(f"{PLUGIN_FOLDER}/") or _module(binary):
        return False
    return any(map(profile.is_op_definition, binary.imports))


def _roots(layout: Layout, skip: Sequence[str], profile: Profile) -> list[Binary]:
    """A library that others link is loaded by them, and may need their search paths."""
    return [
        binary
        for binary in layout.binaries
        if binary.path and not binary.executable
        if _module(binary) or not layout.dependents[binary] or _defines_ops(binary, profile)
        if not any(fnmatchcase(n, p) for p in skip for n in (binary.member, binary.file_name))
        if not (profile.is_known and profile.role(binary.file_name))
    ]


def _module(binary: Binary) -> str | None:
    """Its name, if Python can import it."""
    name = binary.file_name.partition(".")[0]
    return name if f"PyInit_{name}" in binary.exports else None


def _packages(wheel: Package, binaries: Sequence[Binary]) -> list[str]:
    """The outermost packages that hold libraries; if none does, all the outermost ones."""
    paths = set(filter(None, map(wheel.installed_path, wheel.members)))

    def outermost(path: str) -> str | None:
        parts = path.split("/")
        for depth in range(1, len(parts)):  # a namespace package has no __init__.py
            if not parts[depth - 1].isidentifier():
                return None
            if "/".join([*parts[:depth], "__init__.py"]) in paths:
                return ".".join(parts[:depth])
        return None

    names = set()
    for binary in binaries:
        folders = (binary.path or "").split("/")[:-1]
        if package := outermost(binary.path or ""):
            names.add(package)
        elif binary.path and (module := _module(binary)) and all(map(str.isidentifier, folders)):
            names.add(".".join([*folders, module]))
    return sorted(names or {name for path in paths if (name := outermost(path))})
