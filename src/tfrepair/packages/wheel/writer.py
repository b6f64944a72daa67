"""Writing a wheel in which a few members changed. The rest are copied without recompressing."""

import csv
import hashlib
import io
import os
import time
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import deflate

from tfrepair.formats import Data
from tfrepair.packages.wheel.archive import Wheel
from tfrepair.packages.wheel.members import encode_digest, inflated
from tfrepair.packages.wheel.ratio import deflate_loosely, shortfall
from tfrepair.packages.wheel.record import unhashed
from tfrepair.support.errors import TfrepairError

_ZIP_EPOCH, _ZIP_END = 315_532_800, 4_354_819_198  # 1980 to 2107
_UNIX = 3
_PIECE = 1 << 20
_LEAST_STEP = 1 << 16  # so that a member is packed only a few times
_LEVEL = 6  # at which libdeflate packs libraries at least as well as zlib

DateTime = tuple[int, int, int, int, int, int]


class Packed(NamedTuple):
    """New content, deflated into a scratch file."""

    file: Path
    size: int
    crc: int
    digest: str

    @property
    def packed_size(self) -> int:
        return self.file.stat().st_size

    def stream(self) -> Iterator[bytes]:
        """Yield the content in pieces."""
        return inflated(_pieces(self.file), _PIECE)


def pack(data: Data, file: Path, level: int | None = None) -> Packed:
    with ThreadPoolExecutor(1) as thread:
        hashed = thread.submit(hashlib.sha256, data)
        file.write_bytes(deflate.deflate_compress(data, _LEVEL if level is None else level))
    digest = "sha256=" + encode_digest(hashed.result().digest())
    return Packed(file, len(data), deflate.crc32(data), digest)


def source_date() -> DateTime | None:
    value = os.environ.get("SOURCE_DATE_EPOCH", "").strip()
    if not value:
        return None
    try:
        return time.gmtime(min(max(int(value), _ZIP_EPOCH), _ZIP_END))[:6]
    except ValueError:
        raise TfrepairError(f"SOURCE_DATE_EPOCH is not a number of seconds: {value}") from None


def write_wheel(
    wheel: Wheel,
    output: BinaryIO,
    changed: Mapping[str, Packed],
    removed: Collection[str],
    scratch: Path,
    beside: Mapping[str, str] | None = None,
) -> None:
    """Write `wheel` with `changed` members replaced or added, and a RECORD to match.

    `beside` gives, for a new member, an old one whose place, mode and date it inherits.
    """
    record = f"{wheel.dist_info}/RECORD"
    # A signature covers RECORD, so none survives a change.
    dropped = {*removed, *unhashed(wheel.dist_info)}
    followers = defaultdict(list)
    for new, old in sorted((beside or {}).items()):
        followers[old].append(new)
    originals = {
        name: entry
        for entry in wheel.entries
        for name in (entry.filename, *followers[entry.filename])
    }
    names = [name for name in {**originals, **changed} if name not in dropped]
    rows = io.StringIO()
    table = csv.writer(rows, lineterminator="\n")
    for name in names:
        if content := changed.get(name) or wheel.members.get(name):
            table.writerow((name, content.digest, content.size))
    table.writerow((record, "", ""))
    changed = {**changed, record: pack(rows.getvalue().encode(), scratch / "RECORD.z")}
    changed = _acceptable(wheel, [*names, record], changed, scratch)

    date = source_date()
    with zipfile.ZipFile(output, "w") as archive:
        for name in [*names, record]:
            original = originals.get(name)
            entry = zipfile.ZipInfo(name, date or (original or originals[record]).date_time)
            entry.create_system = original.create_system if original else _UNIX
            entry.external_attr = original.external_attr if original else 0o100644 << 16
            entry.CRC = 0
            pieces: Iterable[bytes] = ()
            if packed := changed.get(name):
                entry.compress_type, entry.CRC = zipfile.ZIP_DEFLATED, packed.crc
                entry.file_size, entry.compress_size = packed.size, packed.packed_size
                pieces = _pieces(packed.file)
            elif member := wheel.members.get(name):
                entry.compress_type, entry.CRC = member.method, member.crc
                entry.file_size, entry.compress_size = member.size, member.packed_size
                pieces = member.packed()
            _append(archive, output, entry, pieces)


def _acceptable(
    wheel: Wheel, names: Iterable[str], changed: Mapping[str, Packed], scratch: Path
) -> dict[str, Packed]:
    """Return `changed`, with as many members packed less tightly as PyPI's limit requires."""
    result = dict(changed)
    contents = {n: c for n in names if (c := changed.get(n) or wheel.members.get(n))}
    missing = shortfall(
        sum(content.size for content in contents.values()),
        sum(content.packed_size for content in contents.values()),
    )
    order = sorted(
        contents, key=lambda n: (n not in changed, contents[n].packed_size - contents[n].size)
    )
    for number, name in enumerate(order):
        content, plain = contents[name], 0
        wanted = content.packed_size + missing
        loose = Packed(
            scratch / f"loose{number}.z", content.size, content.crc, content.digest or ""
        )
        while missing > 0 and plain < content.size:
            plain += max(missing, _LEAST_STEP)
            deflate_loosely(content.stream(), plain, loose.file)
            result[name], missing = loose, wanted - loose.packed_size
    return result


def _pieces(path: Path) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        yield from iter(partial(file.read, _PIECE), b"")


def _append(
    archive: zipfile.ZipFile, output: BinaryIO, entry: zipfile.ZipInfo, pieces: Iterable[bytes]
) -> None:
    # zipfile has no call that takes compressed data, but it lists whatever is in `filelist`.
    entry.header_offset = output.tell()
    output.write(entry.FileHeader())
    output.writelines(pieces)
    archive.filelist.append(entry)
    archive.start_dir = output.tell()
