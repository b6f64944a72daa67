"""The commands. Each is a call of the function of its name in the API."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import tfrepair
from tfrepair.cli import options
from tfrepair.cli.output import name_settings, present, warn

if TYPE_CHECKING:
    from tfrepair.config import Settings

Paths = tuple[Path, ...]


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(tfrepair.__version__, prog_name="tfrepair")
def cli() -> None:
    """Repair wheels whose embedded protobuf or TensorFlow objects collide with TensorFlow's own.

    Exit code 0: no error remains. 1: an error remains. 2: could not run.
    """


def _settings(
    given: dict[str, Any], as_json: bool, wheels: Paths = ()
) -> tuple[Path | None, Settings]:
    """The settings file, and the options that were given over the variables and that file."""
    from tfrepair import config
    from tfrepair.cli.discovery import discover

    for warning in config.unknown_variables(os.environ):
        warn(warning)
    file, project = discover(given.pop("config"), wheels)
    settings: Settings = {
        **config.validated({"project": project}),
        **(config.from_file(file) if file else {}),
        **config.from_variables(os.environ),
        **config.validated({key: value for key, value in given.items() if value != ()}),
    }
    if not as_json:
        name_settings(file)
    return file, settings


@cli.command()
@options.wheels
@click.option("-w", "--wheel-dir", type=options.PATH, help="Where to write. Default: wheelhouse.")
@click.option(
    "--strategy",
    type=click.Choice(["auto", "isolate", "share"]),
    help="Bind to the wheel's own copy, or to TensorFlow's. An unsafe choice is refused.",
)
@click.option("--dry-run", is_flag=True, help="Make and check the repair, but write no wheel.")
@options.analysis
@options.bundling
@click.option(
    "--verify/--no-verify",
    default=None,
    help="Write the wheel only if `verify` passes. This RUNS THE WHEEL'S CODE.",
)
@options.verifying
@options.config
@options.output
def fix(
    wheels: Paths, dry_run: bool, as_json: bool, reports: Paths, verbose: int, **given: Any
) -> int:
    """Write a repaired copy of each wheel.

    Nothing in the wheel is run, unless you ask for --verify.
    """
    file, settings = _settings(given, as_json, wheels)
    if given["script"] and not settings.get("verify"):
        raise click.UsageError("--script runs only with --verify")
    return present(
        lambda progress: tfrepair.fix(
            wheels, dry_run=dry_run, verbose=verbose, config=file, progress=progress, **settings
        ),
        *(as_json, reports, verbose),
    )


@cli.command()
@options.wheels
@click.option("--matrix", is_flag=True, help="Check each minor release that the wheel admits.")
@options.strict
@options.analysis
@options.config
@options.output
def check(
    wheels: Paths, matrix: bool, as_json: bool, reports: Paths, verbose: int, **given: Any
) -> int:
    """Report what would go wrong beside TensorFlow.

    Nothing in the wheel is run.
    """
    file, settings = _settings(given, as_json, wheels)
    return present(
        lambda progress: tfrepair.check(
            wheels, matrix=matrix, config=file, progress=progress, **settings
        ),
        *(as_json, reports, verbose),
    )


@cli.command(short_help="Try a wheel on a real TensorFlow. This runs the wheel's code.")
@options.wheels
@options.verifying
@options.ignore
@options.keep
@options.config
@options.output
def verify(wheels: Paths, as_json: bool, reports: Paths, verbose: int, **given: Any) -> int:
    """Try a wheel on a real TensorFlow.

    This runs the wheel's code, with your rights and no sandbox.

    The wheel is installed in a scratch environment. Subprocesses then load every library, list
    the ops that each registers, import the wheel's packages and run --script, in both loading
    modes and both import orders. On Linux each then reads where the wheel's symbols were bound.
    """
    file, settings = _settings(given, as_json, wheels)
    return present(
        lambda progress: tfrepair.verify(wheels, config=file, progress=progress, **settings),
        *(as_json, reports, verbose),
    )


@cli.command()
@click.argument("old", type=options.PATH)
@click.argument("new", type=options.PATH)
@options.output
def diff(
    old: Path, new: Path, jobs: int | None, as_json: bool, reports: Paths, verbose: int
) -> int:
    """Compare two wheels.

    Files, sizes, requirements, and each library's dependencies, rpaths and symbols.
    """
    return present(lambda _: tfrepair.diff(old, new, jobs=jobs), as_json, reports, verbose)


@cli.command()
@click.option(
    "--python",
    type=options.PATH,
    help="An interpreter, virtual environment or site-packages."
    " Default: tfrepair's own if it has TensorFlow, else the one on PATH.",
)
@click.option(
    "--symbol", metavar="NAME", help="Explain an `undefined symbol`: its name, or the message."
)
@click.option(
    "--fix", is_flag=True, help="Repair the errors in place; with --strict, warnings too."
)
@click.option("--undo", is_flag=True, help="Restore the files that --fix changed.")
@click.option("--dry-run", is_flag=True, help="Show what --fix or --undo would do.")
@click.option(
    "--script",
    metavar="FILE",
    help="Python to run before and after --fix. If it fails after, the repair is rolled back.",
)
@click.option("--timeout", type=float, metavar="SECONDS", help="For --script. Default: 300.")
@options.separate
@click.option(
    "--local-tensorflow",
    is_flag=True,
    help="Make TensorFlow keep its symbols to itself. An op library that is added later must then"
    " link it.",
)
@click.option("--break-system-packages", is_flag=True, help="Change an externally managed Python.")
@click.option(
    "--search/--no-search",
    default=None,
    help="Download the newest release of a package with errors, to see if it is clean."
    " Default: off.",
)
@options.strict
@options.ignore
@options.config
@options.output
def doctor(
    python: Path | None,
    symbol: str | None,
    as_json: bool,
    reports: Paths,
    verbose: int,
    **given: Any,
) -> int:
    """Examine an installed environment, or cure it.

    Names the packages that collide with each other, with the system's libraries or with
    TensorFlow, and what to do about each. Nothing in the environment is imported, unless you give
    a --script.
    """
    _check_doctor_options(given, symbol)
    keys = ("fix", "undo", "dry_run", "local_tensorflow", "break_system_packages", "script")
    own = {key: given.pop(key) for key in keys}
    file, settings = _settings(given, as_json)
    return present(
        lambda progress: (
            tfrepair.doctor(python, config=file, progress=progress, **{**settings, **own})
            if symbol is None
            else tfrepair.find_symbol(symbol, python, jobs=settings.get("jobs"), progress=progress)
        ),
        *(as_json, reports, verbose),
    )


def _check_doctor_options(given: dict[str, Any], symbol: str | None) -> None:
    for key in ("script", "separate_pybind11", "local_tensorflow"):
        if given[key] and not given["fix"]:
            raise click.UsageError(f"--{key.replace('_', '-')} works only with --fix")
    changes = given["fix"] or given["undo"]
    if given["dry_run"] and not changes:
        raise click.UsageError("--dry-run works only with --fix or --undo")
    if symbol is not None and changes:
        raise click.UsageError("--symbol works with neither --fix nor --undo")


@cli.command()
def schema() -> int:
    """Print the JSON Schema of the reports."""
    import json

    from tfrepair.report.schema import build_schema

    click.echo(json.dumps(build_schema(), indent=2))
    return 0
