"""An opened wheel: its members, metadata and installed paths."""

from __future__ import annotations

import csv
import io
from dataclasses import dataclass
from email.message import Message
from email.parser import HeaderParser
from pathlib import Path
from zipfile import ZipInfo

from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from tfrepair.model import Platform
from tfrepair.support import limits
from tfrepair.support.errors import InputError
from tfrepair.wheel.listing import as_member, list_zip
from tfrepair.wheel.members import Member

SIGNATURES = ("RECORD.jws", "RECORD.p7s")
_HASHES = ("sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b", "blake2s")
_FORMATS = {"linux": "elf", "macosx": "macho", "win": "pe"}
_ARCHITECTURES = {
    "x86_64": ("x86_64",),
    "amd64": ("x86_64",),
    "aarch64": ("aarch64",),
    "arm64": ("aarch64",),
    "universal2": ("aarch64", "x86_64"),
}


@dataclass(frozen=True)
class Wheel:
    path: Path
    name: str
    tags: frozenset[Tag]
    dist_info: str
    entries: tuple[ZipInfo, ...]  # in the zip's order, folders included
    members: dict[str, Member]  # files only
    requirements: tuple[Requirement, ...]

    @property
    def is_portable(self) -> bool:
        return all(tag.platform == "any" for tag in self.tags)

    @property
    def platforms(self) -> list[Platform]:
        """The supported platforms among its tags."""
        return sorted({found for tag in self.tags for found in tag_platforms(tag.platform)})

    def installed_path(self, member: str) -> str | None:
        """Where a member lands, relative to site-packages; None for scripts, data and headers."""
        top, _, rest = member.partition("/")
        if not (top.endswith(".data") and rest):
            return member
        scheme, _, inner = rest.partition("/")
        return inner if scheme in ("platlib", "purelib") else None


def tag_platforms(tag: str) -> list[Platform]:
    return [
        Platform(binary_format, arch)
        for system, binary_format in _FORMATS.items()
        if system in tag.partition("_")[0]
        for suffix, archs in _ARCHITECTURES.items()
        if tag.endswith("_" + suffix)
        for arch in archs
    ]


def open_wheel(path: Path) -> Wheel:
    """Read a wheel's structure. The members' contents are checked as they are read."""
    entries = list_zip(path)
    try:
        name, _, _, tags = parse_wheel_filename(path.name)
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
    record = _text(as_member(path, files[f"{dist_info}/RECORD"]))
    digests = _read_record(record, files, dist_info)
    members = {file: as_member(path, entry, digests.get(file)) for file, entry in files.items()}
    version = str(_headers(members[f"{dist_info}/WHEEL"]).get("Wheel-Version", "")).strip()
    if version.partition(".")[0] != "1":
        raise InputError(f"{dist_info}/WHEEL: Wheel-Version is {version or 'missing'}, not 1.x")
    requirements = _requirements(members[f"{dist_info}/METADATA"])
    return Wheel(path, name, tags, dist_info, tuple(entries), members, requirements)


def _text(member: Member) -> str:
    if member.size > limits.METADATA_BYTES:
        raise InputError(f"{member.name}: over the limit of {limits.METADATA_BYTES >> 20} MiB")
    return member.read().decode("utf-8-sig", "replace")


def _headers(member: Member) -> Message:
    return HeaderParser().parsestr(_text(member))


def _requirements(metadata: Member) -> tuple[Requirement, ...]:
    found = []
    for line in _headers(metadata).get_all("Requires-Dist", []):
        try:
            found.append(Requirement(" ".join(str(line).split())))
        except InvalidRequirement:
            # Old wheels hold requirements that no longer parse. Only TensorFlow's matter here.
            if str(line).lower().startswith("tensorflow"):
                raise InputError(f"{metadata.name}: cannot read Requires-Dist: {line}") from None
    return tuple(found)


def _read_record(text: str, files: dict[str, ZipInfo], dist_info: str) -> dict[str, str]:
    unhashed = {f"{dist_info}/{name}" for name in ("RECORD", *SIGNATURES)}
    try:
        rows = [row for row in csv.reader(io.StringIO(text, newline="")) if "".join(row).strip()]
    except csv.Error as error:
        raise InputError(f"{dist_info}/RECORD: {error}") from None
    digests = {}
    for row in rows:
        if len(row) != 3:
            raise InputError(f"{dist_info}/RECORD: not path,hash,size: {','.join(row)[:200]}")
        name, digest, size = row[0].replace("\\", "/"), row[1].strip(), row[2].strip()
        if name in unhashed or name.endswith("/"):
            continue
        if name not in files:
            raise InputError(f"{name}: listed in RECORD, but not in the wheel")
        if digest.partition("=")[0] not in _HASHES:
            raise InputError(f"{name}: RECORD gives it no hash of sha256's strength")
        if size not in ("", str(files[name].file_size)):
            raise InputError(f"{name}: its size differs from the one in RECORD")
        digests[name] = digest
    for name in files:
        if name not in digests and name not in unhashed:
            raise InputError(f"{name}: not listed in RECORD")
    return digests
