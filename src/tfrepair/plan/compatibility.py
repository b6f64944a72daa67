"""Whether a library was built for this TensorFlow, and the evidence when it was not."""

import re
from collections.abc import Iterable

from tfrepair.model import NO_NAMES, Binary, Component, Finding, Names, Severity
from tfrepair.plan.copies import build_of
from tfrepair.plan.state import Case
from tfrepair.symbols.components import mentions_protobuf
from tfrepair.symbols.names import demangle

# abseil's and protobuf's default instances have the size of their class, and a vtable has a
# slot for each virtual function: equal names of unequal size are two different layouts.
_LAYOUT = re.compile(r"^_ZTV|_default_instance_|descriptor_table_|thread_cache_|empty_string")


def build_evidence(case: Case, *sets: Names) -> list[str]:
    """The differences between how these names and TensorFlow were compiled.

    The names must not be templates, which can be instantiated with anything.
    """
    index, evidence = case.target.index, []
    releases, abi, generation = build_of(*sets)
    if releases and index.abseil and index.abseil not in releases:
        evidence.append(f"abseil: {', '.join(releases)} here, {index.abseil} in TensorFlow")
    if abi and index.cxx_abi and abi != index.cxx_abi:
        evidence.append(f"C++ ABI: {abi} here, {index.cxx_abi} in TensorFlow")
    if generation and index.protobuf_generation and generation != index.protobuf_generation:
        theirs = case.target.protobuf or index.protobuf_generation
        evidence.append(f"protobuf: {generation} here, {theirs} in TensorFlow")
    return evidence


def layout_conflicts(case: Case, binary: Binary, duplicates: Iterable[Names]) -> Names:
    """The duplicated objects whose size shows that the two sides disagree about a class."""
    data = frozenset(binary.sizes)
    objects = [name for names in duplicates for name in names & data]
    return frozenset(
        name
        for name, size in zip(objects, case.catalog.sizes(objects), strict=True)
        if 0 != binary.sizes[name] != size != 0 and _LAYOUT.search(name)
    )


def sharing_conflict(case: Case, binary: Binary, shared: frozenset[Component]) -> Finding | None:
    """Why this library's copies cannot be replaced by TensorFlow's, if they cannot."""
    contents, catalog = case.contents[binary], case.catalog
    copies = [copy for component, copy in contents.copies.items() if component in shared]
    duplicates = [names for copy in copies for names in (copy.exported, copy.hidden)]
    conflicts = layout_conflicts(case, binary, duplicates)
    # Names that differ do not show among the duplicates, so look at the rest of the runtime too.
    runtime = NO_NAMES
    if any(copy.component is Component.PROTOBUF for copy in copies):
        others = binary.exports - catalog.union(copy.exported for copy in copies) - binary.weak
        variables = (binary.state & binary.hidden).difference(*(copy.hidden for copy in copies))
        runtime = frozenset(filter(mentions_protobuf, others | variables))
    evidence = build_evidence(case, runtime, catalog.union(copy.strong for copy in copies))
    evidence += [
        f"{demangle(name)}: {binary.sizes[name]} bytes here,"
        f" {catalog.sizes([name])[0]} in TensorFlow"
        for name in sorted(conflicts)[:3]
    ]
    if not evidence:
        return None
    labels = " and ".join(copy.component.label for copy in copies)
    message = f"its copy of {labels} must meet TensorFlow's, but was built differently"
    return mismatch(case, binary, message, conflicts, evidence)


def mismatch(
    case: Case,
    binary: Binary,
    message: str,
    symbols: Names,
    evidence: list[str],
    severity: Severity = Severity.ERROR,
) -> Finding:
    """Return a `version-mismatch` finding, with the advice to rebuild for the target."""
    target = case.target
    facts = (
        target.protobuf and f"protobuf {target.protobuf}",
        target.index.abseil and f"abseil {target.index.abseil}",
        target.index.cxx_abi,
    )
    rebuild = (
        f"rebuild against the headers of {target} with tf.sysconfig.get_compile_flags()"
        f" ({', '.join(filter(None, facts))}), or require the TensorFlow it was built for"
    )
    return Finding(
        "version-mismatch",
        severity,
        binary.member,
        message,
        at_source=rebuild,
        symbols=symbols,
        evidence=tuple(evidence),
    )
