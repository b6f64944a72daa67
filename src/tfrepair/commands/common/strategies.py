"""What a repair did with each copy, for the marker. `verify` holds the loader to it."""

from collections.abc import Iterable

from tfrepair.diagnose.case import Diagnosis
from tfrepair.model import Strategy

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
