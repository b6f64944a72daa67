"""What `verify` tries, and the verdict over all of its runs.

Libraries are loaded in one process and the packages imported in another, because TensorFlow
gives a library's ops only to the first `load_op_library`.
"""

import json
import platform
import sys
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path
from typing import get_args

from tfrepair.commands.common.document import tensorflow_report
from tfrepair.commands.common.loading import Loaded
from tfrepair.commands.common.results import Verifying
from tfrepair.commands.verify.bindings import Bindings
from tfrepair.commands.verify.expected_bindings import intentions
from tfrepair.commands.verify.install import install
from tfrepair.facts.tensorflow import PACKAGE, PLUGIN_FOLDER, defines_op, library_role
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
from tfrepair.report.types import Mode, Order, RunReport, Stage, VerificationReport
from tfrepair.support.errors import TargetError
from tfrepair.support.progress import Progress


def host_platform(wheel: Package) -> Platform:
    machine = platform.machine().lower()
    arch = {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)
    host = Platform({"darwin": "macho", "win32": "pe"}.get(sys.platform, "elf"), arch)
    if not wheel.is_portable and host not in wheel.platforms:
        tags = ", ".join(sorted({tag.platform for tag in wheel.tags}))
        raise TargetError(f"verify must run the wheel, which is for {tags}, and this is {host}")
    return host


def verify_beside(
    loaded: Loaded,
    policy: Policy,
    target: Target,
    choices: Verifying,
    scratch: Path,
    progress: Progress,
    prepare: Callable[[Path, Path], None] | None = None,
) -> VerificationReport:
    """`prepare` is given the scratch environment's Python and site-packages, before any run."""
    wheel, is_loose = loaded.package, isinstance(loaded.package, Loose)
    files_read = [binary for binary in loaded.all_binaries() if binary.platform == target.platform]
    layout = Layout(files_read, rules_for(target.platform.format, loaded.facts.libc))
    binaries = layout.binaries
    python, site = install(wheel, target, choices.dependencies, scratch, progress)
    if prepare:
        prepare(python, site)
    libraries = _roots(layout, choices.skip)
    modes: list[Mode] = ["local", "global"] if target.platform.format == "elf" else ["local"]
    readable = target.platform.format == "elf"
    tables = _slots(binaries, site) if readable else {}
    files = {str(site / str(b.path)): b.member for b in binaries if b.member in tables}
    (scratch / "slots").write_text(json.dumps({f: tables[member] for f, member in files.items()}))
    plan = {
        "slots": str(scratch / "slots") if tables else None,
        "host": {"module": PACKAGE, "alias": "tf", "load_ops": "load_op_library", "list_ops": ""},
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
                "links_host": any(map(library_role, binary.needed)),
            }
            for binary in libraries
        ],
    }
    stages: list[Stage] = (
        ["libraries", "python"] if plan["packages"] or choices.script else ["libraries"]
    )
    orders: tuple[Order, ...] = get_args(Order)
    endings: dict[tuple[Mode, Order, Stage], Ending] = {}
    for mode, order, stage in product(modes, orders, stages):
        progress(f"{wheel.path.name}: running on {target}: {mode} mode, {order}, {stage}")
        settings = {**plan, "mode": mode, "order": order, "stage": stage}
        endings[mode, order, stage] = run_probe(python, settings, scratch)

    ops: dict[str, list[str]] = {}
    for ending in endings.values():
        for library, names in ending.ops.items():
            ops[library] = sorted({*ops.get(library, ()), *names})
    expected = {*choices.ops, *(name for names in ops.values() for name in names)}
    silent = [] if any(ops.values()) else [b.member for b in libraries if _defines_ops(b)]
    for ending in endings.values():
        _require_ops(ending, expected, silent)
    bindings = None
    if readable:
        catalog = Catalog(target)
        findings = diagnose(files_read, loaded.facts, catalog, policy).findings
        recorded = recorded_strategies(wheel) if isinstance(wheel, Wheel) else {}
        meant = intentions(binaries, tables, findings, recorded, catalog)
        seen = Bindings(meant, site / PACKAGE)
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
    return {
        "tensorflow": tensorflow_report(target),
        "passed": all(run["outcome"] == "passed" for run in runs),
        "ops": ops,
        "runs": runs,
        "bindings": bindings,
    }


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


def _require_ops(ending: Ending, expected: set[str], silent: Sequence[str]) -> None:
    """An op that one run registers must be there in all."""
    if ending.outcome != "passed" or ending.registered is None:
        return
    if missing := sorted(expected - ending.registered):
        ending.problems.append(f"not registered: {', '.join(missing)}")
    ending.problems += [f"{name} defines ops, and TensorFlow received none" for name in silent]
    if ending.problems:
        ending.outcome = "missing-op"


def _defines_ops(binary: Binary) -> bool:
    # A plugin's ops arrive with `import tensorflow`, before there is a list to compare with.
    if (binary.path or "").startswith(f"{PLUGIN_FOLDER}/") or _module(binary):
        return False
    return any(map(defines_op, binary.imports))


def _roots(layout: Layout, skip: Sequence[str]) -> list[Binary]:
    """A library that others link is loaded by them, and may need their search paths."""
    return [
        binary
        for binary in layout.binaries
        if binary.path and not binary.executable
        if _module(binary) or not layout.dependents[binary] or _defines_ops(binary)
        if not any(fnmatchcase(n, p) for p in skip for n in (binary.member, binary.file_name))
        if not library_role(binary.file_name)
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
