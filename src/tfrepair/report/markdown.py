"""A report as Markdown, short enough for a CI job summary."""

from tfrepair.report.blocks import Block, Folded, Heading, Output, Table, Text, Verdict, cell_lines
from tfrepair.report.outline import outline, title
from tfrepair.report.phrases import count, printable
from tfrepair.report.types import Document
from tfrepair.support.patterns import regex

_MOST_ROWS = 50
_MOST_BYTES = 500_000  # GitHub drops a step's summary of more than 1 MiB
_LONGEST_TEXT = 1000
_MARKUP = regex(r"[\\`*_{}\[\]<>()#!|~&$@:]|(?<=www)\.")


def escape(text: str) -> str:
    """Text that no Markdown renderer takes for markup, a link or a mention."""
    text = printable(text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "...")
    return _MARKUP.sub(lambda match: "\\" + match[0], text)


def render(document: Document) -> str:
    parts, size = [f"# {title(document)}"], 0
    for part in filter(None, map(_block, outline(document))):
        size += len(part.encode())
        if size > _MOST_BYTES:
            parts.append("The rest is in the JSON and HTML reports.")
            break
        parts.append(part)
    return "\n\n".join(parts) + "\n"


def _block(block: Block) -> str:
    match block:
        case Verdict(subject, text, _):
            return f"**{escape(subject).strip()}**: {escape(text)}"
        case Heading(text, level):
            return f"{'#' * level} {escape(text)}"
        case Text(label, text):
            return f"{escape(label)}: {escape(text)}"
        case Folded(summary, _):
            return _block(summary)
        case Output(text):  # indented, so that nothing in it can end the block
            return "\n".join(f"    {printable(line)}" for line in text.splitlines())
        case Table(columns, rows):
            lines = [f"| {' | '.join(columns)} |", "|---" * len(columns) + "|"]
            for row in rows[:_MOST_ROWS]:
                cells = ("<br>".join(map(escape, cell_lines(cell))) for cell in row)
                lines.append(f"| {' | '.join(cells)} |")
            if (rest := len(rows) - _MOST_ROWS) > 0:
                lines += ["", f"And {count(rest, 'more row')}, in the JSON and HTML reports."]
            return "\n".join(lines)
    return ""
