"""Whether a library was built for this TensorFlow, and the evidence when it was not."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from tfrepair.diagnose.case import Case
from tfrepair.diagnose.copies import build_of
from tfrepair.diagnose.labels import of_copies
from tfrepair.facts import protobuf
from tfrepair.formats.outlines import Outline, first_difference, outline
from tfrepair.model import NO_NAMES, Binary, Component, Finding, Names, Severity
from tfrepair.symbols.components import mentions_protobuf, proto_file
from tfrepair.symbols.names import demangle

# abseil's and protobuf's default instances have the size of their class, and a vtable has a
# slot for each virtual function: equal names of unequal size are two different layouts.
_LAYOUT = re.compile(r"^_ZTV|_default_instance_|descriptor_table_|thread_cache_|empty_string")
_SHOWN = 3  # differences of one kind in a finding: enough to see the cause


def build_evidence(case: Case, *sets: Names, whole: bool = False) -> list[str]:
    """The differences between how these names and TensorFlow were compiled.

    The names must not be templates, which can be instantiated with anything. They are `whole`
    if they are a runtime's own, so that what they lack is evidence too.
    """
    index, evidence = case.target.index, []
    releases, abi, generation = build_of(*sets, whole=whole)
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
    modern = protobuf.minors_with(binary.protobuf_landmarks).start >= protobuf.FIRST_WITH_ABSEIL
    strong = catalog.union(copy.strong for copy in copies)
    evidence = build_evidence(case, runtime, strong, whole=not modern)
    if any(copy.component in (Component.PROTOBUF, Component.MESSAGES) for copy in copies):
        if not any(line.startswith("protobuf:") for line in evidence):
            evidence += _release_evidence(case, binary)
        evidence += islice(_descriptor_evidence(case, binary), _SHOWN)
    sizes = {name: (binary.sizes[name], *catalog.sizes([name])) for name in sorted(conflicts)}
    only_alignment = not evidence and sizes == {
        protobuf.THREAD_CACHE: (protobuf.THREAD_CACHE_CXX14, protobuf.THREAD_CACHE_CXX17)
    }
    evidence += [
        f"{demangle(name)}: {here} bytes here, {there} in TensorFlow"
        for name, (here, there) in islice(sizes.items(), _SHOWN)
    ]
    if not evidence:
        return None
    if only_alignment:
        message = (
            "It would crash beside TensorFlow: its protobuf differs only in alignment, since it was"
            " compiled as C++14 or earlier, and TensorFlow's as C++17."
        )
        advice = case.advice.compile_as_cxx17()
        return replace(mismatch(case, binary, message, conflicts, evidence), at_source=advice)
    message = (
        f"It would crash beside {case.target}: it exchanges objects with TensorFlow, and its copy"
        f" of {of_copies(copies)} was built differently."
    )
    return mismatch(case, binary, message, conflicts, evidence)


def _release_evidence(case: Case, binary: Binary) -> list[str]:
    """Return the proof, if its name or symbols hold one, that its protobuf is another minor."""
    minor, theirs = case.target.protobuf_minor, f"{case.target.protobuf} in TensorFlow"
    if minor is None:
        return []
    ranges = {name: protobuf.LANDMARKS[name] for name in sorted(binary.protobuf_landmarks)}
    if telling := [name for name, minors in ranges.items() if minor not in minors]:
        here = protobuf.describe(protobuf.minors_with(ranges) or ranges[telling[0]])
        return [f"protobuf: {here} here, which has internal::{telling[0]}; {theirs}"]
    named = protobuf.minors_of_library(binary.name or "")
    if named and minor not in named:
        return [f"protobuf: {binary.name} here, {theirs}"]
    return []


def _descriptor_evidence(case: Case, binary: Binary) -> Iterator[str]:
    """Yield a difference for each .proto file that both it and TensorFlow embed, and not alike."""
    known = case.target.index.outlines
    own: dict[str, list[Outline]] = {}
    for descriptor in binary.descriptors:
        if descriptor.file in known and (found := outline(descriptor)):
            own.setdefault(descriptor.file, []).append(found)
    differing = [file for file in own if not any(found in known[file] for found in own[file])]
    if differing and not binary.stripped:
        # A descriptor without a table has no C++ classes: it is data, or another runtime's.
        tables = set(map(proto_file, binary.sizes))
        differing = [file for file in differing if file in tables]
    for file in sorted(differing):
        yield f"{file}: {first_difference(own[file][0], known[file][0]) or 'it differs'}"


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
    known = ", ".join(filter(None, facts))
    rebuild = (
        f"rebuild against the headers of {target} with tf.sysconfig.get_compile_flags()"
        f"{f' ({known})' if known else ''}, or require the TensorFlow it was built for"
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
