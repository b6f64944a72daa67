"""The sentences that every rendering of a report shares."""

import shlex
from collections.abc import Collection, Iterable

from tfrepair.report.types import (
    ChangeReport,
    FindingReport,
    PinReport,
    TargetReport,
    TensorFlowReport,
    WheelReport,
)
from tfrepair.support.words import count as count
from tfrepair.support.words import listed
from tfrepair.symbols.libraries import libraries_of


def printable(text: str) -> str:
    """Text from a wheel, with control and direction characters written out as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def tally(findings: Iterable[FindingReport]) -> tuple[int, int]:
    """How many errors and how many warnings."""
    severities = [finding["severity"] for finding in findings]
    return severities.count("error"), severities.count("warning")


def verdict(wheel: WheelReport, dry_run: bool) -> str:
    runs = [run for verification in wheel["verifications"] for run in verification["runs"]]
    if failed := [run["outcome"] for run in runs if run["outcome"] != "passed"]:
        kinds = ", ".join(dict.fromkeys(failed))
        unwritten = "; no wheel written" if wheel["status"] == "refused" else ""
        share = f"{len(failed)} of {count(len(runs), 'run')}"
        return f"verification failed in {share} ({kinds}){unwritten}"
    remaining = [finding for target in wheel["targets"] for finding in target["remaining"]]
    standing = [f for f in wheel["findings"] if not (f["repair"] and wheel["output"])]
    error_count, warning_count = tally([*remaining, *standing])
    errors, warnings = count(error_count, "error"), count(warning_count, "warning")
    changed = count(len({c["library"] for c in wheel["changes"]}), "library", "libraries")
    written = "nothing written (dry run)" if dry_run else f"wrote {wheel['output']}"
    left = (f", {warnings} left" if warning_count else "") + (", verified" if runs else "")
    return {
        "clean": "no errors or warnings",
        "warnings": f"no errors, {warnings}",
        "errors": f"{errors}, {warnings}",
        "unchanged": f"nothing to repair{left}; {written}",
        "repaired": f"{'would repair' if dry_run else 'repaired'} {changed}{left}; {written}",
        "refused": f"refused: {errors} left; no wheel written",
        "verified": f"verified: all {len(runs)} runs passed",
        "failed": f"could not run: {wheel['error']}",
    }[wheel["status"]]


def host_of(part: TensorFlowReport | PinReport) -> str:
    return part.get("host", "TensorFlow")


def target_line(target: TensorFlowReport) -> str:
    release = f"{target['distribution']} {target['version']}".strip()
    return f"{release}, {target['platform']} ({target['reason']})"


MODES = "global lets libraries that load later see the host's symbols, and local does not"


def page(code: str) -> str:
    """How to read the page about a finding."""
    return f"tfrepair explain {code}"


_REPAIRS = {
    "isolate": "keep the two copies apart",
    "share": "use the host's copy",
    "guard": "let only the first call through",
}


def repair_text(repair: str, *, made: bool = True) -> str:
    """What a repair does. The JSON has a single word for some, which programs compare.

    One that was not `made` has not been proved either.
    """
    text = _REPAIRS.get(repair, repair)
    return text if made else f"{text}, if `fix` can show that to be safe"


def was_repaired(finding: FindingReport, wheel: WheelReport) -> bool:
    return bool(finding["repair"]) and wheel["status"] == "repaired"


def summary(wheels: list[WheelReport], dry_run: bool) -> list[str]:
    """For `fix` of several wheels: which were not written, and how many of each kind there are."""
    failed = [wheel["input"] for wheel in wheels if wheel["status"] in ("refused", "failed")]
    repaired = sum(wheel["status"] == "repaired" for wheel in wheels)
    counts = {
        "would be repaired" if dry_run else "repaired": repaired,
        "needed no repair": len(wheels) - repaired - len(failed),
        "not written": len(failed),
    }
    total = ", ".join(f"{number} {words}" for words, number in counts.items() if number)
    return [*(f"not written: {name}" for name in failed), total]


def component_name(component: str, symbols: Collection[str]) -> str:
    """What to call the code that these symbols of one component come from."""
    if component != "other":
        return component
    return listed(libraries_of(symbols)) or "third-party code"


def subject(finding: FindingReport) -> str:
    """The embedded library or component that a finding is about, if any."""
    names = [library["name"] for library in finding.get("embedded", ())]
    if finding["component"] == "other" and names:
        return listed(names)
    return component_name(finding["component"] or "", finding["symbols"])


def bypass_lines(wheel: WheelReport) -> list[tuple[str, str]]:
    """(label, text) for how to have a refused wheel written all the same."""
    if not (bypass := wheel.get("bypass")):
        return []
    options = shlex.join(word for rule in bypass["ignore"] for word in ("--ignore", rule))
    return [
        ("to go on without that repair", f"add {options}"),
        *(("risk", risk) for risk in bypass["risks"]),
        ("to test the result", "add --verify --script FILE, with a script that uses the wheel"),
    ]


def pin_line(pin: PinReport) -> str:
    declared = (pin["declared"] or f"no {host_of(pin)}") + " in an extra" * bool(pin["extra"])
    if not pin["suggested"]:
        return f"Requires-Dist names {declared}; it fits no release that was checked"
    if pin["suggested"] == declared:
        return f"Requires-Dist: {declared} is true of what was checked"
    return f"Requires-Dist: {pin['suggested']} would be true (it names {declared})"


def extra_steps(wheel: WheelReport) -> list[str]:
    """What was done to the wheel besides the repair."""
    lines = []
    if bundling := wheel["bundling"]:
        added = ", ".join(name.rpartition("/")[2] for name in bundling["added"][:5]) or "nothing"
        more = f" and {len(bundling['added']) - 5:,} more" if len(bundling["added"]) > 5 else ""
        lines.append(f"bundled: {bundling['tool']} added {added}{more}")
    if wheel["stripped"]:
        lines.append(f"stripped: {count(len(wheel['stripped']), 'library', 'libraries')}")
    if saved := sum(change.get("saved_bytes", 0) for change in wheel["changes"]):
        lines.append(f"shrunk: removing the dead copy saved {_size(saved)}")
    elif any(change["relinked"] or change["retired"] for change in wheel["changes"]):
        lines.append("size: --shrink would also remove the dead copy")
    return lines


def _size(size: int) -> str:
    if size < 1000:
        return count(size, "byte")
    return f"{size / 1e3:.0f} kB" if size < 1e6 else f"{size / 1e6:.1f} MB"


def shown_findings(target: TargetReport) -> list[FindingReport]:
    """What was found, and then what the repair itself brought up."""
    seen = {(f["code"], f["library"], f["message"]) for f in target["findings"]}
    new = [
        finding
        for finding in target["remaining"]
        if (finding["code"], finding["library"], finding["message"]) not in seen
        and finding["severity"] != "info"
    ]
    return [*new, *target["findings"]]


def kind_of(finding: FindingReport) -> tuple[str | None, ...]:
    """What is equal for one finding in several libraries. Refusals go by their way out."""
    cause = finding["component"] or (None if finding["repair"] else finding["at_source"])
    if cause == "other":
        cause = next((library["name"] for library in finding.get("embedded", ())), cause)
    return finding["severity"], finding["code"], cause, finding["repair"]


def group_findings(findings: Iterable[FindingReport]) -> list[list[FindingReport]]:
    """Findings of one kind together; errors first, and those without a repair before the rest."""
    groups: dict[object, list[FindingReport]] = {}
    for finding in findings:
        groups.setdefault(kind_of(finding), []).append(finding)
    order = ("error", "warning", "info")
    ranked = [sorted(group, key=lambda f: -len(f["symbols"])) for group in groups.values()]
    return sorted(ranked, key=lambda g: (order.index(g[0]["severity"]), g[0]["repair"] is not None))


_ASSURANCES = {
    "loader": "only the loader's tables changed",
    "exact": "taken from the linker's own records",
    "inferred": "worked out by disassembly; run it with --verify before you publish",
}


def start_up(before: int, after: int) -> str:
    return f"{before:,} -> {after:,} functions run when it is loaded"


def change_lines(change: ChangeReport) -> list[tuple[str, str]]:
    """(aspect, before and after) for each aspect that changed."""
    before, after = change["before"], change["after"]
    if after is None:
        return [("file", "removed")]
    lines = []
    if name := change.get("lost_name"):
        lines.append(("name", f"no longer {name}, so that no other package takes it for its own"))
    elif name := change.get("new_name"):
        lines.append(("name", name))
    if change.get("forwarded"):
        lines.append(("file", f"it now leads to {change.get('moved_to') or after['needed'][0]}"))
    for stub, library in change.get("links", {}).items():
        lines.append(("added", f"{stub}, which leads it to this very {library.rpartition('/')[2]}"))
    for label, old, new in (
        ("needed", before["needed"], after["needed"]),
        ("rpath", before["rpaths"], after["rpaths"]),
    ):
        parts = [f"+ {item}" for item in new if item not in old]
        gone = [item for item in old if item not in new]
        long = sum(map(len, gone)) > 80
        parts += [f"- {count(len(gone), 'entry', 'entries')}"] if long else [f"- {i}" for i in gone]
        lines += [(label, "  ".join(parts))] if parts else []
    edits = {
        "shared": change["shared"],
        "withdrawn": change.get("withdrawn", change["hidden"]),
        "protected": change["protected"],
        "renamed": change["renamed"],
        "guarded": change["guarded"],
    }
    if done := [f"{len(names):,} {verb}" for verb, names in edits.items() if names]:
        exports = f"exports {before['exports']:,} -> {after['exports']:,}"
        lines.append(("symbols", f"{', '.join(done)}; {exports}"))
    if "separate" in change["actions"]:
        lines.append(("pybind11", "a registry of types for this package alone"))
    if change["relinked"]:
        lines.append(("relinked", count(change["relinked"], "reference")))
    if before["initialisers"] != after["initialisers"]:
        lines.append(("start-up", start_up(before["initialisers"], after["initialisers"])))
    if saved := change.get("saved_bytes"):
        lines.append(("shrunk", f"by {_size(saved)}, compressed"))
    if assurance := change.get("assurance"):
        lines.append(("assurance", f"{assurance}: {_ASSURANCES[assurance]}"))
    return lines + [("note", note) for note in change["notes"]]
