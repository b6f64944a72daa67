"""The report as one screen for each wheel. Findings of one kind are shown once, with a count."""

from collections.abc import Iterable, Iterator
from itertools import islice

import click

from tfrepair.report.blocks import Block, Heading, Output, Table, Text, Verdict, cell_lines
from tfrepair.report.outline import outline
from tfrepair.report.outline_wheels import matrix_blocks, tone, verification_blocks
from tfrepair.report.phrases import (
    bypass_lines,
    change_lines,
    count,
    extra_steps,
    group_findings,
    kind_of,
    page,
    printable,
    repair_text,
    shown_findings,
    summary,
    target_line,
    verdict,
    was_repaired,
)
from tfrepair.report.types import ChangeReport, Document, FindingReport, WheelReport

_COLOURS = {"error": "red", "warning": "yellow", "info": "cyan", "good": "green", "bad": "red"}
_MOST_KINDS = 6
_MOST_CHANGES = 3
_MOST_ROWS = 12
_MOST_TABLE_LINES = 30
_OUTPUT_LINES = 8
_ELSEWHERE = "--json or --report has them all"


def render(document: Document, *, verbose: bool = True) -> str:
    """With colour codes, which `click.echo` drops unless it writes to a terminal."""
    if (
        document["command"] == "check"
        or document["command"] == "fix"
        or document["command"] == "verify"
    ):
        wheels = [wheel for wheel in document["wheels"] if wheel["status"] != "failed"]
        parts = [_wheel(wheel, document["dry_run"], verbose) for wheel in wheels]
        if document["command"] == "fix" and len(document["wheels"]) > 1:
            parts.append([*map(printable, summary(document["wheels"], document["dry_run"]))])
        return "\n\n".join(map("\n".join, parts))
    return "\n".join(_blocks(outline(document)))


def _wheel(wheel: WheelReport, dry_run: bool, verbose: bool) -> list[str]:
    lines = [click.style(printable(wheel["input"]), bold=True)]
    lines += map(printable, extra_steps(wheel))
    advised: set[str] = set()
    told: set[tuple[str | None, ...]] = set()
    for target in wheel["targets"]:
        groups = group_findings(shown_findings(target))
        if wheel["status"] == "repaired" and not verbose:
            groups = [
                group for group in groups if group[0]["severity"] != "info" or group[0]["repair"]
            ]
        # What several targets have in common is said under the first of them.
        kinds = [kind_of(group[0]) for group in groups]
        groups = [group for group, kind in zip(groups, kinds, strict=True) if kind not in told]
        told.update(kinds)
        tensorflows = sum(not each.get("beside") for each in wheel["targets"])
        if groups or target.get("beside") or tensorflows == len(wheel["pins"]):
            lines.append(printable(f"target: {target_line(target)}"))
        # What was done comes first, and then what is left to do.
        for group in sorted(groups[:_MOST_KINDS], key=lambda g: not was_repaired(g[0], wheel)):
            lines += _finding(group, wheel, advised, verbose)
        if rest := sum(map(len, groups[_MOST_KINDS:])):
            lines.append(f"... and {count(rest, 'more finding')}; {_ELSEWHERE}")
    unexamined = any(finding["code"] == "not-examined" for finding in wheel["findings"])
    if not wheel["targets"] and not wheel["verifications"] and not unexamined:
        lines.append("no native libraries")
    for finding in wheel["findings"]:
        lines += _finding([finding], wheel, advised, verbose)
    lines += _changes(wheel["changes"]) if verbose else _caveats(wheel["changes"])
    lines += _blocks(matrix_blocks(wheel))
    for verification in wheel["verifications"]:
        lines += _blocks(verification_blocks(verification))
    lines += (printable(f"{label}: {text}") for label, text in bypass_lines(wheel))
    last = printable(verdict(wheel, dry_run))
    return [*lines, click.style(last, fg=_COLOURS[tone(wheel)], bold=True)]


def _blocks(blocks: Iterable[Block]) -> Iterator[str]:
    indent = ""
    for block in blocks:
        match block:
            case Verdict(subject, text, mood):
                yield click.style(printable(subject), bold=True)
                yield click.style(printable(text), fg=_COLOURS[mood], bold=True)
            case Heading(text, _):
                indent = "  "
                yield "\n" + click.style(printable(text), bold=True)
            case Text(label, text):
                colour = _COLOURS.get(label.partition("[")[0])
                yield f"{indent}{click.style(printable(label), fg=colour)}: {printable(text)}"
            case Output(text):
                yield from (f"  | {printable(line)}" for line in text.splitlines()[-_OUTPUT_LINES:])
            case Table():
                yield from (f"  {line}" for line in _table(block))


