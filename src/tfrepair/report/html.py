"""A report as one self-contained page. Only the symbol lists need its script."""

import base64
import hashlib
import json
import re
from collections.abc import Sequence
from html import escape
from importlib.resources import files

from tfrepair.report import pages
from tfrepair.report.blocks import (
    Block,
    Folded,
    Heading,
    LoadPicture,
    Output,
    Picture,
    Symbols,
    Table,
    Text,
    Verdict,
    cell_lines,
)
from tfrepair.report.load_picture import draw_loads
from tfrepair.report.outline import outline, title
from tfrepair.report.phrases import count, page, printable
from tfrepair.report.picture import draw
from tfrepair.report.types import Document
from tfrepair.support.patterns import regex
from tfrepair.symbols.names import demangle

_CODE = regex(r"`([^`]+)`")
_OPEN_ROWS = 12  # a longer table scrolls in its own frame


def render(document: Document) -> str:
    blocks = outline(document)
    lists = [block for block in blocks if isinstance(block, Symbols) and block.names]
    style, script = (
        files("tfrepair.report").joinpath(name).read_text("utf-8")
        for name in ("page.css", "page.js")
    )
    # The policy lets only this style and this script take effect, and loads nothing.
    policy = f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}"
    body = "\n".join(filter(None, map(_block, blocks)))
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title(document)}</title>
<style>{style}</style>
</head>
<body>
<h1>{title(document)} <small>version {_text(document["tfrepair"])}</small></h1>
{body}
{_pages(blocks)}
{_browser(lists) + f"<script>{script}</script>" if lists else ""}
</body>
</html>
"""


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _text(text: str) -> str:
    return escape(printable(text))


def _prose(text: str) -> str:
    return _CODE.sub(r"<code>\1</code>", _text(text))


def _pages(blocks: Sequence[Block]) -> str:
    """The text of each page that the report points to, for a reader who has no tfrepair."""
    pointers = " ".join(b.text for b in blocks if isinstance(b, Text) and b.label.lower() == "more")
    used = (code for code in pages.summaries() if re.search(rf"{page(code)}(?![\w-])", pointers))
    parts = [
        f"<details><summary>{page(code)}</summary><pre>{escape(pages.text_of(code))}</pre></details>"
        for code in used
    ]
    return "\n".join(["<h2>About these findings</h2>", *parts]) if parts else ""


def _block(block: Block) -> str:
    match block:
        case Verdict(subject, text, tone):
            return f'<p class="verdict {tone}"><span>{_text(subject)}</span>{_text(text)}</p>'
        case Heading(text, level):
            return f"<h{level}>{_text(text)}</h{level}>"
        case Text(label, text):
            return f"<p><b>{_text(label)}:</b> {_prose(text)}</p>"
        case Output(text):
            return "<pre>" + "\n".join(map(_text, text.splitlines())) + "</pre>"
        case Folded(Text(label, text), table):
            summary = f"<summary><b>{_text(label)}:</b> {_text(text)}</summary>"
            return f"<details>{summary}{_block(table)}</details>"
        case Picture(wheel, target):
            return draw(wheel, target)
        case LoadPicture(process):
            return draw_loads(process)
        case Table(columns, rows):
            head = "".join(f"<th>{column}</th>" for column in columns)
            body = "".join(
                "<tr>"
                + "".join(f"<td>{'<br>'.join(map(_prose, cell_lines(c)))}</td>" for c in row)
                + "</tr>"
                for row in rows
            )
            frame = "table long" if len(rows) > _OPEN_ROWS else "table"
            return f'<div class="{frame}"><table><tr>{head}</tr>{body}</table></div>'
    return ""


def _browser(lists: Sequence[Symbols]) -> str:
    """Sibling libraries repeat most names, so each is stored once and the lists hold numbers."""
    numbers: dict[str, int] = {}
    members = [[numbers.setdefault(name, len(numbers)) for name in item.names] for item in lists]
    data = {
        "names": [printable(name) for name in numbers],
        "readable": [printable(demangle(name)) for name in numbers],
        "lists": members,
    }
    choices = "".join(
        f"<option>{_text(item.title)} ({len(item.names):,})</option>" for item in lists
    )
    # No `<` is left that could end the element.
    embedded = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return f"""<h2 id="symbols">Symbols</h2>
<div class="controls">
<select id="list" aria-label="List"><option>All lists ({count(len(numbers), "name")})</option>
{choices}</select>
<input id="search" type="search" aria-label="Search" placeholder="Search, mangled or not">
<output id="count"></output>
</div>
<div id="window" tabindex="0"><div id="extent"><div id="rows"></div></div></div>
<noscript>The symbol lists need JavaScript.</noscript>
<script id="data" type="application/json">{embedded}</script>
"""
