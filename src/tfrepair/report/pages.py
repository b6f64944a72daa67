"""The page about each finding. They are the files of docs/findings, which ship in the package."""

import re
from importlib.resources import files

from tfrepair.support.errors import TfrepairError

_FOLDER = files("tfrepair.report").joinpath("findings")
_LINK = re.compile(r"\[([^][]+)\]\((?!https?:)[^()]+\)")  # to a file that a reader may not have
_ROW = re.compile(r"^\| \[`([\w-]+)`\]\S+ \| (.+?) \|", re.MULTILINE)


def summaries() -> dict[str, str]:
    """Return a line about each code."""
    return dict(_ROW.findall(_FOLDER.joinpath("README.md").read_text("utf-8")))


def text_of(code: str) -> str:
    """Return a finding's page as plain text."""
    if code not in summaries():
        raise TfrepairError(f"no finding has the code {code}; `tfrepair explain` lists them")
    return _LINK.sub(r"\1", _FOLDER.joinpath(f"{code}.md").read_text("utf-8"))
