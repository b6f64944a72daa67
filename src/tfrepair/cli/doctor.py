"""The `doctor` command."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import tfrepair
from tfrepair.cli import options
from tfrepair.cli.output import present
from tfrepair.cli.settings import Paths, gather


@click.command()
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
    file, settings = gather(given, as_json)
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
