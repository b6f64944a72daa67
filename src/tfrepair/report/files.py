"""Saving a report in the format that its file name asks for."""

import json
from pathlib import Path

from tfrepair.report.types import Document
from tfrepair.support.atomic import atomic_write
from tfrepair.support.errors import OutputError

_FORMATS = (".json", ".md", ".markdown", ".html", ".htm")


def to_json(document: Document) -> str:
    return json.dumps(document) + "\n"


def check_report_path(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise OutputError(f"--report {path}: the name must end in .json, .md or .html")


def save(document: Document, path: Path) -> None:
    from tfrepair.report import html, markdown

    check_report_path(path)
    renderers = (to_json, markdown.render, markdown.render, html.render, html.render)
    text = renderers[_FORMATS.index(path.suffix.lower())](document)
    with atomic_write(path) as file:
        file.write(text.encode())
