"""The settings of one run, from wherever they were given."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfrepair.cli.output import name_settings, warn

if TYPE_CHECKING:
    from tfrepair.config import Settings

Paths = tuple[Path, ...]


def gather(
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
