"""An opened wheel: its members, metadata and installed paths."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from email.message import Message
from email.parser import HeaderParser
from pathlib import Path
from zipfile import ZipInfo

from packaging.requirements import Requirement
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from tfrepair.packages.package import Package
from tfrepair.packages.requirements import read_requirement
from tfrepair.packages.wheel.listing import as_member, list_zip
from tfrepair.packages.wheel.members import Member
from tfrepair.packages.wheel.record import apply_record, unhashed
from tfrepair.support import limits
from tfrepair.support.errors import InputError


@dataclass(frozen=True, eq=False)
class Wheel(Package):
    path: Path
    name: str
    version: str
    tags: frozenset[Tag]
    dist_info: str
    entries: tuple[ZipInfo, ...]  # in the zip's order, folders included
    members: dict[str, Member]  # files only
    requirements: tuple[Requirement, ...]
    record_faults: tuple[str, ...] = ()
    requirement_faults: tuple[str, ...] = ()

    def with_digests(self, digests: Mapping[str, str]) -> Wheel:
        """The wheel once its content is known: `digests` replace those that RECORD has wrong."""
        wrong = sorted(digests.keys() - unhashed(self.dist_info))
        reported = {fault.rpartition(": ")[0] for fault in self.record_faults}
        faults = [f"{name}: the wrong hash" for name in wrong if name not in reported]
        members = {name: self.members[name]._replace(digest=digests[name]) for name in wrong}
        return replace(
            self, members=self.members | members, record_faults=(*self.record_faults, *faults)
        )

    def installed_path(self, member: str) -> str | None:
        """Scripts, data and headers land outside site-packages."""
        top, _, rest = member.partition("/")
        if not (top.endswith(".data") and rest):
            return member
        scheme, _, inner = rest.partition("/")
        return inner if scheme in ("platlib", "purelib") else None


def open_wheel(path: Path) -> Wheel:
    """Read a wheel's structure. The members' contents are checked as they are read."""
    entries = list_zip(path)
    try:
        name, release, _, tags = parse_wheel_filename(path.name)
    except (InvalidWheelFilename, ValueError):
        raise InputError(
            "not a wheel's file name, which is NAME-VERSION[-BUILD]-PYTHON-ABI-PLATFORM.whl"
        ) from None
    files = {entry.filename: entry for entry in entries if not entry.is_dir()}
    folders = sorted({top for f in files if (top := f.partition("/")[0]).endswith(".dist-info")})
    if len(folders) != 1:
        raise InputError(f"it needs one .dist-info folder and has {len(folders)}")
    dist_info = folders[0]
    for required in ("WHEEL", "METADATA", "RECORD"):
        if f"{dist_info}/{required}" not in files:
            raise InputError(f"{dist_info}/{required}: missing")
    members = {file: as_member(path, entry) for file, entry in files.items()}
    members, faults = apply_record(_text(members[f"{dist_info}/RECORD"]), members, dist_info)
    version = str(_headers(members[f"{dist_info}/WHEEL"]).get("Wheel-Version", "")).strip()
    if version.partition(".")[0] != "1":
        raise InputError(f"{dist_info}/WHEEL: Wheel-Version is {version or 'missing'}, not 1.x")
    lines = _headers(members[f"{dist_info}/METADATA"]).get_all("Requires-Dist", [])
    read = [read_requirement(str(line)) for line in lines]
    return Wheel(
        *(path, name, str(release), tags, dist_info, tuple(entries), members),
        requirements=tuple(requirement for requirement, _ in read if requirement),
        record_faults=tuple(faults),
        requirement_faults=tuple(fault for _, fault in read if fault),
    )


def _text(member: Member) -> str:
    if member.size > limits.METADATA_BYTES:
        raise InputError(f"{member.name}: over the limit of {limits.METADATA_BYTES >> 20} MiB")
    return member.read().decode("utf-8-sig", "replace")


def _headers(member: Member) -> Message:
    return HeaderParser().parsestr(_text(member))
