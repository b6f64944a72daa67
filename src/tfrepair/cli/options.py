"""The options that several commands take. One that is not given is None or empty."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])
PATH = click.Path(path_type=Path, readable=False)


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _repeatable(*names: str, metavar: str, help: str) -> Callable[[Command], Command]:
    return click.option(*names, metavar=metavar, multiple=True, help=f"{help} Repeatable.")


wheels = _together(
    click.argument("wheels", metavar="WHEEL|LIBRARY|FOLDER...", nargs=-1, required=True, type=PATH),
    _repeatable(
        "--tensorflow",
        metavar="TARGET",
        help="A tensorflow folder, virtual environment, wheel or requirement."
        " Default: the installed one if it fits, else the newest that the wheel admits.",
    ),
    _repeatable(
        "--beside",
        metavar="PACKAGE",
        help="A wheel, requirement or environment that it must also work beside."
        " If the wheel uses its libraries, this is the release of that host to check against.",
    ),
)
ignore = _together(
    _repeatable("--ignore", metavar="CODE[:GLOB]", help="Neither report nor repair this finding.")
)
strict = _together(click.option("--strict/--no-strict", default=None, help="Fail on warnings too."))
separate = _together(
    click.option(
        "--separate-pybind11/--no-separate-pybind11",
        default=None,
        help="Repair a type that is registered twice. The package can then pass no pybind11"
        " objects to or from others.",
    )
)
keep = _together(_repeatable("--keep", metavar="GLOB", help="Symbols that must stay exported."))
analysis = _together(
    ignore,
    keep,
    separate,
    _repeatable(
        "--debug-file", "debug_files", metavar="PATH", help="Symbols for a stripped library."
    ),
    click.option(
        "--search/--no-search",
        default=None,
        help="Download other releases that the wheel admits: one that fits after a mismatch, and"
        " for fix the oldest that does. Default: on.",
    ),
)
bundle = _together(
    click.option(
        "--bundle/--no-bundle",
        default=None,
        help="First run auditwheel, delocate or delvewheel, with the hosts left out."
        " Default: for an unbundled wheel on its own system.",
    ),
)
bundling = _together(
    bundle,
    click.option("--plat", metavar="TAG", help="For auditwheel. Default: $AUDITWHEEL_PLAT."),
    _repeatable("--exclude", metavar="GLOB", help="Another library not to bundle."),
    click.option("--require-archs", metavar="ARCHS", help="For delocate."),
    click.option("--require-target-macos-version", metavar="VERSION", help="For delocate."),
    click.option("--only-plat/--no-only-plat", default=None, help="For auditwheel."),
    click.option("-L", "--lib-sdir", metavar="NAME", help="For each bundler."),
    _repeatable("--add-path", metavar="PATHS", help="For delvewheel."),
    _repeatable("--no-dll", metavar="DLLS", help="For delvewheel."),
    _repeatable(
        "--bundler-arg",
        "bundler_args",
        metavar="[TOOL:]WORD",
        help="Any other word for the bundler, or for auditwheel, delocate or delvewheel alone.",
    ),
    click.option(
        "--shrink/--no-shrink", default=None, help="Remove what a shared copy leaves dead."
    ),
    click.option("--strip/--no-strip", default=None, help="Strip libraries after the repair."),
    click.option(
        "-z",
        "--zip-compression-level",
        "compression",
        type=click.IntRange(0, 9),
        envvar="AUDITWHEEL_ZIP_COMPRESSION_LEVEL",
        help="For the members that are rewritten.",
    ),
)
verifying = _together(
    click.option(
        "--script",
        metavar="FILE",
        help="Python to run with the wheel installed; `tf` or `torch` is defined.",
    ),
    _repeatable("--op", "ops", metavar="NAME", help="An op that the wheel must register."),
    _repeatable("--skip", metavar="GLOB", help="A library not to load, such as a GPU's."),
    click.option(
        "--timeout", type=float, metavar="SECONDS", help="For each process. Default: 300."
    ),
    click.option(
        "--deps/--no-deps",
        "dependencies",
        default=None,
        help="Install the wheel's other requirements if they are missing. Default: on.",
    ),
)
config = _together(
    click.option(
        "--config",
        type=PATH,
        envvar="TFREPAIR_CONFIG",
        help="The file with [tool.tfrepair], or its folder. Default: the nearest pyproject.toml.",
    )
)
output = _together(
    click.option("--json", "as_json", is_flag=True, help="Print the report as JSON."),
    click.option(
        "--report",
        "reports",
        type=PATH,
        multiple=True,
        help="Also save the report: .json, .md or .html. Repeatable.",
    ),
    click.option(
        "-j", "--jobs", type=click.IntRange(1), help="Worker processes. Default: one a core."
    ),
    click.option("-v", "--verbose", count=True, help="Show every step, and a bundler's output."),
)
matrix = click.option(
    "--matrix", is_flag=True, help="Try each minor release that the wheel admits."
)
