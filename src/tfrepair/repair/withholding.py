"""Doing without a repair that cannot be shown to be safe, where its finding is only a warning."""

from collections.abc import Iterable

from tfrepair.diagnose.case import Diagnosis
from tfrepair.model import Component, Finding, Policy, Severity, Strategy


def withholding(plan: Diagnosis, policy: Policy, blockers: Iterable[Finding]) -> Policy | None:
    """Return the policy under which these refusals no longer arise, or None if an error needs one.

    Libraries that pass objects to one another go without the repair together. Sharing is given up
    first, and a library's other repairs only if it is refused again. A repair that the user asked
    for by its strategy is never given up.
    """
    withheld: dict[tuple[str, str | None], Finding] = {}
    for blocker in blockers:
        repairs = [
            f for f in plan.findings if f.member == blocker.member and f.code != blocker.code
        ]
        sharing = [f for f in repairs if f.code == "split-runtime"]
        codes = {
            f.code
            for f in ([f for f in sharing if (f.code, f.member) not in policy.withheld] or repairs)
            if f.repair or f in sharing
        }
        group = next((group for group in plan.groups if blocker.member in group), {blocker.member})
        given_up = [f for f in plan.findings if f.code in codes and f.member in group]
        new = {(f.code, f.member): blocker for f in given_up}
        if blocker.code != "repair-refused" or new.keys() <= policy.withheld.keys():
            return None
        if any(f.severity is Severity.ERROR or _is_chosen(f, policy) for f in given_up):
            return None
        withheld |= new
    return policy._replace(withheld={**withheld, **policy.withheld}) if withheld else None


def _is_chosen(finding: Finding, policy: Policy) -> bool:
    if finding.code not in ("exposed-copy", "split-runtime") or not finding.member:
        return False
    components = [finding.component] if finding.component else list(Component)
    return any(policy.strategy_in(finding.member, c) is not Strategy.AUTO for c in components)
