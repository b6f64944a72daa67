"""Taking a `Removal` out of a PE file. Imports stay, as the loader fills slots in runs."""

from pathlib import Path

import numpy as np

from tfrepair.formats.pe import constants as c
from tfrepair.formats.pe.file import PeFile
from tfrepair.formats.removal import TRAP, Removal
from tfrepair.formats.spans import Spans, column


def shrink(file: Path, arch: str, removal: Removal) -> None:
    pe = PeFile(bytearray(file.read_bytes()))
    places = column(pe.relocations)
    for place in places[(removal.code | removal.data).hold(places)].tolist():
        pe.table(c.WORD, pe.relocations[place], 1, "a relocation")[0] = 0  # padding, to the loader
    _prune_function_table(pe, removal.code)
    stored = Spans((section.start, section.start + section.stored) for section in pe.sections)
    for spans, byte in ((removal.code, TRAP[arch]), (removal.data, 0)):
        for span in (spans & stored).ranges():
            pe.write(span.start, bytes([byte]) * len(span))
    file.write_bytes(pe.data)


def _prune_function_table(pe: PeFile, removed: Spans) -> None:
    address, size = pe.directory(c.IMAGE_DIRECTORY_ENTRY_EXCEPTION)
    rows = pe.table(c.DWORD, address, size // 12 * 3, "the function table").reshape(-1, 3)
    if (rows[:, 2] & 1).any():  # such a row points at another, so none can move
        return
    kept = rows[~removed.cover(rows[:, 0].astype(np.int64), rows[:, 1].astype(np.int64))]
    if len(kept):
        rows[: len(kept)], rows[len(kept) :] = kept, 0
        pe.directories[c.IMAGE_DIRECTORY_ENTRY_EXCEPTION] = (address, kept.nbytes)
