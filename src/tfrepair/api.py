"""The public functions. Each returns the document that its command prints with `--json`.

A wheel that cannot be processed has the status `failed` in the result. Whatever stops the whole
run raises `TfrepairError`.
"""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tfrepair.commands.common.document import build_report
from tfrepair.commands.common.results import Bundling, Options, Verifying
from tfrepair.config import PROJECT_FILE, Settings, StrPath, from_file, has_settings, validated
from tfrepair.hosts.project import Project
from tfrepair.model import Component, Policy, Strategy
from tfrepair.report.types import DiffReport, DoctorReport, Document, Report, SymbolReport
from tfrepair.support.errors import TfrepairError
from tfrepair.support.progress import Progress, quiet

if TYPE_CHECKING:
    from typing_extensions import Unpack

Wheels = StrPath | Iterable[StrPath]
_Configured = TypeVar("_Configured", Report, DoctorReport)


def check(
    wheels: Wheels,
    *,
    matrix: bool = False,
    config: StrPath | None = None,
    progress: Progress = quiet,
    **settings: Unpack[Settings],
) -> Report:
    """What would go wrong beside TensorFlow. Nothing in the wheels is run."""
    from tfrepair.commands import run

    settings = _merged(config, settings)
    results = run.check(_paths(wheels), _options(settings)._replace(matrix=matrix), progress)
    return _naming(config, build_report("check", results, strict=settings.get("strict", False)))


def fix(
    wheels: Wheels,
    *,
    dry_run: bool = False,
    matrix: bool = False,
    verbose: int = 0,
    config: StrPath | None = None,
    progress: Progress = quiet,
    **settings: Unpack[Settings],
) -> Report:
    """Write a repaired copy of each wheel. Only `verify=True` runs anything in it."""
    from tfrepair.commands import run

    options = _options(_merged(config, settings), verbose)._replace(dry_run=dry_run, matrix=matrix)
    if options.verify:
        _require_script(options)
    results = run.fix(_paths(wheels), options, progress)
    return _naming(config, build_report("fix", results, dry_run=dry_run))


def verify(
    wheels: Wheels,
    *,
    matrix: bool = False,
    config: StrPath | None = None,
    progress: Progress = quiet,
    **settings: Unpack[Settings],
) -> Report:
    """Install each wheel beside a real TensorFlow, and run its code there."""
    from tfrepair.commands import run

    options = _options(_merged(config, settings))._replace(matrix=matrix)
    _require_script(options)
    return _naming(config, build_report("verify", run.verify(_paths(wheels), options, progress)))


def diff(old: StrPath, new: StrPath, *, jobs: int | None = None) -> DiffReport:
    """How two wheels differ."""
    from tfrepair.commands.diff import compare

    return compare(_one(old), _one(new), jobs)


def doctor(
    python: StrPath | None = None,
    *,
    command: Sequence[StrPath] = (),
    error: str | None = None,
    output: Callable[[bytes], object] | None = None,
    fix: bool = False,
    undo: bool = False,
    dry_run: bool = False,
    local_tensorflow: bool = False,
    break_system_packages: bool = False,
    config: StrPath | None = None,
    progress: Progress = quiet,
    **settings: Unpack[Settings],
) -> DoctorReport:
    """What is wrong with an environment; with `fix`, repair it in place.

    No package is imported, unless a `command` or a `script` is given here; that of the file is for
    `verify`. The program is then watched, and what it prints goes to `output`. `error` is the text
    of a failure to explain.
    """
    from tfrepair.commands.doctor import examine, patient
    from tfrepair.commands.doctor.treatment import Consent

    script, settings = _optional(validated(settings).get("script")), _merged(config, settings)
    given = {"--script": script, "a command": command, "--error": error is not None, "--undo": undo}
    for group in (given, {"--fix": fix, "--undo": undo}, {"--fix": fix, "--error": error}):
        if len(both := [name for name, value in group.items() if value]) > 1:
            raise TfrepairError(f"{both[0]} and {both[1]} exclude each other")
    if isinstance(command, str | os.PathLike):
        raise TfrepairError("command must be a list of words")
    if error is not None and not error.strip():
        raise TfrepairError("--error needs the text of an error")
    options = _options(settings)._replace(dry_run=dry_run, search=settings.get("search", False))
    _require_script(options._replace(verifying=Verifying(script)))
    words, limit = [os.fspath(word) for word in command], options.verifying.timeout
    environment, case = patient.admit(_optional(python), script, words, limit, output, progress)
    consent = Consent(
        warnings=settings.get("strict", False),
        separate_pybind11=fix and options.separate_pybind11,
        local_tensorflow=fix and local_tensorflow,
        managed=break_system_packages,
        scripted=case is not None,
    )
    if not (fix or undo):
        return _naming(config, examine.examine(environment, options, consent, case or error))
    from tfrepair.commands.doctor import cure

    if undo:
        return _naming(config, cure.undo(environment, options, consent))
    return _naming(config, cure.fix(environment, options, consent, case))


