"""What is taken over from a function of the same shape must be what decoding would give."""

import struct
from types import SimpleNamespace

from tests.support.cache import cached, run
from tfrepair import formats
from tfrepair.isa.flow import handlings
from tfrepair.isa.x86_64.scan import scan
from tfrepair.isa.x86_64.shapes import Scanner
from tfrepair.model.references import Use
from tfrepair.prove.graph import Graph

BASE = 0x1000


def scanned(scanner, code):
    image = SimpleNamespace(read=lambda start, size: code)
    found = scanner.scan(image, BASE, BASE + len(code))
    assert found == scan(image, BASE, BASE + len(code))
    return found


def test_only_a_distance_may_differ():
    def store(distance, constant):  # movl $constant, distance(%rip)
        return b"\xc7\x05" + struct.pack("<ii", distance, constant)

    scanner = Scanner()
    first = scanned(scanner, store(100, 7))
    assert scanned(scanner, store(-300, 7)).shape is first.shape
    assert scanned(scanner, store(100, 8)).shape is not first.shape
    scanned(scanner, store(9, 9))  # either word could be the distance
    scanned(scanner, store(9, 10))


def test_a_branch_that_stays_inside_makes_another_shape():
    scanner = Scanner()
    outside, inside = (scanned(scanner, b"\xe9" + struct.pack("<i", d) + b"\xc3") for d in (9, 0))
    assert outside.shape is not inside.shape and not inside.references


def test_a_real_library_reads_the_same_with_and_without_shapes():
    """The static C++ runtime has thousands of functions, many alike, and some with cold parts."""
    library = cached_runtime()
    with formats.mapped(library) as data:
        image = formats.handler("elf").image(data, "x86_64", ())
        graph, shapes, count = Graph(image, frozenset()), set(), 0
        for node in dict.fromkeys(map(graph.node, image.definitions.addresses)):
            if node.code:
                found = graph.machine.scan(image, node.start, node.end)
                assert found == scan(image, node.start, node.end)
                shapes.add(found.shape)
                count += 1
                for reference in (r for r in found.references[:8] if r.use is Use.ADDRESS):
                    plainly = handlings(graph.function(node), reference.site, first=False)
                    assert graph.handlings(node, reference) == plainly
    assert count > 3000 and len(shapes) < 0.8 * count


def cached_runtime():
    def make(folder):
        archive = run("g++", "-print-file-name=libstdc++.a").strip()
        whole = ("-Wl,--whole-archive", archive, "-Wl,--no-whole-archive")
        run("gcc", "-shared", *whole, "-o", folder / "runtime.so")

    return cached("mini", "static-runtime", make) / "runtime.so"
