"""Who loaded what in one process, and which references crossed between packages, as SVG."""

from collections import Counter
from typing import NamedTuple

from tfrepair.report.outline_run import label
from tfrepair.report.phrases import count
from tfrepair.report.picture import RIGHT, STEP, TOP, box, caption, curve, figure
from tfrepair.report.types import ProcessReport

_MOST_EDGES = 24
_LEGEND = {
    "link": "loaded",
    "missing": "failed to load",
    "sound": "bound to a library that it links",
    "mixed": "loaded globally, or bound to a library that it does not link",
}


class _Edge(NamedTuple):
    left: str
    right: str
    kind: str


def draw_loads(process: ProcessReport) -> str:
    loads = Counter(
        _Edge(x["by"]["package"], x["package"], "mixed" if x["how"] == "global" else "link")
        for x in process["loads"]
        if x["by"] and (x["by"]["package"] != x["package"] or x["how"] == "global")
    )
    loads.update(
        _Edge(x["by"]["package"], x["name"].rpartition("/")[2], "missing")
        for x in process["failed_loads"]
    )
    crossed: Counter[_Edge] = Counter()
    for x in process["crossings"]:
        kind = "sound" if x["linked"] else "mixed"
        crossed[_Edge(label(x["user"]), label(x["provider"]), kind)] += x["count"]
    panels = _panel("Who loaded what", ("Loaded by", "Libraries of"), loads, "load")
    panels += _panel("References that crossed", ("From", "To"), crossed, "reference")
    kinds = {edge.kind for edge in (*loads, *crossed)}
    legend = "".join(
        f'<span class="{k}">{text}</span>' for k, text in _LEGEND.items() if k in kinds
    )
    if rest := sum(max(len(edges) - _MOST_EDGES, 0) for edges in (loads, crossed)):
        legend += f"<span>{count(rest, 'more line')} not drawn</span>"
    return f'<h2>The run</h2><div class="picture">{panels}</div><p class="legend">{legend}</p>'


def _panel(name: str, captions: tuple[str, str], edges: Counter[_Edge], unit: str) -> str:
    """What is unusual is drawn first, if not all fits."""
    chosen = set(sorted(edges, key=lambda edge: edge.kind in ("link", "sound"))[:_MOST_EDGES])
    if not (shown := [edge for edge in edges if edge in chosen]):
        return ""
    left, right = (
        {text: TOP + n * STEP for n, text in enumerate(dict.fromkeys(edge[side] for edge in shown))}
        for side in (0, 1)
    )
    parts = [caption(0, TOP, captions[0]), caption(RIGHT, TOP, captions[1])]
    parts += (box(0, top, text, text, "library") for text, top in left.items())
    parts += (box(RIGHT, top, text, text, "wheel") for text, top in right.items())
    parts += (curve(left[e.left], right[e.right], e.kind, count(edges[e], unit)) for e in shown)
    return figure(name, name, parts, TOP + max(len(left), len(right)) * STEP)
