"""The blocks of a `diff` report."""

from collections.abc import Iterator
from pathlib import PurePath

from tfrepair.report.blocks import Block, Heading, Symbols, Table, Text, Verdict
from tfrepair.report.phrases import component_name, count, start_up
from tfrepair.report.types import Delta, DiffReport, FileDiff, LibraryDiff

_SYMBOL_KINDS = ("exports", "imports", "replaceable")
_MOST_ENTRIES = 4


def blocks(report: DiffReport) -> Iterator[Block]:
    old, new, files = report["old"], report["new"], report["files"]
    statuses = [file["status"] for file in files]
    summary = ", ".join(f"{statuses.count(s):,} {s}" for s in sorted(set(statuses)))
    text = f"{count(len(files), 'file differs', 'files differ')}: {summary}"
    subject = f"{PurePath(old['path']).name} -> {PurePath(new['path']).name}"
    yield Verdict(subject, text if files else "the contents are the same", "good")
    unpacked = _sizes(old["unpacked_size"], new["unpacked_size"])
    yield Text("Size", f"{_sizes(old['size'], new['size'])}; unpacked {unpacked}")
    for label, delta in (("Tags", report["tags"]), ("Requires-Dist", report["requirements"])):
        yield from (Text(label, entry) for entry in _entries(delta))
    if files:
        yield Heading("Files", 2)
        yield Table(("File", "Change", "Bytes"), [*map(_file, sorted(files, key=_growth))])
    if report["libraries"]:
        yield Heading("Libraries", 2)
        several = len({library["arch"] for library in report["libraries"]}) > 1
        names = [d["library"] + f" ({d['arch']})" * several for d in report["libraries"]]
        pairs = list(zip(names, report["libraries"], strict=True))
        yield Table(("Library", "Change"), [(name, _library(diff)) for name, diff in pairs])
        for name, diff in pairs:
            for kind, component, delta in _symbols(diff):
                yield Symbols(f"{name}: {kind} added, {component}", delta["added"])
                yield Symbols(f"{name}: {kind} removed, {component}", delta["removed"])


def _sizes(old: int | None, new: int | None) -> str:
    if old is None or new is None:
        return f"{old or new or 0:,}"
    return f"{old:,} -> {new:,} ({new - old:+,})"


def _growth(file: FileDiff) -> int:
    return -abs((file["new_size"] or 0) - (file["old_size"] or 0))


def _file(file: FileDiff) -> tuple[str, str, str]:
    status = f"renamed from {file['old_path']}" if file["status"] == "renamed" else file["status"]
    return file["path"], status, _sizes(file["old_size"], file["new_size"])


def _entries(delta: Delta) -> list[str]:
    entries = [*(f"+ {item}" for item in delta["added"]), *(f"- {i}" for i in delta["removed"])]
    rest = len(entries) - _MOST_ENTRIES
    return [*entries[:_MOST_ENTRIES], f"and {rest:,} more"] if rest > 1 else entries


def _symbols(diff: LibraryDiff) -> Iterator[tuple[str, str, Delta]]:
    tables = (diff["exports"], diff["imports"], diff["replaceable"])
    for kind, table in zip(_SYMBOL_KINDS, tables, strict=True):
        for component, delta in table.items():
            yield kind, component_name(component, [*delta["added"], *delta["removed"]]), delta


def _library(diff: LibraryDiff) -> list[str]:
    before, after = diff["before"], diff["after"]
    lines = [] if before and after else ["added" if after else "removed"]
    lines += [f"needed {entry}" for entry in _entries(diff["needed"])]
    lines += [f"rpath {entry}" for entry in _entries(diff["rpaths"])]
    for kind, component, delta in _symbols(diff):
        lines.append(f"{kind}, {component}: +{len(delta['added']):,} -{len(delta['removed']):,}")
    if before and after and before["initialisers"] != after["initialisers"]:
        lines.append(start_up(before["initialisers"], after["initialisers"]))
    return lines or ["the same symbols and dependencies"]
