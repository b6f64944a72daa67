"""Plugin folders that `import tensorflow` reaches by two paths, and so initialises twice."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tfrepair import formats
from tfrepair.commands.common.tasks import Reading, read_library
from tfrepair.commands.doctor.environment import Environment
from tfrepair.facts.tensorflow import PLUGIN_ENTRY_POINTS, PLUGIN_FOLDER
from tfrepair.model import GUARDED, Policy
from tfrepair.packages.package import PlainFile
from tfrepair.report.types import Advice, PluginFolderReport

_ADVICE: list[Advice] = [
    {"action": "repair", "text": "run tfrepair fix on the plugin's wheel, and reinstall it"},
    {
        "action": "search-path",
        "text": "or leave one path to it: take the others off PYTHONPATH,"
        " or remove the symbolic link (usually lib64)",
    },
]


def plugin_folders(environment: Environment, policy: Policy) -> Iterator[PluginFolderReport]:
    """The search in `tensorflow/__init__.py`, which drops only paths that are spelled alike."""
    interpreter, source = environment.interpreter, environment.source
    if not source:
        return
    sites = [*interpreter.site, *(path for path in interpreter.paths if "site-packages" in path)]
    if b"get_scheme_names" in (source.head("__init__.py", 1 << 20) or b""):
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
            if formats.LIBRARY_NAME.search(file.name) and file.is_file()
            if not policy.ignores("plugin-double-load", f"{PLUGIN_FOLDER}/{file.name}")
            if _starts_twice(environment, file)
        ]
        advice = list(_ADVICE) if unguarded else []
        yield {"folder": str(folder), "paths": paths, "unguarded": unguarded, "advice": advice}


def _starts_twice(environment: Environment, file: Path) -> bool:
    platform = environment.platform
    with file.open("rb") as opened:
        if platform not in formats.identify(
            opened.read(formats.HEAD), file.name, [platform.format]
        ):
            return False
    reading = Reading(file.name, file.name, [platform], [environment.catalog.target], ())
    binaries = (listing.binary() for listing in read_library(PlainFile(file.name, file), reading))
    return any(b.exports & PLUGIN_ENTRY_POINTS and GUARDED not in b.marks for b in binaries)