def find_symbol(
    symbol: str,
    python: StrPath | None = None,
    *,
    jobs: int | None = None,
    progress: Progress = quiet,
) -> SymbolReport:
    """Which installed library provides a symbol, given its name or the loader's whole message."""
    from tfrepair.commands.doctor.environment import Environment
    from tfrepair.commands.doctor.symbols import look_up, symbol_in

    if not (name := symbol_in(symbol)):
        raise TfrepairError("that text names no symbol; doctor --error explains any message")
    return look_up(name, Environment.open(_optional(python), progress), jobs)


def save_report(report: Document, path: StrPath) -> None:
    """Write any of these results as JSON, Markdown or HTML, by the file's extension."""
    from tfrepair.report.files import save

    save(report, Path(path))


def json_schema() -> dict[str, Any]:
    """The JSON Schema that all of these results follow."""
    from tfrepair.report.schema import build_schema

    return build_schema()


def _several(given: Wheels) -> Iterable[StrPath]:
    return [given] if isinstance(given, str | os.PathLike) else given


def _paths(wheels: Wheels) -> list[Path]:
    """Globs are expanded here, since Windows' shells leave them."""
    paths = []
    for wheel in _several(wheels):
        found = [] if os.path.lexists(wheel) else sorted(glob.glob(os.fspath(wheel)))  # noqa: PTH207
        paths += [Path(name) for name in found] or [Path(wheel)]
    return paths


def _one(wheel: StrPath) -> Path:
    paths = _paths(wheel)
    if len(paths) > 1:
        raise TfrepairError(f"{wheel} matches {len(paths)} files, and must name one wheel")
    return paths[0]


def _optional(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path)


def _merged(config: StrPath | None, settings: Settings) -> Settings:
    if not (file := _project_file(config)):
        return validated(settings)
    return {"project": file, **from_file(file), **validated(settings)}


def _project_file(path: StrPath | None) -> Path | None:
    """A folder stands for its pyproject.toml, which a project with a setup.py need not have."""
    if path and Path(path).is_dir():
        return Path(path, PROJECT_FILE) if Path(path, PROJECT_FILE).is_file() else None
    return Path(path) if path else None


def _naming(config: StrPath | None, report: _Configured) -> _Configured:
    file = _project_file(config)
    report["settings_file"] = str(file) if file and has_settings(file) else None
    return report


def _require_script(options: Options) -> None:
    if (script := options.verifying.script) and not script.is_file():
        raise TfrepairError(f"--script {script}: no such file")


def _options(settings: Settings, verbose: int = 0) -> Options:
    project = _project_file(settings.get("project"))
    return Options(
        tensorflow=tuple(map(str, _several(settings.get("tensorflow", ())))),
        beside=tuple(map(str, _several(settings.get("beside", ())))),
        separate_pybind11=settings.get("separate_pybind11", False),
        project=Project.read(project) if project else Project(),
        policy=Policy(
            Strategy(settings.get("strategy", "auto")),
            {name: Strategy(how) for name, how in settings.get("libraries", {}).items()},
            {Component(c): Strategy(how) for c, how in settings.get("components", {}).items()},
            keep=tuple(settings.get("keep", ())),
            ignore=tuple(settings.get("ignore", ())),
            shrink=settings.get("shrink", False),
        ),
        debug_files=tuple(map(Path, settings.get("debug_files", ()))),
        jobs=settings.get("jobs"),
        wheel_dir=Path(settings.get("wheel_dir", Options().wheel_dir)),
        search=settings.get("search", True),
        bundling=Bundling(
            wanted=settings.get("bundle"),
            plat=settings.get("plat"),
            exclude=tuple(settings.get("exclude", ())),
            require_archs=settings.get("require_archs"),
            only_plat=settings.get("only_plat", False),
            lib_sdir=settings.get("lib_sdir"),
            add_path=tuple(map(str, settings.get("add_path", ()))),
            no_dll=tuple(settings.get("no_dll", ())),
            require_target_macos_version=settings.get("require_target_macos_version"),
            arguments=tuple(settings.get("bundler_args", ())),
            strip=settings.get("strip", False),
            compression=settings.get("compression"),
            verbose=verbose,
        ),
        verify=settings.get("verify", False),
        verifying=Verifying(
            script=_optional(settings.get("script")),
            ops=tuple(settings.get("ops", ())),
            skip=tuple(settings.get("skip", ())),
            timeout=settings.get("timeout", Verifying().timeout),
            dependencies=settings.get("dependencies", True),
        ),
    )