def _table(table: Table) -> Iterator[str]:
    """A last column of several lines goes under its row, where it has room."""
    rows = table.rows[:_MOST_ROWS]
    below = any(not isinstance(row[-1], str) for row in rows)
    across = len(table.columns) - below
    cells = [[printable(" ".join(cell_lines(c))) for c in row[:across]] for row in rows]
    heading = [] if below else [list(table.columns)]
    widths = [max(map(len, column)) for column in zip(*heading, *cells, strict=True)]
    for row in heading:
        yield click.style("  ".join(map(str.ljust, row, widths)).rstrip(), underline=True)
    shown = used = 0
    while shown < len(rows) and used < _MOST_TABLE_LINES:
        details = cell_lines(rows[shown][-1]) if below else ()
        yield "  ".join(map(str.ljust, cells[shown], widths)).rstrip()
        yield from (f"  {printable(line)}" for line in details)
        shown, used = shown + 1, used + 1 + len(details)
    if rest := len(table.rows) - shown:
        yield f"... and {count(rest, 'more row')}; {_ELSEWHERE}"


def _finding(
    group: list[FindingReport], wheel: WheelReport, advised: set[str], verbose: bool
) -> list[str]:
    """`advised` collects the advice given so far, which is not repeated."""
    first = group[0]
    made = was_repaired(first, wheel)
    word, colour = ("fixed", "green") if made else (first["severity"], _COLOURS[first["severity"]])
    label = click.style(f"{word}[{first['code']}]", fg=colour)
    others = f" (and {len(group) - 1:,} more)" if len(group) > 1 else ""
    details = [first["message"]]
    heading = f"{label} {printable(first['library'] or 'the wheel')}{others}"
    if made and first["repair"] and not verbose:
        details.append(f"repair: {repair_text(first['repair'])}")
        return [heading, *(f"  {printable(detail)}" for detail in details)]
    if first["repair"]:
        because = "".join(f" ({reason})" for reason in first["evidence"][:1])
        repair = repair_text(first["repair"], made=made)
        details += [f"repair: {repair}{because}", *first["evidence"][1:]]
    else:
        details += first["evidence"]
    if first["at_source"] and first["at_source"] not in advised:
        advised.add(first["at_source"])
        details.append(f"at the source: {first['at_source']}")
    if (more := page(first["code"])) not in advised:
        advised.add(more)
        details.append(f"more: {more}")
    return [heading, *(f"  {printable(detail)}" for detail in details)]


def _caveats(changes: list[ChangeReport]) -> list[str]:
    """What a maintainer must know of the changes, short of their detail."""
    lines = [line for change in changes for line in change_lines(change)]
    said = list(dict.fromkeys(text for aspect, text in lines if aspect == "note"))[:_MOST_CHANGES]
    said = [f"note: {text}" for text in said]
    if withdrawn := sum(len(change.get("withdrawn", ())) for change in changes):
        said.append(f"withdrawn: {count(withdrawn, 'export')}, which --report lists")
    rests_on = {text.partition(":")[0]: text for aspect, text in lines if aspect == "assurance"}
    weakest = (rests_on[level] for level in ("inferred", "exact", "loader") if level in rests_on)
    return [*map(printable, said), *(f"assurance: {text}" for text in islice(weakest, 1))]


def _changes(changes: list[ChangeReport]) -> list[str]:
    """One example of each combination of actions and assurance, the one with the most symbols."""
    groups: dict[tuple[tuple[str, ...], str | None], list[ChangeReport]] = {}
    for change in sorted(
        changes, key=lambda c: -len(c["shared"]) - len(c["hidden"]) - len(c["renamed"])
    ):
        groups.setdefault((tuple(change["actions"]), change.get("assurance")), []).append(change)
    lines = []
    for (actions, _), group in list(groups.items())[:_MOST_CHANGES]:
        others = f" (and {len(group) - 1:,} more)" if len(group) > 1 else ""
        label = click.style(f"changed[{', '.join(actions)}]", fg="green")
        lines.append(f"{label} {printable(group[0]['library'])}{others}")
        lines += [f"  {aspect:<13}{printable(text)}" for aspect, text in change_lines(group[0])]
    if rest := sum(map(len, list(groups.values())[_MOST_CHANGES:])):
        lines.append(f"... and {count(rest, 'more change')}; {_ELSEWHERE}")
    return lines
