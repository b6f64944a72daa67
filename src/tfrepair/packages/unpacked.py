"""A wheel as an installed package, with as much of it unpacked as an examination reads."""

import csv
from pathlib import Path

from tfrepair import formats
from tfrepair.packages.installed import Package, described
from tfrepair.packages.wheel.archive import Wheel
from tfrepair.support.errors import InputError


def unpack(wheel: Wheel, site: Path) -> Package:
    """Put its libraries, Python files and metadata where pip would. The package is yet unread."""
    metadata, written = f"{wheel.dist_info}/METADATA", []
    for name, member in wheel.members.items():
        path = wheel.installed_path(name)
        if path and (
            name == metadata
            or name.endswith((".py", ".pth"))
            or member.head(formats.HEAD).startswith(b"\x7fELF")
        ):
            (site / path).parent.mkdir(parents=True, exist_ok=True)
            (site / path).unlink(missing_ok=True)
            member.extract(site / path)
            written.append([path, "", ""])
    with (site / wheel.dist_info / "RECORD").open("w", encoding="utf-8", newline="") as record:
        csv.writer(record).writerows(written)
    if not (package := described(site / wheel.dist_info)):
        raise InputError(f"{metadata}: it has no Name")
    return package
