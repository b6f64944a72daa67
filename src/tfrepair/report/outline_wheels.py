"""The blocks of a `check`, `fix` or `verify` report."""

from collections.abc import Iterable, Iterator
from pathlib import PurePath

from tfrepair.report.blocks import (
    Block,
    Folded,
    Heading,
    Output,
    Picture,
    Symbols,
    Table,
    Text,
    Tone,
    Verdict,
)
from tfrepair.report.outline_bindings import binding_blocks
from tfrepair.report.phrases import (
    MODES,
    bypass_lines,
    change_lines,
    count,
    extra_steps,
    group_findings,
    host_of,
    page,
    pin_line,
    repair_text,
    shown_findings,
    subject,
    tally,
    target_line,
    verdict,
    was_repaired,
)
from tfrepair.report.types import (
    ChangeReport,
    FindingReport,
    Report,
    TargetReport,
    VerificationReport,
    WheelReport,
)
from tfrepair.support.words import listed


def blocks(report: Report) -> Iterator[Block]:
    for wheel in report["wheels"]:
        yield Verdict(PurePath(wheel["input"]).name, verdict(wheel, report["dry_run"]), tone(wheel))
    for wheel in report["wheels"]:
        if wheel["status"] != "failed":
            yield from _wheel(wheel)


def tone(wheel: WheelReport) -> Tone:
    if wheel["status"] in ("errors", "refused", "failed"):
        return "bad"
    return "warning" if wheel["status"] == "warnings" else "good"


def _wheel(wheel: WheelReport) -> Iterator[Block]:
    yield Heading(PurePath(wheel["input"]).name, 2)
    for line in extra_steps(wheel):
        label, _, text = line.partition(": ")
        yield Text(label.capitalize(), text)
    yield from matrix_blocks(wheel)
    for target in wheel["targets"]:
        yield Text("Target", target_line(target))
        if not (target.get("beside") or "host" in target):
            yield Picture(wheel, target)
        yield from finding_blocks(shown_findings(target), wheel)
    yield from finding_blocks(wheel["findings"], wheel)
    if lines := bypass_lines(wheel):
        yield Heading("The way on")
        yield from (Text(label.capitalize(), text) for label, text in lines)
    if wheel["changes"]:
        yield from _changes(wheel["changes"])
    for verification in wheel["verifications"]:
        yield Heading("Verification")
        yield from verification_blocks(verification)


def matrix_blocks(wheel: WheelReport) -> Iterator[Block]:
    """The wheel against each release, if some host and platform have more than one."""
    targets = [target for target in wheel["targets"] if not target.get("beside")]
    several = len({pin["platform"] for pin in wheel["pins"]}) > 1
    hosts = set(map(host_of, targets))
    if len(targets) <= len(wheel["pins"]):
        return
    rows = [
        (
            f"{t['distribution']} {t['version']}" + (f" ({t['platform']})" if several else ""),
            t["mode"],
            *map(str, tally(t["remaining"])),
            _standing(t),
        )
        for t in targets
    ]
    yield Table(
        (min(hosts) if len(hosts) == 1 else "Host", "Mode", "Errors", "Warnings", "Result"), rows
    )
    yield Text("Mode", MODES)
    for pin in wheel["pins"]:
        yield Text(f"Pin for {pin['platform']}" if several else "Pin", pin_line(pin))


def _standing(target: TargetReport) -> str:
    errors = [finding for finding in target["remaining"] if finding["severity"] == "error"]
    if stuck := {finding["code"] for finding in errors if not finding["repair"]}:
        return f"cannot work: {', '.join(sorted(stuck))}"
    return "needs a repair" if errors else "fits"


def finding_blocks(
    findings: Iterable[FindingReport], wheel: WheelReport | None = None
) -> Iterator[Block]:
    """One entry for each kind of finding, however many libraries have it."""
    for group in group_findings(findings):
        first = group[0]
        what = ", ".join(filter(None, (first["code"], subject(first))))
        made = wheel is not None and was_repaired(first, wheel)
        yield Heading(f"{'fixed' if made else first['severity']}: {what}")
        yield Text(first["library"] or "The wheel", first["message"])
        yield from (Text("Why", line) for line in first["evidence"])
        if len(group) > 1:
            yield _also_in(group[1:])
        if first["repair"]:
            yield Text("Repair", repair_text(first["repair"], made=made))
        if first["at_source"]:
            yield Text("At the source", first["at_source"])
        yield Text("More", page(first["code"]))
        yield from (Symbols(f"{f['library']}: {what}", f["symbols"]) for f in group)


def _also_in(findings: list[FindingReport]) -> Folded:
    rows = [(f["library"] or "the wheel", [f["message"], *f["evidence"]]) for f in findings]
    names = listed(PurePath(library).name for library, _ in rows)
    return Folded(Text(f"Also in {len(rows):,} more", names), Table(("Library", "Found"), rows))


def _changes(changes: list[ChangeReport]) -> Iterator[Block]:
    yield Heading("Changes")
    rows = [
        (c["library"], ", ".join(c["actions"]), [": ".join(line) for line in change_lines(c)])
        for c in changes
    ]
    yield Table(("Library", "Repair", "Before and after"), rows)
    for change in changes:
        yield Symbols(f"{change['library']}: renamed", list(change["renamed"]))
        yield Symbols(f"{change['library']}: withdrawn", change.get("withdrawn", change["hidden"]))
        for key in ("shared", "protected", "retired"):
            yield Symbols(f"{change['library']}: {key}", change[key])


def verification_blocks(verification: VerificationReport) -> Iterator[Block]:
    yield Text("Run on", target_line(verification["tensorflow"]))
    cells: dict[tuple[str, str], dict[str, str]] = {}
    for run in verification["runs"]:
        cells.setdefault((run["mode"], run["order"]), {})[run["stage"]] = run["outcome"]
    rows = [(*key, row.get("libraries", "-"), row.get("python", "-")) for key, row in cells.items()]
    if any(order == "neighbours-first" for _, order in cells):
        yield Table(("Order", "Import and script"), [(row[1], row[3]) for row in rows])
    elif "host" in verification["tensorflow"]:
        yield Table(("Order", "Load libraries", "Import and script"), [row[1:] for row in rows])
    else:
        yield Table(("Mode", "Order", "Load libraries", "Import and script"), rows)
        yield Text("Mode", MODES)
    for mode, why in verification.get("skipped", {}).items():
        yield Text(f"Not run in {mode} mode", why)
    if ops := {library: names for library, names in verification["ops"].items() if names}:
        listed = [(library, _some(names)) for library, names in ops.items()]
        yield Table(("Library", "Ops registered"), listed)
        yield from (Symbols(f"{library}: ops", names) for library, names in ops.items())
    if "bindings" in verification:
        yield from binding_blocks(verification["bindings"], host_of(verification["tensorflow"]))
    told: set[str] = set()
    for run in verification["runs"]:
        if new := [problem for problem in run["problems"] if problem not in told]:
            told.update(new)
            label = f"{run['outcome']} ({run['mode']} mode, {run['order']})"
            yield from (Text(label, problem) for problem in new[:3])
            if len(new) > 3:
                yield Text(label, f"and {count(len(new) - 3, 'more problem')}, in the JSON report")
            if run["output"]:
                yield Output(run["output"])


def _some(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4:,} more" if len(names) > 4 else "")
