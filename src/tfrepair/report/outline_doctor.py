"""The blocks of a `doctor` report."""

from collections.abc import Iterator

from tfrepair.report.blocks import Block, Heading, Symbols, Table, Text, Tone, Verdict
from tfrepair.report.phrases import count, group_findings, target_line
from tfrepair.report.types import Advice, DoctorReport, SymbolReport


def environment_blocks(report: DoctorReport) -> Iterator[Block]:
    yield Verdict(report["environment"], *_verdict(report))
    yield Text("TensorFlow", target_line(report["tensorflow"]))
    for package in report["packages"]:
        if package["error"]:
            continue
        yield Heading(f"{package['name']} {package['version']}", 2)
        for group in group_findings(package["findings"]):
            first = group[0]
            others = f" (and {len(group) - 1:,} more)" if len(group) > 1 else ""
            label = f"{first['severity']}[{first['code']}]"
            yield Text(label, f"{first['library']}{others}: {first['message']}")
            if not first["repair"]:
                yield from (Text("evidence", line) for line in first["evidence"])
            yield from (Symbols(f"{f['library']}: {f['code']}", f["symbols"]) for f in group)
        yield from _advice(package["advice"])
    for folder in report["plugin_folders"]:
        yield Heading(f"{folder['folder']} is reached {len(folder['paths'])} times", 2)
        yield from (Text("path", path) for path in folder["paths"])
        if folder["unguarded"]:
            plugins = ", ".join(folder["unguarded"])
            yield Text("error[plugin-double-load]", f"{plugins} will be initialised twice")
        yield from _advice(folder["advice"])


def _verdict(report: DoctorReport) -> tuple[str, Tone]:
    statuses = [package["status"] for package in report["packages"]]
    twice = sum(bool(folder["unguarded"]) for folder in report["plugin_folders"])
    counts = (
        (statuses.count("errors"), "with errors"),
        (statuses.count("warnings"), "with warnings"),
        (statuses.count("failed"), "unreadable"),
    )
    found = ", ".join(f"{number:,} {what}" for number, what in counts if number)
    text = f"{count(len(report['examined']), 'package')} with native libraries"
    text += f": {found or 'none collides with TensorFlow'}"
    if twice:
        text += f"; {count(twice, 'plugin folder')} loaded twice"
    return text, "bad" if report["exit_code"] else "warning" if found else "good"


def _advice(advice: list[Advice]) -> Iterator[Block]:
    return (Text(item["action"].replace("-", " "), item["text"]) for item in advice)


def symbol_blocks(report: SymbolReport) -> Iterator[Block]:
    providers = ", ".join(f"{p['library']} ({p['package']})" for p in report["providers"][:5])
    if providers:
        yield Verdict(report["demangled"], f"provided by {providers}", "good")
    else:
        yield Verdict(report["demangled"], "no installed library provides it", "bad")
    yield Text("TensorFlow", target_line(report["tensorflow"]))
    if users := report["needed_by"]:
        others = f" and {len(users) - 1:,} more" if len(users) > 1 else ""
        yield Text("needed by", f"{users[0]['library']} ({users[0]['package']}){others}")
    if matches := report["near_matches"]:
        rows = [(match["difference"], [match["demangled"], match["library"]]) for match in matches]
        yield Table(("Difference", "Near match"), rows)
    yield from _advice(report["advice"])
