"""A copy that cannot be shared, and must not be isolated either, since its objects cross."""

from tfrepair.diagnose.case import Case
from tfrepair.diagnose.protobuf_runtimes import imports_of
from tfrepair.model import Binary, Component, Names, refusal
from tfrepair.repair.private_names import ByLibrary
from tfrepair.symbols.names import demangle, examples, scope

_ONLY_ISOLATED = (Component.GRPC, Component.LLVM, Component.OTHER)


def refuse_crossing(case: Case, isolated: ByLibrary) -> None:
    """Refuse to part a C++ library's variables from the host's, if the host is handed its objects.

    Behind a global host both sides have one of each, and that may be all that makes them work.
    """
    for binary, names in isolated.items():
        for component in _ONLY_ISOLATED if names and not case.rules.two_level else ():
            own = case.catalog.of_component(names, component)
            variables = case.catalog.strong(own & binary.state & binary.replaceable)
            spaces = _namespaces(own if variables and component != Component.OTHER else variables)
            if crossing := _taking(case, binary, spaces):
                reason = (
                    f"it hands {case.host} objects of its copy, in {demangle(crossing)}, and the"
                    f" two sides would then each have their own {examples(variables, 1)}"
                )
                advice = f"take that library from {case.advice.library} instead of the copy"
                case.report(refusal(binary.member, reason, advice))


def _namespaces(names: Names) -> set[str]:
    """Return the outermost ones, as a mangled name spells them."""
    return {f"{len(parts[0])}{parts[0]}" for parts in map(scope, names) if len(parts) > 1}


def _taking(case: Case, binary: Binary, namespaces: set[str]) -> str | None:
    """Return an import from the host, by it or by what loads it, that mentions one of these."""
    imports = imports_of(case, case.loader.loaded_by[binary]) if namespaces else ()
    return min((n for n in imports if any(each in n for each in namespaces)), default=None)
