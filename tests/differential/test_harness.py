"""The comparison itself: it must notice a fault, and every idiom must run."""

import pytest

from tests.differential import scanner, summary
from tests.differential.elf import ElfBuild
from tests.differential.idioms import IDIOMS
from tests.differential.product import Answer
from tests.differential.trial import BUILDS, Result, judge
from tests.differential.workshop import Workshop


def hidden_copy(arch):
    """The first ordinary build whose references to the copy are all bound by the linker."""
    builds = (ElfBuild(seed, Workshop()) for seed in range(1000))
    wanted = {arch, "hidden", "copy=both", "bfd"}
    return next(b for b in builds if "ordinary" in b.groups and wanted <= set(b.traits))


@pytest.mark.slow
@pytest.mark.parametrize("file_format", BUILDS)
def test_every_idiom_shows_something_when_linked_correctly(file_format):
    idioms = [idiom for idiom in IDIOMS if file_format in idiom.formats]
    build = BUILDS[file_format](0, Workshop(), idioms)
    for behaviour in build.run(build.oracle()).values():
        assert not behaviour.ending
        shown = {line.split()[0] for line in behaviour.lines if line[-1:].isdigit()}
        assert shown >= {idiom.name for idiom in idioms}


@pytest.mark.slow
@pytest.mark.parametrize("arch", ElfBuild.arches)
def test_a_library_that_keeps_its_copy_is_wrong(arch):
    build = hidden_copy(arch)
    expected = build.run(build.oracle())
    assert judge(build, Answer("repaired", build.subject().library), expected)[0] == "wrong"
    assert judge(build, Answer("repaired", build.control()), expected)[0] == "right"
    assert judge(build, Answer("failed", reason="bad input"), expected)[0] == "wrong"


@pytest.mark.slow
@pytest.mark.parametrize("arch", ElfBuild.arches)
def test_a_reference_that_the_scanner_drops_or_misreads_is_noticed(arch):
    build = hidden_copy(arch)
    records = list(scanner.records_of(build.twin(), {"_ZN6google8protobuf8internal6startsE"}))
    found = scanner.scanned(build.twin(), {record.function for record in records})
    assert records and not scanner.misses(records, found)
    assert len(scanner.misses(records, [])) == len(records)
    assert scanner.misses(records, [(site, size, target + 8) for site, size, target in found])


def test_a_seed_always_gives_the_same_build():
    first, again, other = (ElfBuild(seed, None) for seed in (7, 7, 700))
    assert (first.op, first.traits, first.order) == (again.op, again.traits, again.order)
    assert first.op != other.op


@pytest.mark.parametrize(
    ("counts", "complaint"),
    [
        ({"right": 85, "refused": 15}, None),
        ({"right": 84, "refused": 16}, "elf, ordinary: 84.0% repaired, below 85%"),
        ({"right": 99, "wrong": 1}, "1 wrong"),
        ({"right": 98, "unbuilt": 2}, "2 not built"),
    ],
)
def test_what_fails_a_run(counts, complaint):
    verdicts = [verdict for verdict, count in counts.items() for _ in range(count)]
    results = [Result("elf", 0, (), ("ordinary",), verdict) for verdict in verdicts]
    assert summary.shortfalls(results) == ([complaint] if complaint else [])
