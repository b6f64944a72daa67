"""What a repair did with each copy, for the marker. `verify` holds the loader to it."""

from collections.abc import Iterable

from tfrepair.model import Strategy
from tfrepair.plan.state import Diagnosis


def strategies(diagnoses: Iterable[Diagnosis]) -> dict[str, dict[str, str]]:
    """Return "isolate" or "share" by member and component, for plans that were carried out."""
    found: dict[str, dict[str, str]] = {}
    for diagnosis in diagnoses:
        chosen = [
            (finding.member, finding.component, Strategy.ISOLATE)
            for finding in diagnosis.findings
            if finding.code == "exposed-copy" and finding.repair
        ]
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
