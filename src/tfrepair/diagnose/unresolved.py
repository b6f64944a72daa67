"""The `unresolved-import` finding: imports that the wheel, its host and the system all lack."""

from tfrepair.diagnose.case import Case
from tfrepair.diagnose.compatibility import build_evidence, cause_of_absence, mismatch
from tfrepair.diagnose.global_libraries import may_load_globally
from tfrepair.diagnose.symptoms import unloadable
from tfrepair.facts import gpu
from tfrepair.model import NO_NAMES, Binary, Component, Finding, Names, Severity
from tfrepair.symbols.names import examples, is_cxx

_CODE = "unresolved-import"


def report_unresolved(
    case: Case, binary: Binary, unlinked: Names, absent: Names, unknown: bool, doubted: bool
) -> Names:
    """Report the imports that nothing provides, and return those of `absent` that this explains.

    `absent` are the `unlinked` imports that only the host could provide, and does not; `doubted`
    if they may do no harm. With an `unknown` dependency, any other name may come from there.
    """
    loader, catalog = case.loader, case.catalog
    if not case.rules.searches:
        return NO_NAMES
    rest = unlinked - absent - loader.exported - catalog.provided(unlinked)
    rest -= case.facts.of_hosts
    if case.rules.two_level:  # `imports` reports those that name their library
        rest = rest.difference(binary.qualifiers)
    plain = frozenset(name for name in rest if not is_cxx(name))
    cxx = NO_NAMES if unknown else rest - plain
    # Even a familiar library may load a GPU's runtime.
    if loader.scopes[binary].foreign or _host_loads_more(case):
        plain = NO_NAMES

    runtimes = {r: frozenset(filter(r.names.match, plain)) for r in gpu.RUNTIMES}
    runtimes = {runtime: names for runtime, names in runtimes.items() if names}
    left_out = _gpu_support(case, binary, absent)
    if runtimes or left_out:
        case.report(_needs_gpu(case, binary, runtimes, left_out, doubted))

    plain = plain.difference(*runtimes.values()) if binary.platform.format == "elf" else NO_NAMES
    others = cxx | plain
    others -= catalog.split(others)[Component.RUNTIME]
    names = others & cxx | case.facts.system.lacks(others & plain)
    if names and _is_hosts_to_provide(case, binary):
        message = unloadable(
            binary, f"it needs {examples(names)}, which neither it nor {case.target} defines"
        )
        case.report(mismatch(case, binary, message, names, cause_of_absence(case, binary, names)))
    elif names:
        cause = (
            f"it needs {examples(names)}, which the wheel, {case.target} and the libraries that it"
            " links do not define"
        )
        message = unloadable(binary, cause, certain=False)
        advice = "add the source file or library that has the definition to the link"
        case.report(
            Finding(
                _CODE, Severity.WARNING, binary.member, message, at_source=advice, symbols=names
            )
        )
    return left_out


def _host_loads_more(case: Case) -> bool:
    """Return whether its libraries link others, which cannot be read and may have any C name."""
    target = case.target
    needed = (name for x in target.index.libraries for name in x.needed)
    outside = (name for name in needed if not (target.claims(name) or case.rules.is_system(name)))
    return not target.is_tensorflow and any(outside)


def _is_hosts_to_provide(case: Case, binary: Binary) -> bool:
    """Return whether what nothing defines must have come from another build of the host.

    The host is all that is left of what the library was linked with. TensorFlow's names are known,
    and what it lacks of them has been reported.
    """
    is_linked = bool(case.loader.scopes[binary].of_host)
    return is_linked and not (case.target.is_tensorflow or may_load_globally(case))


def _gpu_support(case: Case, binary: Binary, absent: Names) -> Names:
    """Return those of these names that the target lacks because it was built without a GPU."""
    if not (absent and case.target.is_tensorflow) or "cpu" not in case.target.distribution.split(
        "-"
    ):
        return NO_NAMES
    if case.policy.ignores("version-mismatch", binary.member):  # which covers all absent names
        return NO_NAMES
    if build_evidence(case, binary.imports):  # the same release's GPU build would not fit either
        return NO_NAMES
    return frozenset(filter(gpu.TENSORFLOW_NAME.search, absent))


def _needs_gpu(
    case: Case, binary: Binary, runtimes: dict[gpu.Runtime, Names], left_out: Names, doubted: bool
) -> Finding:
    """It is an error only for TensorFlow's own names, which no preloaded library can supply."""
    needs, evidence, advice = [], [], []
    for runtime, names in runtimes.items():
        needs.append(f"{runtime.label}, which it does not link")
        evidence.append(f"from {runtime.label}: {examples(names)}")
    if left_out:
        needs.append("TensorFlow's GPU support")
        evidence.append(f"from a GPU build of TensorFlow: {examples(left_out)}")
        advice.append("install and require a GPU build of TensorFlow, and pass it as --tensorflow")
    else:
        advice.append(f"link with {' '.join(runtime.flag for runtime in runtimes)}")
    advice.append(f"if it is loaded only where there is a GPU, pass --ignore {_CODE}")
    certain = bool(left_out) and not doubted
    cause = f"it is a GPU library, and beside {case.target} it lacks {', and '.join(needs)}"
    return Finding(
        _CODE,
        Severity.ERROR if certain else Severity.WARNING,
        binary.member,
        unloadable(binary, cause, certain=certain),
        at_source="; ".join(advice),
        symbols=left_out.union(*runtimes.values()),
        evidence=tuple(evidence),
    )
