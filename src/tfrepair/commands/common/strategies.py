"""What a repair did with each copy, for the marker. `verify` holds the loader to it."""

from collections.abc import Iterable, Sequence

from tfrepair.commands.common.results import Examination
from tfrepair.diagnose.case import Diagnosis
from tfrepair.model import Component, Finding, Platform, Strategy, refusal

_REPAIRS = {"exposed-copy": Strategy.ISOLATE, "split-runtime": Strategy.SHARE}


def strategies(diagnoses: Iterable[Diagnosis]) -> dict[str, dict[str, str]]:
    """Return "isolate" or "share" by member and component, for plans that were carried out."""
    found: dict[str, dict[str, str]] = {}
    for diagnosis in diagnoses:
        chosen = [
            (finding.member, finding.component, _REPAIRS[finding.code])
            for finding in diagnosis.findings
            if finding.code in _REPAIRS and finding.repair
        ]
        # A finding names only the first of the copies that are shared together.
        chosen += [
            (member, copy.component, Strategy.SHARE)
            for member, edit in diagnosis.edits.items()
            for copy in diagnosis.copies.get(member, ())
            if edit.share and not edit.share.strong.isdisjoint(copy.strong)
        ]
        for member, component, strategy in chosen:
            if member and component:
                found.setdefault(member, {})[component.value] = strategy.value
    return {member: dict(sorted(found[member].items())) for member in sorted(found)}


def contradicting(examinations: Sequence[Examination]) -> tuple[Examination, list[Finding]] | None:
    """Return a target that needs a copy shared which an earlier one has isolated, and the refusal.

    Isolation renames the copy, so the later target would no longer see it.
    """
    isolated: dict[tuple[str, str, Platform], Examination] = {}
    for examination in examinations:
        target, plan = examination.target, examination.diagnosis
        needed = {(f.member, f.component) for f in plan.errors if f.code == "split-runtime"}
        for member, chosen in strategies([plan]).items():
            for component, strategy in chosen.items():
                key = member, component, target.platform
                if strategy == Strategy.ISOLATE:
                    isolated.setdefault(key, examination)
                elif key in isolated and (member, Component(component)) in needed:
                    reason = (
                        f"its {component} must be shared with {target}, and kept apart from"
                        f" {isolated[key].target}"
                    )
                    return examination, [refusal(member, reason, "require only one of the two")]
    return None
