"""Turning `--exclude` into what delocate understands: parts of a library's resolved path.

A pattern may name an indirect dependency, or the symbolic link by which a library is linked, so the
dependencies are first walked as delocate will walk them.
"""

import logging
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from tfrepair.packages.wheel.archive import Wheel
from tfrepair.support.errors import ToolError


def is_glob(pattern: str) -> bool:
    return bool(re.search(r"[*?\[]", pattern))


def is_excluded(path: str, patterns: Iterable[str]) -> bool:
    """By a glob of the path or the file's name, or as in delocate by any part of the path."""
    name = path.rpartition("/")[2]
    return any(p in path or fnmatchcase(name, p) or fnmatchcase(path, p) for p in patterns)


def excluded_paths(
    wheel: Wheel, libraries: Sequence[str], patterns: Sequence[str], scratch: Path
) -> list[str]:
    """The resolved paths of what these members link, directly or not, and `patterns` exclude."""
    try:
        from delocate.delocating import filter_system_libs
        from delocate.libsana import get_dependencies
    except ImportError:
        raise ToolError("delocate is needed for this wheel: pip install delocate") from None
    # delocate reports a missing library again when it runs.
    logging.getLogger("delocate").addHandler(logging.NullHandler())

    # @loader_path needs the members in their places. The zip's names are known to stay inside.
    root = scratch.resolve() / "unpacked"
    queue = [str(root / name) for name in libraries]
    for name in libraries:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        wheel.members[name].extract(root / name)
    excluded: dict[str, None] = {}
    for library in queue:
        try:
            found = [(path, name) for path, name in get_dependencies(library) if path]
        except Exception as error:  # whatever otool's absence or output raises in delocate
            raise ToolError(f"delocate cannot read {Path(library).name}: {error}") from None
        for path, name in found:
            if path in queue or not filter_system_libs(path):
                continue
            if is_excluded(name, patterns) or is_excluded(path, patterns):
                excluded[path] = None
            else:
                queue.append(path)
    return list(excluded)
