"""The blocks that tell what `doctor --fix` or `doctor --undo` did."""

from collections.abc import Iterator

from tfrepair.report.blocks import Block, Heading, Output, Symbols, Table, Text
from tfrepair.report.phrases import change_lines, count
from tfrepair.report.types import ChangeReport, CureReport, TreatmentReport


def treatment_verdict(treatment: TreatmentReport) -> str:
    is_fix = treatment["action"] == "fix"
    names = {each["name"] for each in (treatment["cures"] if is_fix else treatment["restored"])}
    if treatment["rolled_back"]:
        return "the program fails with the repair too, so nothing changed"
    if not names:
        return "nothing changed"
    done, planned = ("repaired", "would repair") if is_fix else ("restored", "would restore")
    return f"{planned if treatment['dry_run'] else done} {count(len(names), 'package')}"


def treatment_blocks(treatment: TreatmentReport) -> Iterator[Block]:
    planned = treatment["dry_run"]
    for each in treatment["restored"]:
        cause = ", which a run that was cut off had changed" * (treatment["action"] == "fix")
        text = f"{count(len(each['files']), 'file')} of {each['name']} {each['version']}{cause}"
        yield Text("would restore" if planned else "restored", text)
    verb = "Would repair" if planned else "Rolled back" if treatment["rolled_back"] else "Repaired"
    for cure in treatment["cures"]:
        yield Heading(f"{verb} {cure['name']} {cure['version']} ({', '.join(cure['codes'])})", 2)
        yield from _cure(cure)
    if treatment["left"]:
        yield Heading("Left as it is", 2)
    for left in treatment["left"]:
        yield Text(f"{left['name']} {left['version']}", left["reason"])
    if treatment["script"]:
        yield Heading("The program", 2)
    for run in treatment["script"][:1]:
        yield Text(run["when"], "; ".join(run["problems"]) or "passed")
    for trial in treatment.get("experiments", ()):
        score = f"passed {trial['passes']} of {count(trial['runs'], 'run')}"
        score += f"; it {trial['ending']}" * (trial["verdict"] == "fails")
        yield Text(trial["verdict"], f"{trial['tried']}: {score}")
    for run in treatment["script"][1:]:
        yield Text(run["when"], "; ".join(run["problems"]) or "passed")
        if run["output"]:
            yield Output(run["output"])


def _weight(change: ChangeReport) -> tuple[int, bool]:
    symbols = (change["shared"], change["hidden"], change["protected"], change["renamed"])
    return sum(map(len, symbols)), bool(change.get("new_name"))


def _cure(cure: CureReport) -> Iterator[Block]:
    changes = sorted(cure["changes"], key=_weight, reverse=True)
    edited = {name for change in changes for name in (change["library"], change.get("moved_to"))}
    edited.update(stub for change in changes for stub in change.get("links", ()))
    rows = [(c["library"], [": ".join(line) for line in change_lines(c)]) for c in changes]
    rows += [(file, ["file: removed"]) for file in cure["files"] if file not in edited]
    yield Table(("File", "Before and after"), rows)
    yield from (Text("cost", cost) for cost in cure["costs"])
    for change in changes:
        yield Symbols(f"{change['library']}: renamed", list(change["renamed"]))
        yield Symbols(f"{change['library']}: withdrawn", change.get("withdrawn", change["hidden"]))
        for key in ("shared", "protected"):
            yield Symbols(f"{change['library']}: {key}", change[key])
