"""The blocks that tell what a watched program did."""

from collections.abc import Iterator
from itertools import groupby, islice

from tfrepair.report.blocks import Block, Folded, Heading, LoadPicture, Symbols, Table, Text
from tfrepair.report.phrases import count
from tfrepair.report.types import ProcessReport, SymbolPlace, WatchReport

_MOST_FRAMES = 6
_LONGEST_SYMBOL = 70


def label(place: SymbolPlace) -> str:
    file = place["library"].rpartition("/")[2]
    return f"{file} ({place['package']})" if file else "code that is in no library"


def run_blocks(run: WatchReport) -> Iterator[Block]:
    if run["frames"]:
        yield Heading(f"Where it {'hung' if run['outcome'] == 'hang' else 'crashed'}", 2)
    # The outermost of a library's frames is the call that was made to it.
    for place, frames in islice(groupby(run["frames"], label), _MOST_FRAMES):
        symbol = next((f["symbol"] for f in reversed(list(frames)) if f["symbol"]), "")
        yield Text("in", f"{place} {symbol[:_LONGEST_SYMBOL]}".strip())
    for line in run["python"][: bool(run["frames"])]:
        yield Text("Python", f"{line['file']}:{line['line']} in {line['function']}")
    if frames_rows := [(f["library"], f["package"], f["symbol"]) for f in run["frames"]]:
        table = Table(("Library", "Package", "Function"), frames_rows)
        yield Folded(Text("native frames", f"{len(frames_rows):,}"), table)
    if lines := [(f"{x['file']}:{x['line']}", x["function"]) for x in run["python"]]:
        yield Folded(Text("Python frames", f"{len(lines):,}"), Table(("Line", "Function"), lines))
    for number, process in enumerate(run["processes"]):
        yield from _process(process, is_first=not number)


def _process(process: ProcessReport, *, is_first: bool) -> Iterator[Block]:
    if is_first:
        yield LoadPicture(process)
    name = process["program"]
    loads = [
        (x["library"], x["package"], x["how"], label(x["by"]) if x["by"] else "")
        for x in process["loads"]
    ]
    summary = Text(f"{name} loaded", count(len(loads), "library", "libraries"))
    yield Folded(summary, Table(("Library", "Package", "How", "By"), loads))
    if failed := [(x["name"], label(x["by"]), x["message"]) for x in process["failed_loads"]]:
        summary = Text(f"{name} failed to load", count(len(failed), "library", "libraries"))
        yield Folded(summary, Table(("Library", "Opened by", "The loader's message"), failed))
    for each in process["crossings"] if is_first else ():
        yield Symbols(f"{label(each['user'])} took from {label(each['provider'])}", each["symbols"])
