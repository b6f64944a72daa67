"""The RECORD of an installed package: the list by which an installer removes it."""

import csv
import hashlib
import io
import os
from collections.abc import Collection, Iterable
from pathlib import Path

from tfrepair.packages.wheel.members import encode_digest
from tfrepair.support.errors import OutputError

Row = list[str]


def read_rows(info: Path) -> list[Row]:
    text = (info / "RECORD").read_bytes().decode("utf-8-sig", "surrogateescape")
    try:
        return [row for row in csv.reader(io.StringIO(text, newline="")) if row]
    except csv.Error as error:
        raise OutputError(f"{info / 'RECORD'} is damaged: {error}") from None


def table(rows: Iterable[Row]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode("utf-8", "surrogateescape")


def without(rows: Iterable[Row], members: Collection[str]) -> list[Row]:
    return [row for row in rows if os.path.normpath(row[0]) not in members]


def covering(rows: Iterable[Row], members: Collection[str]) -> list[Row]:
    """Return rows that hold whatever these members contain, and whether or not they exist."""
    return [*without(rows, members), *([member, "", ""] for member in members)]


def true_row(site: Path, member: str) -> Row:
    found = digest(site / member)
    return [member, found, str((site / member).stat().st_size)] if found else [member, "", ""]


def digest(path: Path) -> str | None:
    """As RECORD writes it; None if there is no such file."""
    hashed = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while piece := file.read(1 << 20):
                hashed.update(piece)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    return f"sha256={encode_digest(hashed.digest())}"
