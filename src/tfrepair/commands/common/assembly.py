"""Putting a repaired wheel together: its libraries under their new names, and its metadata."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

from tfrepair.commands.common.results import Change, Examination
from tfrepair.commands.common.strategies import strategies
from tfrepair.packages.wheel.archive import Wheel
from tfrepair.packages.wheel.marker import marker, marker_name
from tfrepair.packages.wheel.sbom import updated_sboms
from tfrepair.packages.wheel.writer import Packed, pack, write_wheel


def write_repaired(
    wheel: Wheel,
    output: BinaryIO,
    changes: Sequence[Change],
    edited: Mapping[str, Packed],
    examinations: Sequence[Examination],
    scratch: Path,
) -> None:
    """`edited` has the libraries and stubs, by the names that they are to have."""
    removed = [change.before.member for change in changes if change.after is None]
    moved = {c.before.member: c.edit.moved_to for c in changes if c.edit.moved_to}
    small = updated_sboms(wheel, removed)
    if changes:
        targets = [str(examination.target) for examination in examinations]
        planned = strategies(examination.diagnosis for examination in examinations)
        chosen = {moved.get(name, name): copies for name, copies in planned.items()}
        small[marker_name(wheel)] = marker(wheel, targets, [*edited, *removed], chosen)
    changed = {
        name: pack(text, scratch / f"small{n}.z") for n, (name, text) in enumerate(small.items())
    }
    beside = {stub: library for change in changes for stub, library in change.links.items()}
    beside |= {new: old for old, new in moved.items()}
    write_wheel(wheel, output, {**edited, **changed}, removed, scratch, beside)
