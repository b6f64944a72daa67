"""A linker map as its linker wrote it, whatever an editor, a log or Windows has done to it."""

import codecs
from pathlib import Path

_WIDE = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)  # as PowerShell redirects a program's output


def map_text(path: Path, size: int = -1) -> str:
    """Return it, or its first `size` bytes, as Latin-1 and with no blanks at the end of a line."""
    with path.open("rb") as file:
        data = file.read(size)
    if data.startswith(_WIDE):
        data = data.decode("utf-16", "replace").encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    if b"\r" in data or b" \n" in data or b"\t\n" in data:
        data = b"\n".join(line.rstrip(b" \t") for line in (data + b"\0").splitlines())[:-1]
    return data.decode("latin-1")
