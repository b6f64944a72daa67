"""Copies that must not be isolated, since their objects pass to code that would use the host's."""

from tfrepair.diagnose.case import Case
from tfrepair.diagnose.compatibility import sharing_conflict
from tfrepair.diagnose.labels import of_copies
from tfrepair.diagnose.protobuf_runtimes import imports_of
from tfrepair.model import Binary, Component, Names, refusal
from tfrepair.repair.private_names import ByLibrary
from tfrepair.symbols.names import demangle, scope

_ONLY_ISOLATED = (Component.GRPC, Component.LLVM, Component.OTHER)


def refuse_crossing(case: Case, isolated: ByLibrary) -> None:
    """Refuse to part a C++ library from the host's, if the host is handed its objects.

    Behind a global host both sides run one copy, and that may be all that makes them work.
    """
    for binary, names in isolated.items() if not case.rules.two_level else ():
        copies = (case.contents[binary].copies.get(component) for component in _ONLY_ISOLATED)
        for copy in filter(None, copies):
            moves = copy.strong & names & binary.replaceable
            if moves and (crossing := _taking(case, binary, _namespaces(copy.strong))):
                reason = (
                    f"it hands {case.host} objects of its copy, in {demangle(crossing)}, and the"
                    " two sides would no longer run one copy"
                )
                advice = f"take that library from {case.advice.library} instead of the copy"
                case.report(refusal(binary.member, reason, advice))


def refuse_leaving_behind(case: Case, isolated: ByLibrary) -> None:
    """Refuse to isolate a copy that another package uses, and would still take from the host.

    If the copy does not fit the host, that package fails behind it already.
    """
    borrowed = case.facts.borrowed
    for binary, names in isolated.items() if borrowed and not case.rules.two_level else ():
        for component, copy in case.contents[binary].copies.items():
            taken = copy.strong.intersection(names, borrowed)
            if taken and not sharing_conflict(case, binary, frozenset([component])):
                reason = (
                    f"{borrowed[min(taken)]} uses its {of_copies([copy])}, and behind a global"
                    f" {case.host} would go on using {case.host}'s, as this library would not"
                )
                advice = "give that copy a namespace or a prefix of its own, for both packages"
                case.report(refusal(binary.member, reason, advice))


def _namespaces(names: Names) -> set[str]:
    """Return the outermost ones, as a mangled name spells them."""
    return {f"{len(parts[0])}{parts[0]}" for parts in map(scope, names) if len(parts) > 1}


def _taking(case: Case, binary: Binary, namespaces: set[str]) -> str | None:
    """Return an import from the host, by it or by what loads it, that mentions one of these."""
    imports = imports_of(case, case.loader.loaded_by[binary]) if namespaces else ()
    return min((n for n in imports if any(each in n for each in namespaces)), default=None)
