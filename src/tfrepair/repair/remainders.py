"""The rest of an embedded library, of which TensorFlow has only some of the names.

Another package, or Python itself, may put a whole copy of that library in the global scope. If only
TensorFlow's names were isolated, the wheel would then run half of each copy.
"""

import re
from collections.abc import Collection

from tfrepair.diagnose.case import Case
from tfrepair.diagnose.labels import embedded, label, theirs
from tfrepair.hosts.system import not_in_glibc
from tfrepair.model import NO_NAMES, Binary, Component, Finding, Names, Severity, Strategy, refusal
from tfrepair.repair.lookups import is_preloaded, may_be_global
from tfrepair.symbols.names import examples, is_cxx, scope

_NOT_A_LIBRARYS = ("_", "Py")  # reserved for the toolchain, and Python's


def remainder(case: Case, holder: Binary, duplicates: Names) -> Names:
    """Return its other exports that may belong to the same libraries as these duplicates.

    A C name shows no library, so with one C duplicate every C function and variable counts.
    """
    if not duplicates or not case.loader.protecting_isolates or holder.executable:
        return NO_NAMES
    known = (names for c, names in case.contents[holder].exported.items() if c != Component.OTHER)
    others = holder.exports.difference(duplicates, *known)
    outermost = {scope(name)[:1] for name in duplicates if is_cxx(name)} - {()}
    mentions = re.compile("|".join(re.escape(outer) for (outer,) in outermost) or "^$").search
    found = {name for name in filter(mentions, others) if scope(name)[:1] in outermost}
    if not all(map(is_cxx, duplicates)):
        # A weak definition is there to be replaced.
        found.update(n for n in others - holder.weak if not n.startswith(_NOT_A_LIBRARYS))
    return case.catalog.split(frozenset(found))[Component.OTHER]


def rest_of_families(case: Case, holder: Binary, names: Names) -> Names:
    """Return its other exports of each component or library that these names are from."""
    parts = case.catalog.split(names)
    known = [c for c in Component if parts[c] and c not in (Component.OTHER, Component.RUNTIME)]
    rest = NO_NAMES.union(*(case.catalog.split(holder.exports)[c] for c in known))
    return (rest | remainder(case, holder, parts[Component.OTHER])) - names


def to_bind(
    case: Case, remainders: dict[Binary, Names], joined: Collection[Binary]
) -> dict[Binary, Names]:
    """Return the names of each remainder that can be bound inside the wheel, and that need it.

    The `joined` libraries are renamed alike. A name that any other sibling defines too is left to
    the loader, and so is one that the C library has: that definition wins today.
    """
    loader = case.loader
    used = loader.exported.union(*(b.replaceable for b, names in remainders.items() if names))
    result = {}
    for holder, names in remainders.items():
        names &= used if holder in joined else holder.replaceable
        together = {b for root in loader.loaded_by[holder] for b in loader.scopes[root].siblings}
        for other in case.binaries if names else ():
            met = other in together or may_be_global(case, other) or may_be_global(case, holder)
            if other is not holder and met:
                alike = remainders[other] if holder in joined and other in joined else NO_NAMES
                names -= (names & other.exports) - alike
        plain = frozenset(name for name in names if not is_cxx(name))
        result[holder] = names - plain | not_in_glibc(plain)
    return result


def report_lending(case: Case, holder: Binary, duplicates: Names) -> None:
    """Report a library that Python may open globally, and that goes on exporting these names."""
    if not case.facts.mentions.preloaded or not (names := duplicates.difference(holder.qualifiers)):
        return
    releases, certain = embedded(case, holder, Component.OTHER, names), is_preloaded(case, holder)
    finding = Finding(
        "exposed-copy",
        Severity.WARNING if certain else Severity.INFO,
        holder.member,
        f"TensorFlow can crash if it is imported later: Python {'opens' if certain else 'may open'}"
        f" this with RTLD_GLOBAL, so its {label(releases, names)} takes the place of"
        f" {theirs(releases)}.",
        at_source="import TensorFlow first, or link it where it is needed and drop RTLD_GLOBAL",
        component=Component.OTHER,
        symbols=names,
        evidence=("hiding only TensorFlow's names would leave other packages half of this copy",),
        embedded=releases,
    )
    case.report(finding)


def refuse_lending(case: Case, holder: Binary, isolated: Names, rest: Names) -> None:
    """Refuse to bind a library to itself while it lends `rest` through the global scope.

    Behind a global TensorFlow, a later package takes the `isolated` names from TensorFlow and the
    rest from this library. They work on one state only while this library uses TensorFlow's too.
    """
    chosen = case.policy.strategy_for(holder, Component.OTHER) is Strategy.ISOLATE
    if (changed := isolated & holder.replaceable) and not chosen:
        reason = (
            "it may be opened with RTLD_GLOBAL, and a later package would then run half of each"
            f" copy: TensorFlow's ({examples(changed, 1)}) and this one ({examples(rest, 1)})"
        )
        advice = (
            "link it where it is needed, and drop RTLD_GLOBAL; if the wheel never opens it that"
            " way, use --strategy isolate"
        )
        case.report(refusal(holder.member, reason, advice))
