"""The second scan: of the written bytes, by another method, with no regard for tfrepair's marks.

The proof claims which parts of the library can still run, and which are gone. Here every byte of
the first is searched for a way into the second, without the graph and without the scanner.
"""

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

from tfrepair.formats.image import Image
from tfrepair.formats.spans import Column, Spans, column
from tfrepair.isa.machines import MACHINES
from tfrepair.prove.naming import ERRATUM
from tfrepair.support.errors import UnsafeRepair
from tfrepair.symbols.names import demangle


@dataclass(frozen=True)
class Claim:
    functions: list[tuple[int, int]]  # the live ones, in order
    data: Spans  # the live objects
    gone: Spans  # what TensorFlow's definitions replace, and what only that used
    excused: frozenset[int]  # references into it that were shown to mean something else
    routines: list[int]  # those that must still run, in order
    old_code: Spans


def rescan(image: Image, claim: Claim) -> None:
    """Raise UnsafeRepair unless the claim holds of the written library."""
    if list(image.routines.values()) != claim.routines:
        raise UnsafeRepair("after the edit its initialisers are not the ones that were to stay")
    machine = MACHINES[image.arch]

    # A pointer that added code refers to is one that it completes at start-up.
    added = (image.code - claim.old_code).ranges() if image.completes_pointers else ()
    completed = {
        target for _, targets in machine.sweep(image, added) for target in targets.tolist()
    }
    stale_slots = []
    places, addresses = image.pointer_table()
    stale = claim.gone.hold(addresses)
    for place, address in zip(places[stale].tolist(), addresses[stale].tolist(), strict=True):
        if place in claim.excused or place in completed:
            continue
        if image.is_slot(place):
            stale_slots.append((place, place + 8))
        elif place in claim.data:
            raise _missed(image, place, address)

    gone, live = claim.gone | Spans(stale_slots), Spans(claim.functions)
    doubtful = [column(())]
    for sites, targets in machine.sweep(image, image.code.ranges()):
        rows = live.hold(sites)
        doubtful.append(sites[rows][gone.hold(targets[rows], machine.slack)])
    for start, end in _holders(claim.functions, np.concatenate(doubtful)):
        for site, target in machine.plain_references(image.read(start, end - start), start):
            if target in gone and site not in claim.excused:
                raise _missed(image, site, target)


def _holders(functions: list[tuple[int, int]], sites: Column) -> list[tuple[int, int]]:
    starts, ends = np.array(functions or [(0, 0)], np.int64).T
    rows = np.searchsorted(starts, sites, "right") - 1
    return [functions[row] for row in np.unique(rows[(rows >= 0) & (sites < ends[rows])]).tolist()]


def _missed(image: Image, place: int, target: int) -> UnsafeRepair:
    def name_at(address: int) -> str:
        row = bisect_right(image.definitions.addresses, address) - 1
        return demangle(image.definitions.names[row]) if row >= 0 else ""

    def near(address: int) -> str:
        return f"{address:#x}" + (f" ({name})" if (name := name_at(address)) else "")

    if ERRATUM.match(name_at(target)):
        return UnsafeRepair(
            f"the linker has moved the instruction at {near(place)}, for a Cortex-A53's erratum",
            "link with -mno-fix-cortex-a53-843419",
        )
    return UnsafeRepair(
        f"after the edit {near(place)} still leads into the copy, to {near(target)}"
    )
