"""The `static-libstdcxx` finding of a wheel, and the plan that keeps such a copy to itself."""

from tfrepair.diagnose.case import Case, Draft
from tfrepair.facts.interfaces import CXX_RUNTIME
from tfrepair.model import NO_NAMES, Binary, Finding, Names, Severity
from tfrepair.model.remedy import Remedy
from tfrepair.repair.isolation import isolate
from tfrepair.support.words import listed
from tfrepair.symbols.names import ISOLATED, cxx_abi, is_cxx
from tfrepair.symbols.runtime import AT_SOURCE, EMPTY_STRING, SYMPTOM, VERSIONS, runtime_names

DYNAMICALLY = "link libstdc++ dynamically"


def plan_static_runtime(case: Case) -> None:
    """Report each exported libstdc++, which would mix with the host's, and plan to isolate it."""
    holders = []
    for binary in case.binaries if case.format == "elf" else ():
        if binary.executable or binary.name == CXX_RUNTIME or not _holds_runtime(binary):
            continue
        state = runtime_names(binary.state & binary.replaceable)
        if not (merged := frozenset(name for name in state if not ISOLATED.search(name))):
            continue
        is_linked = any(CXX_RUNTIME in each.needed for each in case.loader.scopes[binary].siblings)
        if is_linked and not merged & binary.unique:
            continue  # it was built to run with the shared one
        why = partner(case, binary)
        # An empty string of the old ABI is known by an address that each copy has for itself.
        if (cxx_abi(case.loader.from_host[binary]) or "").endswith("=0)"):
            why = f"it passes strings of the old C++ ABI to {case.host}"
        # Unique variables are merged while the rest stay apart. Otherwise most of it moves whole.
        finding = Finding(
            "static-libstdcxx",
            Severity.ERROR if merged & binary.unique else Severity.WARNING,
            binary.member,
            f"{SYMPTOM}: it exports a libstdc++ of its own, whose state gets mixed with that of the"
            f" one that {case.host} loads.",
            repair=Remedy.HIDE_RUNTIME.value,
            at_source=AT_SOURCE,
            symbols=merged,
        )
        if why:
            evidence = (f"it cannot be isolated: {why}",)
            finding = finding._replace(repair=None, at_source=DYNAMICALLY, evidence=evidence)
        if case.report(finding) and not why:
            holders.append(binary)
    isolate_runtimes(case, holders)


def _holds_runtime(binary: Binary) -> bool:
    """Return whether it defines a variable of the C++ library that no header provides."""
    return any(map(is_cxx, runtime_names(binary.state & binary.exports - binary.weak)))


def isolate_runtimes(case: Draft, holders: list[Binary]) -> None:
    """Plan to isolate these libraries' libstdc++, and to withdraw it where it captures another."""
    names = {binary: runtime_names(binary.exports) for binary in holders}
    ahead = {binary: own for binary, own in names.items() if _loads_runtime(case, binary)}
    isolate(case, names, {}, ahead)


def _company(case: Draft, binary: Binary) -> set[Binary]:
    loader = case.loader
    return {each for root in loader.loaded_by[binary] for each in loader.scopes[root].siblings}


def _loads_runtime(case: Draft, binary: Binary) -> bool:
    """Return whether the shared libstdc++ may come into the process in one load with it."""
    company, loader = _company(case, binary), case.loader
    links = (CXX_RUNTIME in each.needed or loader.scopes[each].foreign for each in company)
    return any(links) or not loader.users.isdisjoint(company)


def partner(case: Draft, binary: Binary) -> str | None:
    """Return why isolating its libstdc++ would part it from another library.

    The first copy in their scope now serves both, so that exceptions, streams and error codes pass.
    The empty string of the old ABI is one for the whole process.
    """
    loader, company = case.loader, _company(case, binary)
    for other in (b for b in case.binaries if b is not binary):
        shared = frozenset(n for n, tie in other.qualifiers.items() if tie.startswith(VERSIONS))
        has_strings = EMPTY_STRING in binary.unique and EMPTY_STRING in other.imports
        if other in company and _follows(case, other, binary, shared & other.imports):
            continue
        if shared and (other in company or (has_strings and not other.executable)):
            return f"{other.file_name} shares its libstdc++, and would get the system's instead"
    if foreign := loader.scopes[binary].foreign:
        outside = binary.imports - loader.exported - loader.from_host[binary]
        if any(map(is_cxx, outside - runtime_names(outside))):
            return f"{listed(foreign)} may share its libstdc++, and would get the system's instead"
    return None


def _follows(case: Draft, user: Binary, holder: Binary, names: Names) -> bool:
    """Return whether it links the holder, and takes all that it wants of libstdc++ from that."""
    return (
        case.loader.providers(case.loader.alone(user), user, names).get(holder, NO_NAMES) == names
    )
