"""The `doctor` command."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click

import tfrepair
from tfrepair.cli import options
from tfrepair.cli.output import present
from tfrepair.cli.settings import Paths, gather


class _WithCommand(click.Command):
    """Only what follows `--` is run: a stray word must not start a program."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        if args[end:] == ["--"]:
            raise click.UsageError("give a command after --")
        ctx.allow_extra_args = True
        if rest := super().parse_args(ctx, args[:end]):
            raise click.UsageError(f"extra argument {rest[0]}: a program follows --script or --")
        ctx.params["command"] = args[end + 1 :]
        return rest


@click.command(cls=_WithCommand, options_metavar="[OPTIONS] [-- COMMAND...]")
@click.option(
    "--python",
    type=options.PATH,
    help="An interpreter, virtual environment or site-packages."
    " Default: the command's; else tfrepair's own if it has TensorFlow, else the one on PATH.",
)
@click.option(
    "--script", metavar="FILE", help="Run and watch this Python file. With --fix, several times."
)
@click.option(
    "--timeout", type=float, metavar="SECONDS", help="When a run is a hang. Default: 300."
)
@click.option(
    "--error", metavar="TEXT", help="Explain a traceback or a loader's message; - reads it in."
)
@click.option(
    "--symbol", metavar="NAME", help="Explain an `undefined symbol`: its name, or the message."
)
@click.option(
    "--fix", is_flag=True, help="Repair the errors in place; with --strict, warnings too."
)
@click.option("--undo", is_flag=True, help="Restore the files that --fix changed.")
@click.option("--dry-run", is_flag=True, help="Show what --fix or --undo would do.")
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

    Names the packages that collide or cannot load, and what to do about each. Given a --script, or
    a command after --, it runs that, names the cause of its failure, and with --fix cures it by
    experiment. Otherwise nothing in the environment is imported.
    """
    _check_doctor_options(given, symbol)
    if given["error"] == "-":
        given["error"] = sys.stdin.buffer.read().decode(errors="replace")
    if symbol is not None and _is_another_error(symbol):
        given["error"], symbol = symbol, None
    keys = (
        "fix",
        "undo",
        "dry_run",
        "local_tensorflow",
        "break_system_packages",
        "script",
        "command",
        "error",
    )
    own: dict[str, Any] = {key: given.pop(key) for key in keys} | {"output": _show}
    file, settings = gather(given, as_json)
    return present(
        lambda progress: (
            tfrepair.doctor(python, config=file, progress=progress, **{**settings, **own})
            if symbol is None
            else tfrepair.find_symbol(symbol, python, jobs=settings.get("jobs"), progress=progress)
        ),
        *(as_json, reports, verbose),
    )


def _show(data: bytes) -> None:
    """Standard output is for the report."""
    click.echo(data, nl=False, err=True)


def _is_another_error(text: str) -> bool:
    from tfrepair.diagnose.failures.messages import complaints_in

    kinds = {complaint.kind for complaint in complaints_in(text)}
    return bool(kinds) and "symbol" not in kinds


def _check_doctor_options(given: dict[str, Any], symbol: str | None) -> None:
    for key in ("separate_pybind11", "local_tensorflow"):
        if given[key] and not given["fix"]:
            raise click.UsageError(f"--{key.replace('_', '-')} works only with --fix")
    changes = given["fix"] or given["undo"]
    if given["dry_run"] and not changes:
        raise click.UsageError("--dry-run works only with --fix or --undo")
    if symbol is not None and changes:
        raise click.UsageError("--symbol works with neither --fix nor --undo")
    if symbol is not None and (given["script"] or given["command"] or given["error"]):
        raise click.UsageError("--symbol works with neither a program nor --error")
