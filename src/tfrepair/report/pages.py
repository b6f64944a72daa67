"""The manual, with a page about each finding. It is `docs`, which ships in the package."""

import re
from importlib.resources import files
from posixpath import join, normpath

from tfrepair.report.phrases import page
from tfrepair.support.errors import TfrepairError
from tfrepair.support.patterns import regex

_MANUAL = files("tfrepair.report").joinpath("manual")
_LINK = regex(r"\[((?:`[^`\n]+`|[^][`])+)\]\((?!https?:)([^()#]*)[^()]*\)")
_ROW = regex(r"^\| \[([^]]+)\]\(([\w/-]+\.md)\) \| (.+?) \|", re.MULTILINE)


def _read(path: str) -> str:
    return _MANUAL.joinpath(path).read_text("utf-8")


def _listed(folder: str) -> dict[str, str]:
    """Return a line about each page that a folder's index lists, by the page's path."""
    rows = _ROW.findall(_read(join(folder, "README.md")))
    return {join(folder, file): line for _, file, line in rows}


def _name(path: str) -> str:
    return path.removesuffix(".md").removesuffix("/README").rpartition("/")[2]


def summaries() -> dict[str, str]:
    """Return a line about each finding code."""
    return {_name(path): line for path, line in _listed("findings").items()}


def topics() -> dict[str, str]:
    """Return a line about each of the other pages."""
    return {_name(path): line for path, line in _listed("").items()}


def text_of(name: str) -> str:
    """Return a page as plain text. Its links become commands that print their pages."""
    paths = {_name(path): path for path in _listed("") | _listed("findings")}
    if name not in paths:
        raise TfrepairError(f"no finding or topic is called {name}; `tfrepair explain` lists them")
    text, folder = _read(paths[name]), paths[name].rpartition("/")[0]
    linked = (normpath(join(folder, target)) for _, target in _LINK.findall(text))
    others = dict.fromkeys(_name(path) for path in linked if path in paths.values())
    pointers = "".join(f"    {page(other)}\n" for other in others if other != name)
    return _LINK.sub(r"\1", text) + f"\n## See also\n\n{pointers}" * bool(pointers)
