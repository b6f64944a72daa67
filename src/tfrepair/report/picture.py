"""The before-and-after picture of the HTML page, as SVG."""

from collections.abc import Sequence
from html import escape

from tfrepair.report.bindings import Edges, Provider, Row, rows
from tfrepair.report.phrases import count, printable
from tfrepair.report.types import TargetReport, WheelReport

WIDTH, BOX_WIDTH, BOX_HEIGHT, STEP, TOP = 560, 222, 26, 34, 24
RIGHT = WIDTH - BOX_WIDTH
_LABEL_LENGTH = 32
_MOST_ROWS = 14
_MOST_SIBLINGS = 5
_SIBLINGS = Provider("wheel", "other libraries of the wheel")
_LEGEND = {
    "mixed": "two copies get mixed",
    "missing": "not found",
    "sound": "bound to one copy",
    "link": "dependency",
}


def draw(wheel: WheelReport, target: TargetReport) -> str:
    found = _simplified(rows(wheel, target))
    shown, rest = found[:_MOST_ROWS], sum(len(row.libraries) for row in found[_MOST_ROWS:])
    if not shown:
        return ""
    panels = {"Before" if wheel["changes"] else "As it is": [row.before for row in shown]}
    if wheel["changes"]:
        panels["After"] = [row.after for row in shown]
    used = {edge for panel in panels.values() for edges in panel for edge in edges}
    providers = sorted({p for p, _ in used}, key=lambda p: (p.side != "wheel", p.name))
    figures = "".join(_panel(name, shown, edges, providers) for name, edges in panels.items())
    kinds = {kind for _, kind in used}
    legend = "".join(
        f'<span class="{k}">{text}</span>' for k, text in _LEGEND.items() if k in kinds
    )
    more = f"<span>{count(rest, 'more library', 'more libraries')} not drawn</span>" if rest else ""
    return f'<div class="picture">{figures}</div><p class="legend">{legend}{more}</p>'


def _simplified(found: list[Row]) -> list[Row]:
    """A wheel may link a hundred libraries of its own, and one box then stands for them all."""
    siblings = {p for row in found for p, kind in row.before if (p.side, kind) == ("wheel", "link")}
    if len(siblings) <= _MOST_SIBLINGS:
        return found
    merged: dict[tuple[Edges, ...], list[str]] = {}
    for row in found:
        key = tuple(
            frozenset((_SIBLINGS if p in siblings else p, kind) for p, kind in edges)
            for edges in (row.before, row.after)
        )
        merged.setdefault(key, []).extend(row.libraries)
    return [Row(libraries, *key) for key, libraries in merged.items()]


def _panel(
    name: str, shown: Sequence[Row], edges: Sequence[Edges], providers: Sequence[Provider]
) -> str:
    parts = [caption(0, TOP, "Libraries")]
    places: dict[Provider, int] = {}
    bottom, side = 0, ""
    for provider in providers:
        if provider.side != side:
            side, bottom = provider.side, bottom + TOP
            parts.append(
                caption(RIGHT, bottom, "In the wheel" if side == "wheel" else "In TensorFlow")
            )
        places[provider], bottom = bottom, bottom + STEP
    reached = {provider for found in edges for provider, _ in found}
    for provider, top in places.items():
        style = provider.side.lower() + ("" if provider in reached else " unused")
        parts.append(box(RIGHT, top, provider.name, provider.name, style))
    for number, (row, found) in enumerate(zip(shown, edges, strict=True)):
        top = TOP + number * STEP
        label = row.libraries[0].rpartition("/")[2]
        label += f" +{len(row.libraries) - 1:,}" if len(row.libraries) > 1 else ""
        parts.append(box(0, top, label, ", ".join(row.libraries[:50]), "library"))
        for provider, kind in sorted(found):
            parts.append(curve(top, places[provider], kind))
    height = max(bottom, TOP + len(shown) * STEP)
    return figure(name, f"{name}: which library binds to which", parts, height)


def figure(name: str, label: str, parts: Sequence[str], height: int) -> str:
    return (
        f'<figure><figcaption>{name}</figcaption><svg viewBox="-1 0 {WIDTH + 2} {height}"'
        f' role="img" aria-label="{label}">{"".join(parts)}</svg></figure>'
    )


def curve(left: int, right: int, kind: str, tooltip: str = "") -> str:
    """Return a line between two boxes, given by their tops."""
    start, end = left + BOX_HEIGHT // 2, right + BOX_HEIGHT // 2
    path = f"M{BOX_WIDTH} {start}C{WIDTH // 2} {start} {WIDTH // 2} {end} {RIGHT} {end}"
    title = f"<title>{escape(printable(tooltip))}</title>" * bool(tooltip)
    return f'<path class="{kind}" d="{path}">{title}</path>'


def caption(left: int, bottom: int, text: str) -> str:
    return f'<text class="caption" x="{left}" y="{bottom - 7}">{text}</text>'


def box(left: int, top: int, label: str, tooltip: str, style: str) -> str:
    label = printable(label)
    if len(label) > _LABEL_LENGTH:
        label = f"{label[: _LABEL_LENGTH - 13]}…{label[-12:]}"
    return (
        f'<g class="{style}"><title>{escape(printable(tooltip))}</title>'
        f'<rect x="{left}" y="{top}" width="{BOX_WIDTH}" height="{BOX_HEIGHT}" rx="5"/>'
        f'<text x="{left + 6}" y="{top + 17}">{escape(label)}</text></g>'
    )
