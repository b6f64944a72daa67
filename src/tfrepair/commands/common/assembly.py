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
    forwarders: Mapping[str, bytes],
    examinations: Sequence[Examination],
    scratch: Path,
) -> None:
    """`edited` and `forwarders` are by the names that the libraries have in `wheel`."""
    removed = [change.before.member for change in changes if change.after is None]
    moved = {c.before.member: c.moved_to for c in changes if c.moved_to}
    changed = {moved.get(name, name): packed for name, packed in edited.items()}
    small = updated_sboms(wheel, removed, moved)
    small |= forwarders
    if changes:
        targets = [str(examination.target) for examination in examinations]
        planned = strategies(examination.diagnosis for examination in examinations)
        chosen = {moved.get(name, name): copies for name, copies in planned.items()}
        small[marker_name(wheel)] = marker(wheel, targets, [*changed, *removed], chosen)
    for number, (name, content) in enumerate(small.items()):
        changed[name] = pack(content, scratch / f"small{number}.z")
    write_wheel(wheel, output, changed, [*removed, *moved.keys() - changed.keys()], scratch, moved)
