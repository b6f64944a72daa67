"""Which library binds to which, before and after a repair, as a report's data shows it."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

from tfrepair.facts.tensorflow import library_role
from tfrepair.report.phrases import subject
from tfrepair.report.types import FindingReport, TargetReport, WheelReport

Kind = Literal["link", "sound", "mixed", "missing"]


class Provider(NamedTuple):
    side: Literal["wheel", "TensorFlow"]
    name: str


Edges = frozenset[tuple[Provider, Kind]]


class Row(NamedTuple):
    """Libraries that bind alike."""

    libraries: list[str]
    before: Edges
    after: Edges


def rows(wheel: WheelReport, target: TargetReport) -> list[Row]:
    """Those with most to show come first. Libraries that bind to nothing are left out."""
    before, after = _conflicts(target["findings"]), _conflicts(target["remaining"])
    for finding in target["findings"]:
        library, component = finding["library"] or "", subject(finding)
        still = {provider for provider, _ in after[library]}
        if component and finding["repair"] and _copy("wheel", component) not in still:
            isolated = finding["code"] == "exposed-copy"
            after[library].add((_copy("wheel" if isolated else "TensorFlow", component), "sound"))

    changes = {(change["library"], change["arch"]): change for change in wheel["changes"]}
    removed = {change["library"] for change in wheel["changes"] if change["after"] is None}
    grouped: dict[tuple[Edges, Edges], list[str]] = defaultdict(list)
    for entry in wheel["libraries"]:
        library, linked = entry["library"], entry["tensorflow"]
        if not target["platform"].endswith(entry["arch"]) or library in removed:
            continue
        old = before[library] | _links(linked, entry["siblings"])
        siblings = [sibling for sibling in entry["siblings"] if sibling not in removed]
        if (change := changes.get((library, entry["arch"]))) and change["after"]:
            own = {_file(sibling) for sibling in siblings}
            linked = [n for n in change["after"]["needed"] if library_role(n) and n not in own]
        new = after[library] | _links(linked, siblings)
        if old or new:
            grouped[frozenset(old), frozenset(new)].append(library)
    found = [Row(libraries, *edges) for edges, libraries in grouped.items()]
    return sorted(found, key=lambda row: -sum(kind != "link" for _, kind in row.before))


def _file(path: str) -> str:
    return path.rpartition("/")[2]


def _copy(side: Literal["wheel", "TensorFlow"], component: str) -> Provider:
    return Provider(side, f"copy of {component}")


def _links(tensorflow: Iterable[str], siblings: Iterable[str]) -> set[tuple[Provider, Kind]]:
    providers = [Provider("TensorFlow", _file(name)) for name in tensorflow]
    providers += [Provider("wheel", _file(name)) for name in siblings]
    return {(provider, "link") for provider in providers}


def _conflicts(findings: Iterable[FindingReport]) -> dict[str, set[tuple[Provider, Kind]]]:
    edges: dict[str, set[tuple[Provider, Kind]]] = defaultdict(set)
    for finding in findings:
        found, code = edges[finding["library"] or ""], finding["code"]
        if code in ("exposed-copy", "split-runtime") and (component := subject(finding)):
            found.add((_copy("wheel", component), "mixed"))
            found.add((_copy("TensorFlow", component), "mixed"))
        elif code == "missing-dependency":
            found.add((Provider("TensorFlow", "a library that is not linked"), "missing"))
        elif code == "version-mismatch":
            found.add((Provider("TensorFlow", "another release's symbols"), "missing"))
    return edges
