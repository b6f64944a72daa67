"""Whether a library was built for this release of its host, and the evidence when it was not."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from tfrepair.diagnose.case import Case
from tfrepair.diagnose.copies import build_of
from tfrepair.diagnose.labels import of_copies
from tfrepair.facts import gpu, protobuf
from tfrepair.facts.libraries import library_stem
from tfrepair.formats.outlines import Outline, first_difference, outline
from tfrepair.hosts.target import Target
from tfrepair.model import NO_NAMES, Binary, Component, Finding, Names, Severity
from tfrepair.support.patterns import regex
from tfrepair.symbols.abi import is_vtable
from tfrepair.symbols.components import mentions_protobuf, proto_file
from tfrepair.symbols.names import cxx_abi, demangle

# abseil's and protobuf's default instances have the size of their class, and a vtable has a
# slot for each virtual function: equal names of unequal size are two different layouts.
_LAYOUT = regex(r"^_ZTV|_default_instance_|descriptor_table_|thread_cache_|empty_string")
_SHOWN = 3  # differences of one kind in a finding: enough to see the cause


def build_evidence(case: Case, *sets: Names, whole: bool = False) -> list[str]:
    """The differences between how these names and the host were compiled.

    The names must not be templates, which can be instantiated with anything. They are `whole`
    if they are a runtime's own, so that what they lack is evidence too.
    """
    index, evidence = case.target.index, []
    releases, abi, generation = build_of(*sets, whole=whole)
    if releases and index.abseil and index.abseil not in releases:
        evidence.append(f"abseil: {', '.join(releases)} here, {index.abseil} in {case.host}")
    if abi and index.cxx_abi and abi != index.cxx_abi:
        evidence.append(f"C++ ABI: {abi} here, {index.cxx_abi} in {case.host}")
    if generation and index.protobuf_generation and generation != index.protobuf_generation:
        theirs = case.target.protobuf or index.protobuf_generation
        evidence.append(f"protobuf: {generation} here, {theirs} in {case.host}")
    return evidence


def cause_of_absence(case: Case, binary: Binary, absent: Names, library: str = "") -> list[str]:
    """Return why the host lacks these imports, or this library: its release, C++ ABI or variant."""
    target, evidence = case.target, build_evidence(case, binary.imports)
    if target.is_tensorflow:  # each difference in `evidence` stands for another release
        return [] if library else evidence
    lacking = (name for name in binary.needed if not target.library_for(name))
    variants = map(target.profile.variant_with, map(library_stem, lacking))
    if variant := next(filter(None, variants), None):
        return [f"cause: another build variant; it was built for {case.host} with {variant}"]
    if absent and all(map(gpu.TENSORFLOW_NAME.search, absent)) and not _has_gpu_support(target):
        return [f"cause: another build variant; it was built for {case.host} with GPU support"]
    # Only a name that has a string or a list in it differs between the two ABIs.
    abi = cxx_abi(absent)
    is_new = any("cxx11" in name for name in absent)
    if (abi and abi != target.index.cxx_abi and target.index.cxx_abi) or (
        is_new and not target.index.cxx_abi
    ):
        return ["cause: another C++ ABI", *evidence]
    return [f"cause: it was built for another release of {case.host}", *evidence]


def _has_gpu_support(target: Target) -> bool:
    names = (name for library in target.index.libraries for name in library.needed)
    return any(re.match(f"lib(?:{gpu.LIBRARIES})", name) for name in names)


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
    """Why this library's copies cannot be replaced by the host's, if they cannot."""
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
    only_classes = not evidence and all(map(is_vtable, sizes))
    only_alignment = not evidence and sizes == {
        protobuf.THREAD_CACHE: (protobuf.THREAD_CACHE_CXX14, protobuf.THREAD_CACHE_CXX17)
    }
    evidence += [
        f"{demangle(name)}: {here} bytes here, {there} in {case.host}"
        for name, (here, there) in islice(sizes.items(), _SHOWN)
    ]
    if not evidence:
        return None
    if only_classes:
        name = demangle(min(conflicts)).removeprefix("vtable for ")
        message = (
            f"It would crash on the code of {case.target}: its class {name} differs from"
            f" {case.host}'s class of that name."
        )
        finding = mismatch(case, binary, message, conflicts, evidence)
        advice = f"rename that class if it is the wheel's own, or else {finding.at_source}"
        return finding._replace(at_source=advice)
    if only_alignment:
        message = (
            f"It would crash beside {case.host}: its protobuf differs only in alignment, since it"
            f" was compiled as C++14 or earlier, and {case.host}'s as C++17."
        )
        advice = case.advice.compile_as_cxx17("protobuf")
        return mismatch(case, binary, message, conflicts, evidence)._replace(at_source=advice)
    message = (
        f"It would crash beside {case.target}: it exchanges objects with {case.host}, and its copy"
        f" of {of_copies(copies)} was built differently."
    )
    return mismatch(case, binary, message, conflicts, evidence)


def _release_evidence(case: Case, binary: Binary) -> list[str]:
    """Return the proof, if its name or symbols hold one, that its protobuf is another minor."""
    minor, theirs = case.target.protobuf_minor, f"{case.target.protobuf} in {case.host}"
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
    """Yield a difference for each .proto file that both it and the host embed, and not alike."""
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
    known, means = ", ".join(filter(None, facts)), target.profile.compile_with
    rebuild = (
        f"rebuild against the headers of {target}{f' with {means}' if means else ''}"
        f"{f' ({known})' if known else ''}, or require the {case.host} it was built for"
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
