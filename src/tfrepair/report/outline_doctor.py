"""The blocks of a `doctor` report."""

from collections.abc import Iterator

from tfrepair.report.blocks import Block, Heading, Symbols, Table, Text, Tone, Verdict
from tfrepair.report.outline_run import run_blocks
from tfrepair.report.outline_treatment import treatment_blocks, treatment_verdict
from tfrepair.report.phrases import count, kind_of, page, target_line
from tfrepair.report.types import Advice, DoctorFinding, DoctorReport, PackageReport, SymbolReport
from tfrepair.support.words import THE_PROGRAM


def environment_blocks(report: DoctorReport) -> Iterator[Block]:
    yield Verdict(report["environment"], *_verdict(report))
    if report["tensorflow"]:
        yield Text("TensorFlow", target_line(report["tensorflow"]))
    for name in report.get("unfinished", ()):
        text = f"a run was cut off while it changed {name}; run doctor --fix or doctor --undo"
        yield Text("error", text)
    if treatment := report.get("treatment"):
        for package in treatment["found"] if treatment["cures"] else ():
            if cured := [f for f in package["findings"] if _is_gone(f, package, report)]:
                yield Heading(f"{package['name']} {package['version']}, before", 2)
                yield from _findings(cured)
        yield from treatment_blocks(treatment)
    for package in (package for package in report["packages"] if package["status"] == "errors"):
        yield Heading(f"{package['name']} {package['version']}".strip(), 2)
        yield from _findings(package["findings"])
        yield _pages(package["findings"])
        yield from _advice(package["advice"])
    # A healthy environment often has a warning or two, so those take as few lines as they can.
    if warned := [package for package in report["packages"] if package["status"] == "warnings"]:
        if treatment or len(warned) < len(report["packages"]):
            yield Heading("Warnings", 2)
        for package in warned:
            yield from _findings(package["findings"])
            yield from _advice(package["advice"])
        yield _pages([finding for package in warned for finding in package["findings"]])
    if run := report.get("run"):
        yield from run_blocks(run)
    for folder in report["plugin_folders"]:
        yield Heading(f"{folder['folder']} is reached {len(folder['paths'])} times", 2)
        yield from (Text("path", path) for path in folder["paths"])
        if folder["unguarded"]:
            plugins = ", ".join(folder["unguarded"])
            yield Text("error[plugin-double-load]", f"{plugins} will be initialised twice")
        yield from _advice(folder["advice"])


def _is_gone(finding: DoctorFinding, package: PackageReport, report: DoctorReport) -> bool:
    now = (each for each in report["packages"] if each["name"] == package["name"])
    return all(_kind(f) != _kind(finding) for each in now for f in each["findings"])


def _kind(finding: DoctorFinding) -> tuple[str | None, ...]:
    if "other" in finding:
        return finding["severity"], finding["code"], finding["other"]["package"]
    return kind_of(finding)


def _findings(findings: list[DoctorFinding]) -> Iterator[Block]:
    """One entry for each kind, in the order given. A warning takes one line."""
    groups: dict[object, list[DoctorFinding]] = {}
    for finding in findings:
        groups.setdefault(_kind(finding), []).append(finding)
    for first, *rest in groups.values():
        label, more = f"{first['severity']}[{first['code']}]", len(rest)
        library = first["library"] or ""
        is_named = "other" in first or library.rpartition("/")[2] in first["message"]
        place = "" if is_named else f"{library}: "
        yield Text(label, place + first["message"] + f" (And {more:,} more like it.)" * bool(more))
        is_cause = first.get("in_run") == "cause"
        if first["severity"] == "error" and (is_cause or "other" in first or not first["repair"]):
            yield from (Text("evidence", line) for line in first["evidence"])
        if first["severity"] == "error" and first.get("in_run") == "unmet":
            yield Text("note", "the run never met this")
        yield from (Symbols(f"{f['library']}: {f['code']}", f["symbols"]) for f in (first, *rest))


def _pages(findings: list[DoctorFinding]) -> Text:
    return Text("more", ", ".join(dict.fromkeys(page(finding["code"]) for finding in findings)))


def _verdict(report: DoctorReport) -> tuple[str, Tone]:
    statuses = [each["status"] for each in report["packages"] if each["name"] != THE_PROGRAM]
    twice = sum(bool(folder["unguarded"]) for folder in report["plugin_folders"])
    counts = (
        (statuses.count("errors"), "with errors"),
        (statuses.count("warnings"), "with warnings"),
        (statuses.count("failed"), "unreadable"),
    )
    found = ", ".join(f"{number:,} {what}" for number, what in counts if number)
    text = f"{count(len(report['examined']), 'package')} with native libraries"
    is_planned = (treatment := report.get("treatment")) and treatment["dry_run"]
    text += f": {found or ('no collision would be left' if is_planned else 'no collision found')}"
    if run := report.get("run"):
        text = f"the program {run['ending']}; {text}"
    if twice:
        text += f"; {count(twice, 'plugin folder')} loaded twice"
    if treatment:
        text = f"{treatment_verdict(treatment)}; {text}"
    return text, "bad" if report["exit_code"] else "warning" if found else "good"


def _advice(advice: list[Advice]) -> Iterator[Block]:
    return (Text(item["action"].replace("-", " "), item["text"]) for item in advice)


def symbol_blocks(report: SymbolReport) -> Iterator[Block]:
    providers = ", ".join(f"{p['library']} ({p['package']})" for p in report["providers"][:5])
    if providers:
        yield Verdict(report["demangled"], f"provided by {providers}", "good")
    else:
        is_abi = any(m["difference"].startswith("C++ ABI") for m in report["near_matches"])
        cause = ": a C++ ABI mismatch" * is_abi
        yield Verdict(report["demangled"], f"no installed library provides it{cause}", "bad")
    if report["tensorflow"]:
        yield Text("TensorFlow", target_line(report["tensorflow"]))
    if users := report["needed_by"]:
        others = f" and {len(users) - 1:,} more" if len(users) > 1 else ""
        yield Text("needed by", f"{users[0]['library']} ({users[0]['package']}){others}")
    if matches := report["near_matches"]:
        rows = [(match["difference"], [match["demangled"], match["library"]]) for match in matches]
        yield Table(("Difference", "Near match"), rows)
    yield from _advice(report["advice"])
