"""What a wheel's RECORD claims of its members.

pip installs a wheel whatever its RECORD says, so a wrong row is a fault to report and correct. Only
a library that is not the one recorded stops the work: it may have been damaged or replaced.
"""

import base64
import csv
import hashlib
import io
import re
from collections.abc import Mapping

from tfrepair.facts.libraries import LIBRARY_NAME
from tfrepair.packages.wheel.members import STRONG_HASHES, Member, encode_digest
from tfrepair.support.errors import InputError

SIGNATURES = ("RECORD.jws", "RECORD.p7s")
_CHECKABLE = (*STRONG_HASHES, "md5", "sha1", "sha224")


def unhashed(dist_info: str) -> set[str]:
    """The members that RECORD cannot vouch for: itself, and the signatures over it."""
    return {f"{dist_info}/{name}" for name in ("RECORD", *SIGNATURES)}


def apply_record(
    text: str, members: Mapping[str, Member], dist_info: str
) -> tuple[dict[str, Member], list[str]]:
    """The members with their recorded digests, and the faults that show without reading them."""
    try:
        rows = [row for row in csv.reader(io.StringIO(text, newline="")) if "".join(row).strip()]
    except csv.Error as error:
        raise InputError(f"{dist_info}/RECORD: {error}") from None
    found, exempt = dict(members), unhashed(dist_info)
    listed, faults = set(exempt), []
    for row in rows:
        name, digest, size = row[0].replace("\\", "/"), *map(str.strip, [*row, "", ""][1:3])
        if name in exempt or name.endswith("/"):
            continue
        listed.add(name)
        if name not in members:
            if LIBRARY_NAME.search(name):
                raise InputError(f"{name}: listed in RECORD, but not in the wheel")
            faults.append(f"{name[:200]}: listed, but not in the wheel")
            continue
        member = found[name] = members[name]._replace(digest=_digest(digest))
        if size not in ("", str(member.size)):
            if member.is_library():
                raise InputError(f"{name}: its size differs from the one in RECORD")
            faults.append(f"{name}: the wrong size")
        elif not member.has_strong_digest:
            faults.append(f"{name}: no hash of sha256's strength")
        elif len(row) != 3 or member.digest != digest.rstrip("="):
            faults.append(f"{name}: not written as path,hash,size with the hash in URL-safe base64")
    return found, faults + [f"{name}: not listed" for name in members if name not in listed]


def _digest(claim: str) -> str | None:
    """In the form that the standard asks for. Some tools write hexadecimal or plain base64."""
    algorithm, _, value = claim.partition("=")
    if algorithm not in _CHECKABLE or not value:
        return None
    size = hashlib.new(algorithm, usedforsecurity=False).digest_size
    if re.fullmatch(f"[0-9a-fA-F]{{{2 * size}}}", value):
        return f"{algorithm}={encode_digest(base64.b16decode(value, casefold=True))}"
    return f"{algorithm}={value.rstrip('=').replace('+', '-').replace('/', '_')}"
