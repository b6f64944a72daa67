"""The commands. Each is a call of the function of its name in the API."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import tfrepair
from tfrepair.cli import options
from tfrepair.cli.doctor import doctor
from tfrepair.cli.output import present
from tfrepair.cli.settings import Paths, gather


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(tfrepair.__version__, prog_name="tfrepair")
def cli() -> None:
    """Repair wheels that extend TensorFlow, PyTorch or any other package with native libraries.

    Exit code 0: no error remains. 1: an error remains. 2: could not run.
    """


@cli.command()
@options.wheels
@click.option("-w", "--wheel-dir", type=options.PATH, help="Where to write. Default: wheelhouse.")
@click.option(
    "--strategy",
    type=click.Choice(["auto", "isolate", "share"]),
    help="Bind to the wheel's own copy, or to TensorFlow's. An unsafe choice is refused.",
)
@click.option("--dry-run", is_flag=True, help="Make and check the repair, but write no wheel.")
@options.matrix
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
    wheels: Paths,
    dry_run: bool,
    matrix: bool,
    as_json: bool,
    reports: Paths,
    verbose: int,
    **given: Any,
) -> int:
    """Write a repaired copy of each wheel.

    Nothing in the wheel is run, unless you ask for --verify.
    """
    file, settings = gather(given, as_json, wheels)
    if given["script"] and not settings.get("verify"):
        raise click.UsageError("--script runs only with --verify")
    return present(
        lambda progress: tfrepair.fix(
            wheels,
            dry_run=dry_run,
            matrix=matrix,
            verbose=verbose,
            config=file,
            progress=progress,
            **settings,
        ),
        *(as_json, reports, verbose),
    )


@cli.command()
@options.wheels
@options.matrix
@options.strict
@options.analysis
@options.bundle
@options.config
@options.output
def check(
    wheels: Paths, matrix: bool, as_json: bool, reports: Paths, verbose: int, **given: Any
) -> int:
    """Report what would go wrong beside its hosts, such as TensorFlow or PyTorch.

    Nothing in the wheel is run.
    """
    file, settings = gather(given, as_json, wheels)
    return present(
        lambda progress: tfrepair.check(
            wheels, matrix=matrix, config=file, progress=progress, **settings
        ),
        *(as_json, reports, verbose),
    )


@cli.command(short_help="Try a wheel on its real hosts. This runs the wheel's code.")
@options.wheels
@options.matrix
@options.verifying
@options.ignore
@options.keep
@options.config
@options.output
def verify(
    wheels: Paths, matrix: bool, as_json: bool, reports: Paths, verbose: int, **given: Any
) -> int:
    """Try a wheel on its real hosts.

    This runs the wheel's code, with your rights and no sandbox.

    The wheel is installed in a scratch environment. Subprocesses then load every library, list
    the ops that each registers, import the wheel's packages and run --script, in both import
    orders and TensorFlow's two loading modes. On Linux each then reads where the wheel's symbols
    were bound.
    """
    file, settings = gather(given, as_json, wheels)
    return present(
        lambda progress: tfrepair.verify(
            wheels, matrix=matrix, config=file, progress=progress, **settings
        ),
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


cli.add_command(doctor)


@cli.command()
@click.argument("name", metavar="[CODE|TOPIC]", required=False)
def explain(name: str | None) -> int:
    """Print the page about a finding or a topic, or list them."""
    from tfrepair.report import pages

    lists = (
        "".join(f"{key:20}{line}\n" for key, line in listed.items())
        for listed in (pages.summaries(), pages.topics())
    )
    click.echo((pages.text_of(name) if name else "\n".join(lists)).encode(), nl=False)
    return 0


@cli.command()
def schema() -> int:
    """Print the JSON Schema of the reports."""
    import json

    from tfrepair.report.schema import build_schema

    click.echo(json.dumps(build_schema(), indent=2))
    return 0
