"""Where the files of an editable install are (PEP 660). Its hooks are read, and never run."""

import ast
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from packaging.utils import canonicalize_name

from tfrepair.support.patterns import regex

# The import hook that setuptools writes for a project without a `src` folder.
_MAPPING = regex(r"^MAPPING\b[^=\n]*= *(\{.*\})$", re.MULTILINE)
_NOT_INSTALLED = regex(r"tests?|examples?|benchmarks?|docs?|scripts")


def is_editable(info: Path) -> bool:
    """Return what the installer recorded (PEP 610)."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return json.loads((info / "direct_url.json").read_bytes())["dir_info"]["editable"] is True
    return False


def source_tree(site: Path, members: Sequence[str], key: str) -> tuple[Path, list[str]] | None:
    """Return the folder that these files make importable, and the project's modules in it."""
    for member in (m for m in members if "/" not in m):
        with suppress(OSError, ValueError, SyntaxError):
            text = os.fsdecode((site / member).read_bytes())
            if member.endswith(".pth"):
                roots = (site / line.rstrip() for line in text.splitlines() if line.strip())
                found = [(r, top) for r in filter(os.path.isdir, roots) for top in _tops(r, key)]
            else:
                found = list(_mapped(text))
            if found:
                return found[0][0], [top for root, top in found if root == found[0][0]]
    return None


def _mapped(hook: str) -> Iterator[tuple[Path, str]]:
    for mapping in _MAPPING.findall(hook):
        for module, path in ast.literal_eval(mapping).items():
            if path.endswith(f"/{(top := module.replace('.', '/'))}"):
                yield Path(path.removesuffix(top)), top


def _tops(root: Path, key: str) -> Iterator[str]:
    """The folder may be the whole checkout, with build output and environments in it."""
    for entry in sorted(root.iterdir()):
        top = entry.name.partition(".")[0]
        is_named = f"{key}-".startswith(f"{canonicalize_name(top)}-")  # or is its namespace
        is_code = entry.suffix == ".so" or (entry / "__init__.py").exists()
        if top.isidentifier() and (is_named or (is_code and not _NOT_INSTALLED.fullmatch(top))):
            yield top
