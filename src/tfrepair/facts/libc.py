"""Which edits the oldest Linux loader that a platform tag admits will honour."""

import os
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum
from functools import cache
from pathlib import Path

from tfrepair.support.patterns import regex

# glibc's dl_symbol_visibility_binds_local_p came with 2.25.
_HONOURS_HIDDEN = (2, 25)
_ALIASES = ("manylinux1_", "manylinux2010_", "manylinux2014_")  # 2.5, 2.12 and 2.17 (PEP 600)
_MANYLINUX = regex(r"manylinux_(\d{1,4})_(\d{1,4})_")


class Libc(Enum):
    GLIBC = "glibc"
    OLD_GLIBC = "glibc before 2.25"  # looks a hidden dynamic symbol up like any other
    MUSL = "musl"  # ignores visibility and symbol versions, and has no IFUNC (ldso/dynlink.c)


def promised_libc(platform_tags: Iterable[str]) -> Libc:
    """Return the least capable loader among these tags. A tag that names none means a new glibc."""
    tags = list(platform_tags)
    if any(tag.startswith("musllinux") for tag in tags):
        return Libc.MUSL
    versions = [(int(m[1]), int(m[2])) for m in map(_MANYLINUX.match, tags) if m]
    old = any(v < _HONOURS_HIDDEN for v in versions) or any(t.startswith(_ALIASES) for t in tags)
    return Libc.OLD_GLIBC if old else Libc.GLIBC


@cache
def running_libc() -> Libc:
    """Return this machine's loader."""
    version = ""
    with suppress(ValueError, OSError, AttributeError):
        version = (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")[2]
    if not version:
        return Libc.MUSL if any(Path("/lib").glob("ld-musl-*")) else Libc.GLIBC
    return promised_libc([f"manylinux_{'_'.join(version.split('.')[:2])}_any"])
