"""One package beside one host: what is wrong, and the edits that would cure it."""

from collections.abc import Sequence

from tfrepair.diagnose.case import Case, Diagnosis, Facts
from tfrepair.diagnose.crossing import crossings, report_doubts
from tfrepair.diagnose.registries import report_registries
from tfrepair.diagnose.shareable import shareable
from tfrepair.diagnose.signatures import report_signatures
from tfrepair.diagnose.unused import excuse_unused
from tfrepair.hosts.catalog import Catalog
from tfrepair.model import Binary, Component, Policy, Severity
from tfrepair.repair.exposed_copies import plan_isolation
from tfrepair.repair.extra_protobuf import find_surplus, plan_dropping
from tfrepair.repair.grafts import grafted, plan_removal
from tfrepair.repair.library_names import plan_names
from tfrepair.repair.links import plan_links
from tfrepair.repair.other_loaders import keep_loaded, refuse_imposing
from tfrepair.repair.plugins import plan_guards
from tfrepair.repair.registrations import Shared
from tfrepair.repair.remedies import Neighbours
from tfrepair.repair.rpaths import plan_rpaths
from tfrepair.repair.sharing import plan_sharing, settle
from tfrepair.repair.static_runtime import plan_static_runtime
from tfrepair.repair.weak_imports import plan_weak_imports
from tfrepair.repair.withholding import withholding

Host = Catalog | Neighbours  # what a package has to live beside


def diagnose(binaries: Sequence[Binary], facts: Facts, host: Host, policy: Policy) -> Diagnosis:
    """Return the findings, worst first, and the edits, for the host's platform."""
    result = _diagnose(binaries, facts, host, policy)
    while True:
        refusals = [finding for finding in result.errors if finding.code == "repair-refused"]
        if not (lesser := withholding(result, policy, refusals)):
            return result
        result, policy = _diagnose(binaries, facts, host, lesser), lesser


def _diagnose(binaries: Sequence[Binary], facts: Facts, host: Host, policy: Policy) -> Diagnosis:
    if isinstance(host, Neighbours):
        return host.plan(binaries, facts, policy)
    return _beside_target(binaries, facts, host, policy)


def _beside_target(
    binaries: Sequence[Binary], facts: Facts, catalog: Catalog, policy: Policy
) -> Diagnosis:
    native = [binary for binary in binaries if binary.platform == catalog.target.platform]
    bundled = grafted(native, facts, catalog.target, policy)
    case = Case([binary for binary in native if binary not in bundled], facts, catalog, policy)
    if (surplus := find_surplus(case)).findings:
        case = Case(surplus.without(list(case.loader.objects)), facts, catalog, policy)
        plan_dropping(case, surplus)

    groups = case.loader.groups(lambda binary: _carries_objects(case, binary))
    shared: Shared = {}
    for group in groups:
        shared |= dict.fromkeys(group, shareable(case, group, crossings(case, group)))
    settle(case, shared, groups)
    case.result.groups = [{binary.member for binary in group} for group in groups]

    plan_removal(case, bundled)
    plan_sharing(case, shared)
    report_registries(case)
    doubted = report_doubts(case)
    plan_isolation(case, shared, groups, doubted)
    plan_static_runtime(case)
    plan_weak_imports(case)
    if case.target.is_tensorflow:
        plan_guards(case)
    plan_links(case)
    refuse_imposing(case)
    keep_loaded(case)
    plan_rpaths(case)
    plan_names(case)
    report_signatures(case)
    excuse_unused(case, [b for b in native if case.edit_of(b).remove])
    order = list(Severity)
    case.result.findings.sort(key=lambda f: (order.index(f.severity), f.code, f.member or ""))
    return case.result


def _carries_objects(case: Case, binary: Binary) -> bool:
    """Return whether its users must agree with it on a repair, as a C library's need not."""
    contents = case.contents[binary]
    return (
        binary in case.loader.users
        or contents.own_messages
        or any(names for c, names in contents.exported.items() if c not in _NEUTRAL)
    )


_NEUTRAL = (Component.OTHER, Component.RUNTIME)
